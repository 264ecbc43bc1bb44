"""Who plays: the one interface for baselines, functions, trained modules, language models and people."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError

Agent: TypeAlias = str | None  # None is the only agent of a single-agent env


@dataclasses.dataclass(frozen=True)
class Batch:
    """The moves that are due, one for each of several episodes in progress.

    Args:
        slots: Each episode's place among those in progress. Keep any memory under it.
        agents: The name of each agent that is to move, or None in a single-agent env.
        observations: An array with a row for each move, or on a text env a `Turn` for each.
        returns: What each of these agents has earned so far in its episode.
        source: The `Game`, or else each episode's env. They hold secrets, so only baselines read them.
        log_probs: While recording, each action's log probability, which is NaN until a policy calls `note`.
    """

    slots: Array
    agents: Array
    observations: Any
    returns: Array
    source: Any
    log_probs: Array | None = None

    def note(self, log_probs: Any) -> None:
        """Says how likely each of the actions that the policy is about to return was."""
        if self.log_probs is not None:
            self.log_probs[:] = log_probs

    def __len__(self) -> int:
        return len(self.slots)

    def only(self, rows: Array) -> "Batch":
        def part(column: Any) -> Any:
            if isinstance(column, list):
                return [column[row] for row in rows]
            return column[rows] if isinstance(column, np.ndarray) else column

        return Batch(*(part(getattr(self, field.name)) for field in dataclasses.fields(self)))


@runtime_checkable
class Policy(Protocol):
    """Any object with these two methods can be evaluated. Use it in place of a function if you need memory."""

    def reset(self, slots: Array) -> None:
        """New episodes have begun in these slots, so forget what was kept for them."""

    def act(self, batch: Batch) -> Any:
        """An action for each move in the batch, as an array or a list."""


class Memoryless:
    def reset(self, slots: Array) -> None:
        pass


class Script(Memoryless):
    """A baseline of an env: a function from the env to one action."""

    def __init__(self, player: Callable[[Any], Any]) -> None:
        self._player = player

    def act(self, batch: Batch) -> Any:
        return [self._player(env) for env in batch.source]


class GameScript(Script):
    """A baseline of a game: a function from the game to the actions of all its slots."""

    def act(self, batch: Batch) -> Any:
        if isinstance(batch.source, list):
            return [self._actions(env.unwrapped.game)[0] for env in batch.source]
        return self._actions(batch.source)[batch.slots]

    def _actions(self, game: Any) -> Array:
        actions, shape = np.asarray(self._player(game)), (game.size, len(game.choices))
        if actions.size != game.size * len(game.choices):
            raise InputError(f"a baseline gave actions of shape {actions.shape}, not {shape}")
        return actions.reshape(game.size, *game.action_shape)


class MultiAgentPolicy:
    """Gives each agent's moves to its own policy. One that has several seats gets their moves together."""

    def __init__(self, seats: Mapping[Agent, Policy]) -> None:
        self.seats = seats
        self._policies = list({id(policy): policy for policy in seats.values()}.values())

    def reset(self, slots: Array) -> None:
        for policy in self._policies:
            policy.reset(slots)

    def act(self, batch: Batch) -> Any:
        if len(self._policies) == 1:
            return self._policies[0].act(batch)
        actions: list[Any] = [None] * len(batch)
        for policy in self._policies:
            is_due = [batch.agents == agent for agent, seated in self.seats.items() if seated is policy]
            if len(rows := np.flatnonzero(np.any(is_due, axis=0))):
                for row, action in zip(rows.tolist(), policy.act(part := batch.only(rows)), strict=True):
                    actions[row] = action
                if batch.log_probs is not None:
                    batch.log_probs[rows] = part.log_probs
        return actions
