"""Turning a batch of observations into actions, as RLlib's default connectors would."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces.space_utils import (
    clip_action,
    get_base_struct_from_space,
    unbatch,
    unsquash_action,
)

from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch, Memoryless
from rllib_envs.rllib.fast import categorical
from rllib_envs.rllib.fast.mlp import PlainNetwork
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import NotFinite, require_finite


class Actor:
    def __init__(self, module: Any, device: torch.device | None = None) -> None:
        self.module = module
        self._device = device
        self._heads = categorical.head_sizes(module)
        self._network = PlainNetwork.of(module) if self._heads else None

    def __call__(self, observations: Array, explore: bool, timestep: int = 0) -> dict[str, Array]:
        """The module's outputs, which always include `actions`."""
        outputs = self._outputs(observations, explore, timestep)
        for name in outputs.keys() & {Columns.ACTIONS, Columns.ACTION_LOGP}:
            try:
                require_finite(outputs[name], "the policy", name)
            except NotFinite as error:
                raise NotFinite(
                    f"{error}; its training has diverged, every action is masked, or an observation is NaN"
                ) from None
        return outputs

    def _outputs(self, observations: Array, explore: bool, timestep: int) -> dict[str, Array]:
        inputs = torch.from_numpy(observations).to(self._device, torch.float32)
        if self._network:
            return self._choose(self._network.logits(inputs), explore)
        module, batch = self.module, {Columns.OBS: inputs}
        output = module.forward_exploration(batch, t=timestep) if explore else module.forward_inference(batch)
        if Columns.ACTIONS not in output:
            logits = output[Columns.ACTION_DIST_INPUTS]
            if self._heads:
                output = self._choose(logits.detach().cpu().T, explore) | output
            else:
                output = self._draw(logits, explore) | output
        return dict(convert_to_numpy(output))

    def _choose(self, logits: torch.Tensor, explore: bool) -> dict[str, Array]:
        actions, log_probs = categorical.choose(logits, self._heads or [], explore)
        return {
            Columns.ACTIONS: actions.reshape(len(actions), *self.module.action_space.shape),
            Columns.ACTION_LOGP: log_probs,
            Columns.ACTION_DIST_INPUTS: logits.numpy().T,
        }

    def _draw(self, logits: torch.Tensor, explore: bool) -> dict[str, Any]:
        module = self.module
        kind = module.get_exploration_action_dist_cls() if explore else module.get_inference_action_dist_cls()
        distribution = kind.from_logits(logits)
        actions = (distribution if explore else distribution.to_deterministic()).sample()
        return {Columns.ACTIONS: actions, Columns.ACTION_LOGP: distribution.logp(actions)}


class ModulePolicy(Memoryless):
    """A trained module as a function from an observation, or a batch of them, to actions; and as a `Policy`.

    `config` has the `normalize_actions` and `clip_actions` that it was trained with, if not RLlib's defaults.
    """

    def __init__(self, module: Any, explore: bool, config: Mapping[str, Any] | None = None) -> None:
        self.observation_space, self.action_space = module.observation_space, module.action_space
        self._actor, self._explore, self._config = Actor(module), explore, config or {}

    def __call__(self, observation: Any) -> Any:
        observations, shape = np.array(observation, np.float32), self.observation_space.shape
        if observations.shape == shape:
            return tree.map_structure(lambda part: np.asarray(part[0]), self(observations[None]))
        if observations.shape[1:] != shape:
            raise InputError(f"this policy takes observations of shape {shape}, not {observations.shape}")
        actions = self._actor(observations, self._explore)[Columns.ACTIONS]
        spaces = get_base_struct_from_space(self.action_space)
        if self._config.get("normalize_actions", True):
            return unsquash_action(actions, spaces)
        return clip_action(actions, spaces) if self._config.get("clip_actions") else actions

    def act(self, batch: Batch) -> Any:
        actions = self(batch.observations)
        return actions if isinstance(actions, np.ndarray) else unbatch(actions)
