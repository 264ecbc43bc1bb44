"""A recurrent module's state as one row of numbers for each episode."""

from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.utils.numpy import convert_to_numpy

from rllib_envs.core.compiled import Array


class States:
    def __init__(self, module: Any) -> None:
        self._example = convert_to_numpy(module.get_initial_state())
        self._parts = tree.flatten(self._example)
        self.initial = np.concatenate(self._parts, axis=None, dtype=np.float32)

    def inputs(self, observations: torch.Tensor, rows: torch.Tensor) -> dict[str, Any]:
        """For observations of episodes x time x features, and the state that each sequence starts from."""
        pieces = rows.split_with_sizes([part.size for part in self._parts], 1)
        shaped = [
            piece.reshape(-1, *part.shape).contiguous()
            for piece, part in zip(pieces, self._parts, strict=True)
        ]
        return {Columns.OBS: observations, Columns.STATE_IN: tree.unflatten_as(self._example, shaped)}

    def unflattened(self, row: Array) -> Any:
        """One episode's state in the module's own structure."""
        pieces = np.split(row, np.cumsum([part.size for part in self._parts[:-1]], dtype=int))
        return tree.unflatten_as(
            self._example, [p.reshape(part.shape) for p, part in zip(pieces, self._parts, strict=True)]
        )

    def after_one_step(self, output: dict[str, Any]) -> dict[str, Any]:
        """A module's output without its time axis, and with its state as rows."""
        state = torch.cat([part.flatten(1) for part in tree.flatten(output.pop(Columns.STATE_OUT))], 1)
        return tree.map_structure(lambda part: part[:, 0], output) | {Columns.STATE_OUT: state}  # type: ignore[no-any-return]


class Memory:
    """What a policy keeps for each agent of each episode in progress."""

    def __init__(self) -> None:
        self._kept: dict[int, dict[Any, Array]] = {}

    def forget(self, slots: Array) -> None:
        for slot in slots.tolist() if self._kept else ():
            self._kept.pop(slot, None)

    def recall(self, slots: Array, agents: Array) -> list[Array | None]:
        return [
            self._kept.get(slot, {}).get(agent) for slot, agent in zip(slots.tolist(), agents, strict=True)
        ]

    def keep(self, slots: Array, agents: Array, rows: Any) -> None:
        for slot, agent, row in zip(slots.tolist(), agents, rows, strict=True):
            self._kept.setdefault(slot, {})[agent] = row
