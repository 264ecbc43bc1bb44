"""Turning a batch of observations into actions, as RLlib's default connectors would."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.utils.numpy import convert_to_numpy

from rllib_envs.compiled import Array
from rllib_envs.rllib import categorical
from rllib_envs.rllib.mlp import PlainNetwork


class Actor:
    def __init__(self, module: Any, device: torch.device | None = None) -> None:
        self.module = module
        self._device = device
        self._heads = categorical.head_sizes(module)
        self._network = PlainNetwork.of(module) if self._heads else None

    def __call__(self, observations: Array, explore: bool, timestep: int = 0) -> dict[str, Array]:
        """The module's outputs, which always include `actions`."""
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
        return {name: np.asarray(convert_to_numpy(column)) for name, column in output.items()}

    def _choose(self, logits: torch.Tensor, explore: bool) -> dict[str, Array]:
        actions, log_probs = categorical.choose(logits, self._heads or [], explore)
        return {
            Columns.ACTIONS: actions.reshape(len(actions), *self.module.action_space.shape),
            Columns.ACTION_LOGP: log_probs,
            Columns.ACTION_DIST_INPUTS: logits.numpy().T,
        }

    def _draw(self, logits: torch.Tensor, explore: bool) -> dict[str, Any]:
        if not explore:
            greedy = self.module.get_inference_action_dist_cls().from_logits(logits).to_deterministic()
            return {Columns.ACTIONS: greedy.sample()}
        distribution = self.module.get_exploration_action_dist_cls().from_logits(logits)
        actions = distribution.sample()
        return {Columns.ACTIONS: actions, Columns.ACTION_LOGP: distribution.logp(actions)}
