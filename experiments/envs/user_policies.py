"""A user's function or a task's baseline, as a policy in a numeric env."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Agent, Batch, Memoryless, Policy
from rllib_envs.text.errors import brief
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import cause_of


class OnBareEnvs:
    """A task's baseline reads the task's own env, and not the one that checks it."""

    def __init__(self, policy: Policy) -> None:
        self.reset, self._policy = policy.reset, policy

    def act(self, batch: Batch) -> Any:
        return self._policy.act(dataclasses.replace(batch, source=[env.env for env in batch.source]))


class OfObservation(Memoryless):
    def __init__(self, function: Callable[[Any], Any], label: str) -> None:
        self._function, self._label = function, label

    def act(self, batch: Batch) -> list[Any]:
        try:
            return [self._function(observation) for observation in batch.observations]
        except Exception as error:  # it is the user's code
            shape = getattr(batch.observations[0], "shape", None)
            given = "an observation" + (f" of shape {shape}" if shape else "")
            raise InputError(f"the policy {self._label} failed on {given}: {cause_of(error)}") from None


class CheckedPolicy:
    """Refuses actions of the wrong shape, which a game would otherwise score as one bad move after another."""

    def __init__(
        self, policy: Policy, label: str, spaces: Mapping[Agent, Any], scores_bad_moves: bool
    ) -> None:
        self.reset, self._policy, self._label = policy.reset, policy, label
        self._spaces, self._scores_bad_moves = spaces, scores_bad_moves

    def act(self, batch: Batch) -> Any:
        actions = self._policy.act(batch)
        if not np.iterable(actions) or operator.length_hint(actions) != len(batch):
            return actions  # for the episode loop to refuse
        rows = [
            self._checked(action, self._spaces[agent])
            for action, agent in zip(actions, batch.agents, strict=True)
        ]
        return np.array(rows) if self._scores_bad_moves else rows

    def _checked(self, action: Any, space: Any) -> Any:
        if space.shape is None:
            return action
        row = self._numbers(action, space)
        if self._scores_bad_moves:
            return row
        is_real = isinstance(space, gym.spaces.Box)
        if not is_real and ((row != np.rint(row)).any() or row.astype(space.dtype) not in space):
            raise InputError(f"the policy {self._label} gave {row.tolist()}, which is not in {space}")
        return row.astype(space.dtype)[()]

    def _numbers(self, action: Any, space: Any) -> Array:
        with contextlib.suppress(TypeError, ValueError):
            if (row := np.asarray(action)).shape == space.shape and row.dtype.kind in "biuf":
                return row.astype(np.float64)
        raise InputError(
            f"the policy {self._label} gave {brief(action)}, but an action is {space}, of shape {space.shape}"
        )
