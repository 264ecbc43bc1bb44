"""RLModules: PPO's default one with an action mask, and a scripted opponent."""

from typing import Any

import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule

# Finite, so that a masked option adds 0 to the entropy and not NaN.
MASKED_LOGIT = -1e9


class MaskedModule(DefaultPPOTorchRLModule):
    """For flat observations that end with a mask: 1 for each option that is allowed, 0 for the others."""

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return _masked(super()._forward(batch, **kwargs), batch)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return _masked(super()._forward_train(batch, **kwargs), batch)


def _masked(output: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
    logits = output[Columns.ACTION_DIST_INPUTS]
    allowed = batch[Columns.OBS][..., -logits.shape[-1] :] > 0
    return output | {Columns.ACTION_DIST_INPUTS: torch.where(allowed, logits, MASKED_LOGIT)}


class ScriptedModule(RLModule):
    """Plays `model_config["script"]`, a function from a batch of observations to a batch of actions."""

    framework = "torch"

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {Columns.ACTIONS: self.model_config["script"](batch[Columns.OBS].cpu().numpy())}
