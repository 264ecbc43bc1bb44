"""Seating a numeric policy at a text env that has the same rules."""

import dataclasses
import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Game
from rllib_envs.core.policy import Batch, Policy

# From a game to a player, which gives the actions of all the game's slots.
_GameBaseline: TypeAlias = Callable[..., Callable[..., Array]]


class NumericForm(ABC):
    """Translates between a text env and the numeric game with its rules. An `EnvSpec` names a subclass.

    Args:
        env: One copy of the text env. Set `self.game` to a `Game` with the spaces that policies must have.
    """

    game: Game

    @abstractmethod
    def __init__(self, env: Any) -> None: ...

    @abstractmethod
    def observe(self, env: Any) -> Array:
        """What the numeric game would show the agent that is due to move in this env."""

    @abstractmethod
    def reply(self, env: Any, action: Array) -> str:
        """The reply that makes this numeric move."""

    def forced_reply(self, env: Any) -> str | None:
        """The reply for a turn that the numeric game plays by itself, or else None."""
        return None


class InWords:
    """A numeric policy as a text one."""

    def __init__(self, policy: Policy, form: NumericForm) -> None:
        self._policy, self._form = policy, form

    def reset(self, slots: Array) -> None:
        self._policy.reset(slots)

    def act(self, batch: Batch) -> list[str | None]:
        replies = [self._form.forced_reply(env) for env in batch.source]
        if len(rows := np.flatnonzero([reply is None for reply in replies])):
            asked = batch.only(rows)
            seen = np.stack([self._form.observe(env) for env in asked.source])
            actions = self._policy.act(dataclasses.replace(asked, observations=seen))
            for row, env, action in zip(rows, asked.source, actions, strict=True):
                replies[row] = self._form.reply(env, action)
        return replies


class AtTable(NumericForm):
    """For a text env that plays the game itself, as `table.game`, and whose `table.in_words` says an action as JSON."""

    def __init__(self, env: Any) -> None:
        self.game = env.table.game

    def observe(self, env: Any) -> Array:
        seen: Array = env.table.game.observations[0]
        return seen

    def reply(self, env: Any, action: Array) -> str:
        return json.dumps(env.table.in_words(action))


def in_words(baselines: Mapping[str, _GameBaseline]) -> dict[str, Any]:
    """Turns a game's baselines into those of a text env that `AtTable` fits."""

    def make(baseline: _GameBaseline, env: Any) -> Callable[[Any], str]:
        player, form = baseline(env.table.game), AtTable(env)
        return lambda played: form.reply(played, player(played.table.game)[0])

    return {name: functools.partial(make, baseline) for name, baseline in baselines.items()}
