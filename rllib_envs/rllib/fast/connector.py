"""The learner connector for blocks: generalised advantage estimation over linked rows."""

import dataclasses
from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.rllib.fast.blocks import TERMINAL, Block, Transitions
from rllib_envs.rllib.fast.mlp import PlainNetwork
from rllib_envs.rllib.fast.rows import as_tensors
from rllib_envs.rllib.fast.sequences import NEXT_ROW, PADDING, distances, sequences_of
from rllib_envs.rllib.modules.states import States
from rllib_envs.rllib.reward_scaling import ScaleRewards

# Values are computed a slice at a time, so that the hidden layers stay in the CPU's cache.
_VALUE_SLICE = 2048


class BlocksToBatch(ConnectorV2):
    def __init__(
        self, *, gamma: float, lambda_: float, device: torch.device, scaling: ScaleRewards | None = None
    ) -> None:
        super().__init__()
        self._scaling = scaling
        self._gamma, self._lambda, self._device = gamma, lambda_, device

    def __call__(
        self, *, rl_module: Any, batch: dict[str, Any], episodes: list[Block], **_: Any
    ) -> dict[str, Any]:
        """Adds a batch of tensors for each module in `rl_module` that made a decision."""
        for module_id, module in rl_module.items():
            if not (blocks := [block for block in episodes if module_id in block.modules]):
                continue
            parts = [self._with_targets(module, each) for each in self._scaled(module_id, blocks)]
            columns = {name: _joined([part[name] for part in parts]) for name in parts[0]}
            advantages = columns[Columns.ADVANTAGES]
            columns[Columns.ADVANTAGES] = (advantages - advantages.mean()) / max(1e-4, advantages.std())
            if any(block.share for block in blocks):
                is_ours = _joined(
                    [block.in_share(len(block.modules[module_id].successors)) for block in blocks]
                )
                columns = {name: column[is_ours] for name, column in columns.items()}
            batch[module_id] = {name: as_tensors(column, self._device) for name, column in columns.items()}
            if columns[Columns.OBS].dtype.names:
                with torch.no_grad():  # RLlib's masking module takes the batch apart here, and relies on that
                    module.compute_values(batch[module_id])
        return batch

    def _scaled(self, module_id: str, blocks: list[Block]) -> list[Transitions]:
        transitions = [block.modules[module_id] for block in blocks]
        if not (scaling := self._scaling):
            return transitions
        for each in transitions:
            nothing = np.zeros(len(each.successors) + len(each.cut_observations), np.float32)
            scaling.note(
                module_id,
                _advantages(each.columns[Columns.REWARDS], nothing, each.successors, self._gamma, 1.0),
            )
        return [
            dataclasses.replace(
                each,
                columns=each.columns
                | {Columns.REWARDS: scaling.scaled(module_id, each.columns[Columns.REWARDS])},
            )
            for each in transitions
        ]

    def _with_targets(self, module: Any, transitions: Transitions) -> dict[str, Array]:
        columns, successors = dict(transitions.columns), transitions.successors
        observations = np.concatenate([columns[Columns.OBS], transitions.cut_observations])
        if module.is_stateful():
            at_cuts = columns.pop(Columns.STATE_OUT)[successors >= len(successors)]
            states = np.concatenate([columns[Columns.STATE_IN], at_cuts])
            values = self._remembered_values(module, observations, states, successors)
            columns[NEXT_ROW] = distances(successors, len(successors))
        else:
            values = self._values(module, observations)
        advantages = _advantages(columns[Columns.REWARDS], values, successors, self._gamma, self._lambda)
        return columns | {
            Columns.ADVANTAGES: advantages,
            Columns.VALUE_TARGETS: advantages + values[: len(advantages)],
        }

    @torch.no_grad()
    def _values(self, module: Any, observations: Array) -> Array:
        slices = np.split(observations, range(_VALUE_SLICE, len(observations), _VALUE_SLICE))
        if (network := PlainNetwork.of(module)) and network.value:
            return np.concatenate([network.value.forward(np.asarray(part, np.float32))[0] for part in slices])
        values = [module.compute_values({Columns.OBS: as_tensors(part, self._device)}) for part in slices]
        return torch.cat(values).cpu().numpy()

    @torch.no_grad()
    def _remembered_values(self, module: Any, observations: Array, states: Array, successors: Array) -> Array:
        ahead = np.pad(distances(successors, len(observations)), (0, len(observations) - len(successors)))
        rows, values = (
            sequences_of(ahead, module.model_config["max_seq_len"]),
            np.empty(len(ahead), np.float32),
        )
        inputs = States(module).inputs(as_tensors(observations[rows]), as_tensors(states[rows[:, 0]]))
        values[rows[rows != PADDING]] = module.compute_values(inputs).numpy()[rows != PADDING]
        return values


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
