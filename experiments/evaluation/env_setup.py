"""An experiment's env, as something that policies can be seated at. None of this needs Ray."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_envs import registry
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.adapters.user_env import UserEnv
from rllib_envs.core.game import Game
from rllib_envs.core.policy import Batch, GameScript, Policy, Script
from rllib_envs.core.task import USER_TASK, role_of
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils.imports import add_to_path

Spaces = tuple[gym.Space[Any], gym.Space[Any]]


class EnvSetup:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.spec = experiment, experiment.spec
        add_to_path(experiment.module_folder)

    def game(self, size: int) -> Game:
        return self.spec.make_game(self.experiment.env_config, size)

    def make_env(self) -> Any:
        """As baselines and functions play it. A user's own env is incomplete without its wrappers."""
        if self.spec.task == USER_TASK and not self.is_text:
            return self.wrapped_env(self.experiment.wrappers)
        return registry.make(self.spec.id, **self.experiment.env_config)

    def wrapped_env(self, wrappers: Sequence[str]) -> UserEnv:
        """As a module is trained on it: behind these wrappers, and with flat observations."""
        return UserEnv(self.experiment.user_env_config(wrappers))

    @functools.cached_property
    def is_text(self) -> bool:
        if self.spec.task != USER_TASK or not self.spec.is_declared:
            return self.spec.is_text
        with contextlib.closing(registry.make(self.spec.id, **self.experiment.env_config)) as env:
            return isinstance(env.action_space, gym.spaces.Text)

    @functools.cached_property
    def agents(self) -> tuple[Any, ...]:
        """A single-agent env's one agent is None."""
        if not self.spec.multi_agent:
            return (None,)
        if self.spec.game:
            return self.game(1).agents
        with contextlib.closing(self.make_env()) as env:
            return tuple(env.possible_agents)

    @functools.cached_property
    def seats(self) -> Sequence[Any]:
        """Those of the agents that the experiment's opponent, if it has one, does not play."""
        return self.experiment.seats(self.agents)

    def role_of(self, agent: str | None) -> str | None:
        return role_of(agent, self.spec.roles) if agent else next(iter(self.spec.roles), None)

    def pay_of(self, agent: str) -> str | None:
        """The outcome that pays its role. Where agents share the role, no outcome is this one's alone."""
        role = role_of(agent, self.spec.roles)
        return self.spec.roles[role] if [*map(self.role_of, self.agents)].count(role) == 1 else None

    def spaces(self, wrappers: Sequence[str] = ()) -> Spaces:
        """The observation and action spaces of a module that is trained behind these wrappers."""
        if self.spec.game and not wrappers:
            return spaces_of(self.game(1))
        with contextlib.closing(self.wrapped_env(wrappers)) as env:
            return env.observation_space, env.action_space

    @functools.cached_property
    def baselines(self) -> Mapping[str, Any]:
        return self.spec.load_baselines()

    def opponents(self, agent: str | None) -> Mapping[str, Any]:
        """The baselines for this agent's role alone."""
        return dict((self.spec.load("opponents") or {}).get(self.role_of(agent), {}))

    def script(self, baseline: Any) -> Script:
        if self.spec.game:
            return GameScript(baseline(self.game(1)))
        with contextlib.closing(self.make_env()) as env:
            return Script(baseline(env))


class Wrapped:
    """A trained policy, with the wrappers that it learnt behind."""

    def __init__(self, policy: Policy, wrappers: Sequence[str]) -> None:
        self.reset, self.act, self.wrappers = policy.reset, policy.act, wrappers


class OnOwnObservations:
    """Gives a policy a user's env's observations as they are before they are flattened."""

    def __init__(self, policy: Policy) -> None:
        self.reset, self._policy = policy.reset, policy

    def act(self, batch: Batch) -> Any:
        seen = [env.own_observation for env in batch.source]
        stacked = np.stack(seen) if isinstance(seen[0], np.ndarray) else seen
        return self._policy.act(dataclasses.replace(batch, observations=stacked))
