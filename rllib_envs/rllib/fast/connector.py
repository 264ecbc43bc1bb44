"""The learner connector for blocks: generalised advantage estimation over linked rows."""

from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.rllib.fast.blocks import TERMINAL, Block, Transitions

# Values are computed a slice at a time, so that the hidden layers stay in the CPU's cache.
_VALUE_SLICE = 2048


class BlocksToBatch(ConnectorV2):
    def __init__(self, *, gamma: float, lambda_: float, device: torch.device) -> None:
        super().__init__()
        self._gamma, self._lambda, self._device = gamma, lambda_, device

    def __call__(
        self, *, rl_module: Any, batch: dict[str, Any], episodes: list[Block], **_: Any
    ) -> dict[str, Any]:
        """Adds a batch of tensors for each module in `rl_module` that made a decision."""
        for module_id, module in rl_module.items():
            parts = [
                self._with_targets(module, block.modules[module_id])
                for block in episodes
                if module_id in block.modules
            ]
            if not parts:
                continue
            columns = {name: _joined([part[name] for part in parts]) for name in parts[0]}
            advantages = columns[Columns.ADVANTAGES]
            columns[Columns.ADVANTAGES] = (advantages - advantages.mean()) / max(1e-4, advantages.std())
            batch[module_id] = {name: self._tensor(column) for name, column in columns.items()}
        return batch

    def _with_targets(self, module: Any, transitions: Transitions) -> dict[str, Array]:
        columns = transitions.columns
        observations = self._tensor(np.concatenate([columns[Columns.OBS], transitions.cut_observations]))
        with torch.no_grad():
            slices = [
                module.compute_values({Columns.OBS: part}) for part in torch.split(observations, _VALUE_SLICE)
            ]
        values = torch.cat(slices).cpu().numpy()
        advantages = _advantages(
            columns[Columns.REWARDS], values, transitions.successors, self._gamma, self._lambda
        )
        return columns | {
            Columns.ADVANTAGES: advantages,
            Columns.VALUE_TARGETS: advantages + values[: len(advantages)],
        }

    def _tensor(self, column: Array) -> torch.Tensor:
        # Arrays from Ray's object store are read-only, which torch does not support.
        return torch.from_numpy(np.require(column, requirements=["C", "W"])).to(self._device)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@compiled
def _advantages(rewards: Array, values: Array, successors: Array, gamma: float, lambda_: float) -> Array:
    advantages = np.zeros(len(values), np.float32)  # stays 0 for the observations at a cut
    for row in range(len(rewards) - 1, -1, -1):
        after = successors[row]
        future = 0.0 if after == TERMINAL else values[after] + lambda_ * advantages[after]
        advantages[row] = rewards[row] + gamma * future - values[row]
    return advantages[: len(rewards)]
