"""GEM, in both directions."""

import contextlib
import functools
import random
from collections.abc import Iterator, Mapping
from typing import Any

import gem
import gymnasium as gym
import numpy as np
from gem.envs.registration import ENV_REGISTRY

from rllib_envs import registry
from rllib_envs.text.env import joined, text_spaces
from rllib_envs.trainers.rollout import Rollout
from rllib_envs.utils.errors import refuse_unknown


class GemEnv(gem.Env):
    """`seed` is what `make_vec` gives each copy, for a first reset that has none."""

    def __init__(self, env_id: str, seed: int | None = None, **arguments: object) -> None:
        self._seed, self._rollout = seed, Rollout(env_id, arguments)

    def reset(self, seed: int | None = None) -> tuple[str, dict[str, Any]]:
        # GEM's vector envs reset at once, and keep this info in place of the last step's.
        ended = {"prev_ep_metrics": self._rollout.metrics()} if self._rollout.is_over else {}
        observation, info = self._rollout.reset(self._seed if seed is None else seed)
        self._seed = None
        return observation, info | ended

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._rollout.step(action)
        ended = {"metrics": self._rollout.metrics()} if self._rollout.is_over else {}
        return observation, reward, terminated, truncated, info | ended

    def sample_random_action(self) -> str:
        env = self._rollout.env
        return str(random.choice(env.valid_replies() or [env.action_space.sample()]))


def register(env_id: str) -> str:
    if (env_id := registry.single_agent_text_spec(env_id).id) not in ENV_REGISTRY:
        gem.register(env_id, functools.partial(GemEnv, env_id))
    return env_id


class AsGymnasium(gym.Env[str, str]):
    def __init__(self, env_id: str, arguments: Mapping[str, object]) -> None:
        refuse_unknown("GEM env", [env_id], ENV_REGISTRY)
        self.observation_space, self.action_space = text_spaces()
        self._generators: tuple[Any, Any] = random.Random().getstate(), np.random.RandomState().get_state()
        with self._private_generators():
            self._env = gem.make(env_id, **arguments)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        with self._private_generators():
            observation, info = self._env.reset(seed)
        return _as_shown(observation, info), info

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        with self._private_generators():
            observation, reward, terminated, truncated, info = self._env.step(action)
        return _as_shown(observation, info), float(reward), terminated, truncated, info

    @contextlib.contextmanager
    def _private_generators(self) -> Iterator[None]:
        """GEM's envs seed and draw from the global generators, so copies would change each other's episodes."""
        outside = _swap_generators(self._generators)
        try:
            yield
        finally:
            self._generators = _swap_generators(outside)


def _swap_generators(states: tuple[Any, Any]) -> tuple[Any, Any]:
    before = random.getstate(), np.random.get_state()
    random.setstate(states[0])
    np.random.set_state(states[1])
    return before


def _as_shown(observation: str, info: Mapping[str, Any]) -> str:
    """GEM's own wrappers add these parts, which often hold the board or the question."""
    return joined([info.get("prefix", ""), observation, info.get("suffix", "")])
