"""RLModules: PPO's default one with ordered choices or an action mask, and a scripted opponent."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from rllib_envs.core.compiled import Array

# Finite, so that a masked option adds 0 to the entropy and not NaN.
MASKED_LOGIT = -1e9


class Basis(torch.nn.Module):
    """A fixed linear map from a network's outputs to logits."""

    matrix: torch.Tensor  # logits x outputs

    def __init__(self, matrix: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs @ self.matrix.T


class LastInputs(torch.nn.Linear):
    """A layer that reads only the end of its input."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return super().forward(inputs.narrow(-1, inputs.shape[-1] - self.in_features, self.in_features))


class OrdinalModule(DefaultPPOTorchRLModule):
    """For multi-discrete actions with parts that are quantities, such as a price.

    `model_config["ordinal_scales"]` has a number per part. Where it is not 0, the part's logits are that
    number times a parabola over its options, so what is learnt about one price carries to its neighbours.

    The first `model_config["state_size"]` numbers of an observation are for the critic alone.
    """

    def setup(self) -> None:
        super().setup()
        if size := self.model_config.get("state_size"):
            self._hide_from_actor(size)
        if scales := self.model_config.get("ordinal_scales"):
            self._order_choices(scales)

    def _hide_from_actor(self, size: int) -> None:
        first = next(
            each for each in self.encoder.actor_encoder.modules() if isinstance(each, torch.nn.Linear)
        )
        gain = math.sqrt(
            first.in_features / (first.in_features - size)
        )  # first weights go by the number of inputs
        first.weight = torch.nn.Parameter(first.weight.data[:, size:] * gain)
        first.__class__, first.in_features = LastInputs, first.in_features - size

    def _order_choices(self, scales: list[float]) -> None:
        blocks = []
        for size, scale in zip(
            self.action_space.nvec, itertools.chain(scales, itertools.repeat(0)), strict=False
        ):
            positions = torch.linspace(-1, 1, size)
            blocks.append(scale * torch.stack([positions, positions**2], 1) if scale else torch.eye(size))
        matrix = torch.block_diag(*blocks)  # type: ignore[no-untyped-call]
        layers = self.pi.net.mlp
        layers[-1] = torch.nn.Linear(layers[-1].in_features, matrix.shape[1])
        with torch.no_grad():  # start close to uniform, whatever the scales
            layers[-1].weight.mul_(0.01)
            layers[-1].bias.zero_()
        layers.append(Basis(matrix))


class MaskedModule(OrdinalModule):
    """For flat observations that end with a mask: 1 for each option that is allowed, 0 for the others.

    If the mask is elsewhere, `model_config["mask_at"]` says where it begins.
    """

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._masked(super()._forward(batch, **kwargs), batch)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._masked(super()._forward_train(batch, **kwargs), batch)

    def _masked(self, output: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        logits, seen = output[Columns.ACTION_DIST_INPUTS], batch[Columns.OBS]
        options = int(logits.shape[-1])
        start = self.model_config.get("mask_at", -options) % int(
            seen.shape[-1]
        )  # ONNX misreads a negative one
        allowed = seen.narrow(-1, start, options) > 0
        return output | {Columns.ACTION_DIST_INPUTS: torch.where(allowed, logits, MASKED_LOGIT)}


class ScriptedModule(RLModule):
    """Plays `model_config["script"]`, a function from a batch of observations to a batch of actions."""

    framework = "torch"

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {Columns.ACTIONS: self.model_config["script"](batch[Columns.OBS].cpu().numpy())}


def scripted_module(script: Callable[[Array], Array]) -> RLModuleSpec:
    return RLModuleSpec(module_class=ScriptedModule, model_config={"script": script})
