"""The decisions of agents in separate copies of an env, each linked to what its agent saw next."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.core.columns import Columns

from rllib_envs.core.compiled import Array
from rllib_envs.rllib.fast.blocks import TERMINAL, WAITING, Table, Transitions, renumber
from rllib_envs.rllib.fast.chunks import AgentId, Chunk, Decisions
from rllib_envs.rllib.fast.rows import as_rows
from rllib_envs.utils.finite import require_finite

NO_ROW = -1
_FIRST_CUT = WAITING - 1  # as a successor; later cuts count down from it


@dataclasses.dataclass(slots=True, eq=False)
class Play:
    """An episode in one copy of the env."""

    env: int
    chunk: Chunk | None
    started: float
    seats: dict[AgentId, "Seat"] = dataclasses.field(default_factory=dict)
    earlier: list[Chunk] = dataclasses.field(default_factory=list)  # its chunks in earlier samples
    length: int = 0
    is_over: bool = False
    has_failed: bool = False  # the env, which cut it short
    seconds: float = 0.0
    returns: dict[AgentId, float] = dataclasses.field(default_factory=dict)  # a ledger's, with several agents


@dataclasses.dataclass(slots=True, eq=False)
class Seat:
    """One agent in one episode."""

    play: Play
    agent: AgentId
    buffer: "RowBuffer"
    given: Any = None  # its latest observation, as the env gave it
    observation: Any = None  # the same, as its module takes it
    state: Array | None = None
    row: int = NO_ROW  # of its latest decision, until that has a successor
    rows: list[int] = dataclasses.field(default_factory=list)  # of all its decisions in this sample
    action: Any = None
    move: tuple[Decisions, int] | None = None
    moves: int = 0
    paid: float = 0.0  # beyond what a ledger has counted


def stacked(space: Any, observations: Sequence[Any]) -> Any:
    """Joins them into a batch of the space's own types, as a vector env does."""
    if isinstance(space, gym.spaces.Dict):
        return {
            key: stacked(part, [each[key] for each in observations]) for key, part in space.spaces.items()
        }
    if isinstance(space, gym.spaces.Tuple):
        return tuple(
            stacked(part, [each[at] for each in observations]) for at, part in enumerate(space.spaces)
        )
    return np.array(observations, space.dtype)


def unstacked(batch: Any) -> Sequence[Any]:
    if isinstance(batch, Mapping):
        return [
            dict(zip(batch, row, strict=True)) for row in zip(*map(unstacked, batch.values()), strict=True)
        ]
    return list(zip(*map(unstacked, batch), strict=True)) if isinstance(batch, tuple) else list(batch)


class RowBuffer:
    """One module's decisions in order of time. Unless it `keeps` them for learning, it has only their rewards."""

    def __init__(self, module_id: str, space: Any, keeps: bool) -> None:
        self.module_id, self._space, self._keeps = module_id, space, keeps
        self._clear()

    def _clear(self) -> None:
        self.rewards, self._successors = list[float](), list[int]()
        self._parts, self._cuts = list[Table](), list[Array]()

    def observations_of(self, seats: Sequence[Seat]) -> Array:
        batch = stacked(self._space, [seat.observation for seat in seats])
        require_finite(batch, "the env", "an observation")
        return as_rows(batch)

    def add(self, seats: Sequence[Seat], columns: Table) -> None:
        successors = self._successors
        for row, seat in enumerate(seats, len(successors)):
            if seat.row != NO_ROW:
                successors[seat.row] = row
            seat.row = row
            seat.rows.append(row)
        successors += [WAITING] * len(seats)
        self.rewards += [0.0] * len(seats)
        if self._keeps:
            self._parts.append(columns)

    def end(self, seat: Seat, is_terminal: bool) -> None:
        """Nothing follows its latest decision here. Unless that was terminal, the value of what it sees stands in."""
        if seat.row != NO_ROW:
            self._successors[seat.row], seat.row = (
                TERMINAL if is_terminal else _FIRST_CUT - len(self._cuts),
                NO_ROW,
            )
            if self._keeps and not is_terminal:
                self._cuts.append(self.observations_of([seat]))

    def cut(self, waiting: Sequence[Seat]) -> Transitions | None:
        """Gives the complete decisions. Those of the `waiting` seats, which have yet to observe, open the next block."""
        successors, rewards = np.array(self._successors, np.int64), np.array(self.rewards)
        require_finite(rewards, "the env", "a reward")
        parts, cuts, carried = self._parts, self._cuts, [seat.row for seat in waiting]
        columns = {
            name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())
        }
        self._clear()
        for seat in waiting:
            seat.row = NO_ROW
        if waiting:
            self.add(waiting, {name: column[carried] for name, column in columns.items()})
            self.rewards = rewards[carried].tolist()
        if not columns or not len(complete := np.flatnonzero(successors != WAITING)):
            return None
        observations = np.concatenate([columns[Columns.OBS], *cuts])
        successors = np.where(successors <= _FIRST_CUT, len(successors) + _FIRST_CUT - successors, successors)
        rows, cut_rows = renumber(complete, np.pad(successors, (0, len(cuts))))
        columns[Columns.REWARDS] = rewards.astype(np.float32)
        if len(complete) < len(successors):
            columns = {name: column[complete] for name, column in columns.items()}
        return Transitions(columns, rows, observations[cut_rows])
