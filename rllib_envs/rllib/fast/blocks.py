"""Samples as arrays: what a runner records step by step, and the block it hands to the learner."""

import builtins
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from ray.rllib.core.columns import Columns

from rllib_envs.core.compiled import Array, compiled

IDLE = -1  # as a current_player: the env is resetting, or has played its quota
TERMINAL, WAITING = -1, -2  # as a successor: the episode ended; the agent has not observed again yet

Table: TypeAlias = dict[str, Array]


@dataclasses.dataclass
class Transitions:
    """One module's decisions in order of time, each with what followed it."""

    columns: Table  # observations, rewards and the module's outputs
    # Per row, where the agent's next observation is: a later row, TERMINAL, or, counting on from the
    # last row, an entry of `cut_observations`, whose value stands in for the rest of the episode.
    successors: Array
    cut_observations: Array


@dataclasses.dataclass
class Block:
    """Takes the place of a sample call's episodes.

    RLlib slices it to share it among learners. Each slice keeps every row, since advantages need what follows.
    """

    modules: dict[str, Transitions]
    steps: int
    share: range | None = None  # the steps to learn from, if not all
    moves: int | None = None  # of all agents, where several may move in one step

    def slice(self, part: builtins.slice, **_: object) -> "Block":
        return dataclasses.replace(
            self, share=(range(self.steps) if self.share is None else self.share)[part]
        )

    __getitem__ = slice

    def in_share(self, rows: int) -> Array:
        """For each of a module's rows, whether it is in this slice."""
        share, steps = self.share or range(self.steps), np.arange(rows) * self.steps // rows
        return (steps >= share.start) & (steps < share.stop)

    def __len__(self) -> int:
        return self.steps if self.share is None else len(self.share)

    env_steps = __len__

    def agent_steps(self) -> int:
        return len(self) if self.moves is None else self.moves

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"the fast path samples blocks of arrays, which have no {name}; for episodes, leave fast_path out"
        )


@dataclasses.dataclass
class Sample:
    block: Callable[[], Block]  # it is cut only once callbacks have seen the episodes
    steps: int
    episodes: int
    agent_steps: Mapping[str, int]
    module_steps: Mapping[str, int]
    outcomes: dict[str, Array]
    outcome_count: int
    chunks: Sequence[Any] = ()


class StepBuffer:
    """A grid of steps x envs, whose cells are numbered row by row.

    In a turn-based game a decision is complete only when its agent observes again. Those still waiting at
    the end of a block open the next one, as they do in RLlib's own multi-agent episodes.
    """

    def __init__(self, num_envs: int, num_agents: int) -> None:
        self._shape = (num_envs, num_agents)
        self._steps: list[tuple[Array, Array, Array, Array, Array]] = []
        self._decisions: dict[str, list[tuple[Array, Table]]] = defaultdict(list)

    def decide(self, module_id: str, envs: Array, outputs: Table) -> None:
        """Record a module's outputs for these envs, in the step that `advance` is about to record."""
        self._decisions[module_id].append((len(self._steps) * self._shape[0] + envs, outputs))

    def advance(
        self, observations: Array, current_players: Array, rewards: Array, terminated: Array, truncated: Array
    ) -> None:
        self._steps.append((observations, current_players, rewards, terminated, truncated))

    def cut(self, observations: Array, current_players: Array) -> dict[str, Transitions]:
        """The complete decisions, given what the envs show now."""
        num_envs, num_agents = self._shape
        never = np.zeros(num_envs, np.bool_)
        self.advance(observations, current_players, np.zeros(self._shape), never, never)
        all_observations, all_current_players, *results = map(np.concatenate, zip(*self._steps, strict=True))
        earned, successors = _link(num_envs, all_current_players, *results)
        decisions, self._decisions, self._steps = self._decisions, defaultdict(list), []

        modules, waiting = {}, {}
        for module_id, parts in decisions.items():
            cells = np.concatenate([part_cells for part_cells, _ in parts])
            outputs = {name: np.concatenate([part[name] for _, part in parts]) for name in parts[0][1]}
            complete = successors[cells] != WAITING
            if not complete.all():
                waiting[module_id] = (
                    cells[~complete],
                    {name: column[~complete] for name, column in outputs.items()},
                )
                cells, outputs = cells[complete], {name: column[complete] for name, column in outputs.items()}
            if len(cells):
                rows, cut_cells = renumber(cells, successors)
                recorded = {
                    Columns.OBS: all_observations[cells],
                    Columns.REWARDS: earned[cells].astype(np.float32),
                }
                modules[module_id] = Transitions(outputs | recorded, rows, all_observations[cut_cells])

        for agent in range(num_agents if waiting else 0):
            step = np.zeros_like(observations), np.full(num_envs, IDLE), np.zeros(self._shape)
            for module_id, (cells, outputs) in waiting.items():
                is_its = all_current_players[cells] == agent
                envs = cells[is_its] % num_envs
                step[0][envs], step[1][envs], step[2][envs, agent] = (
                    all_observations[cells[is_its]],
                    agent,
                    earned[cells[is_its]],
                )
                self.decide(module_id, envs, {name: column[is_its] for name, column in outputs.items()})
            self.advance(*step, never, never)
        return modules


@compiled
def _link(
    num_envs: int, current_players: Array, rewards: Array, terminated: Array, truncated: Array
) -> tuple[Array, Array]:
    """Per cell, the reward its decision earned and the cell of its agent's next observation."""
    earned, successors = np.zeros(len(current_players)), np.full(len(current_players), WAITING)
    latest = np.full((num_envs, rewards.shape[1]), -1)
    for cell, current_player in enumerate(current_players):
        if current_player == IDLE:
            continue
        env = cell % num_envs
        if latest[env, current_player] >= 0:
            successors[latest[env, current_player]] = cell
        latest[env, current_player] = cell
        for agent in range(rewards.shape[1]):
            decision = latest[env, agent]
            if decision >= 0:
                earned[decision] += rewards[cell, agent]
                if terminated[cell] or truncated[cell]:
                    # With next-step autoreset, the cell below holds the final observation.
                    successors[decision] = TERMINAL if terminated[cell] else cell + num_envs
                    latest[env, agent] = -1
    return earned, successors


@compiled
def renumber(cells: Array, successors: Array) -> tuple[Array, Array]:
    """Gives the successors of these cells as a `Transitions` has them, and the cells that are its cuts."""
    row_of_cell = np.full(len(successors), -1)
    for row, cell in enumerate(cells):
        row_of_cell[cell] = row
    rows, cut_cells, cuts = np.empty_like(cells), np.empty_like(cells), 0
    for row, cell in enumerate(cells):
        successor = successors[cell]
        if successor == TERMINAL:
            rows[row] = TERMINAL
        elif row_of_cell[successor] >= 0:
            rows[row] = row_of_cell[successor]
        else:
            rows[row], cut_cells[cuts] = len(cells) + cuts, successor
            cuts += 1
    return rows, cut_cells[:cuts]
