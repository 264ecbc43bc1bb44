"""Batches of text envs for GRPO-style trainers. The envs of a group share one starting state."""

import contextlib
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rllib_envs import registry
from rllib_envs.core.streams import SEEDS, derive_seed
from rllib_envs.text.turns import complaint_in
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.slim import require_full

MAX_ENVS = 100_000

Step = tuple[str, float, bool, dict[str, Any]]


class Members(ABC):
    """Some of the envs, in this process or in a Ray actor."""

    envs: list[Any]

    @abstractmethod
    def __init__(self, arguments: object, groups: list[int]) -> None: ...

    @abstractmethod
    def reset(self, starts: list[int]) -> list[tuple[str, dict[str, Any]]]: ...

    @abstractmethod
    def step(self, actions: list[object]) -> list[Step]: ...

    def render(self, _: list[None]) -> list[object]:
        return [env.render() for env in self.envs]


def check_sizes(env_num: int, group_n: int, num_workers: int, is_train: bool) -> None:
    if env_num < 1 or group_n < 1 or num_workers < 0:
        raise InputError("env_num and group_n must be at least 1, and num_workers at least 0")
    if env_num * group_n > MAX_ENVS:
        raise InputError(f"env_num times group_n is past the limit of {MAX_ENVS:,} envs")
    if not is_train and group_n != 1:
        raise InputError("validation requires group_n=1")


class GroupedEnvs:
    """Envs that step together. `members` builds some of them, and `draw()` gives each group's starting state."""

    def __init__(
        self,
        members: type[Members],
        arguments: object,
        draw: Callable[[], ArrayLike],
        shape: tuple[int, int],
        num_workers: int,
    ) -> None:
        self.env_num, self.group_n = shape
        self.num_processes, self._draw = self.env_num * self.group_n, draw
        self._parts = np.array_split(
            np.arange(self.num_processes), min(max(num_workers, 1), self.num_processes)
        )
        self._remote, self._cleanup = num_workers > 0, contextlib.ExitStack()
        build = self._actor_starter(members) if self._remote else members
        self._workers: list[Any] = [build(arguments, (part // self.group_n).tolist()) for part in self._parts]

    def reset(self) -> tuple[list[str], list[dict[str, Any]]]:
        starts = np.repeat(self._draw(), self.group_n).tolist()
        observations, infos = map(list, zip(*self._call("reset", starts), strict=True))
        return observations, infos

    def step(
        self, actions: Sequence[object]
    ) -> tuple[list[str], list[float], list[bool], list[dict[str, Any]]]:
        if len(actions) != self.num_processes:
            raise InputError(f"expected {self.num_processes} actions, got {len(actions)}")
        observations, rewards, dones, infos = map(list, zip(*self._call("step", actions), strict=True))
        return observations, rewards, dones, infos

    def render(self, mode: str = "text", env_idx: int | None = None) -> object:
        pages = self._call("render", [None] * self.num_processes)
        return pages if env_idx is None else pages[env_idx]

    def close(self) -> None:
        self._workers = []
        self._cleanup.close()

    def _call(self, method: str, items: Sequence[object]) -> list[Any]:
        if not self._workers:
            raise InputError("these envs are closed")
        if not self._remote:
            return list(getattr(self._workers[0], method)(list(items)))
        import ray

        pairs = zip(self._workers, self._parts, strict=True)
        pending = [getattr(worker, method).remote([items[index] for index in part]) for worker, part in pairs]
        return list(itertools.chain.from_iterable(ray.get(pending)))

    def _actor_starter(self, members: type[Members]) -> Callable[..., object]:
        require_full("num_workers")
        import ray

        from rllib_envs.rllib.compat.cluster import any_ray

        self._cleanup.enter_context(any_ray())
        # They reserve no CPU, so they cannot wait forever behind a trainer that holds them all.
        actor_class = ray.remote(num_cpus=0)(members)

        def start(*arguments: object) -> object:
            actor = actor_class.remote(*arguments)
            self._cleanup.callback(lambda: ray.is_initialized() and ray.kill(actor))
            return actor

        return start


class _Seeded(Members):
    """A start is a seed. An env that is done stays so, and earns nothing, until the next reset."""

    def __init__(self, arguments: tuple[str, Mapping[str, object]], groups: list[int]) -> None:
        env_id, env_config = arguments
        self._won = registry.spec_of(env_id).won
        self.envs = [registry.make(env_id, **env_config) for _ in groups]
        self._endings: dict[int, Step] = {}

    def reset(self, starts: list[int]) -> list[tuple[str, dict[str, Any]]]:
        self._endings = {}
        started = [env.reset(seed=seed) for env, seed in zip(self.envs, starts, strict=True)]
        return [(text, info | {"won": False}) for text, info in started]

    def step(self, actions: list[object]) -> list[Step]:
        return [self._endings.get(index) or self._step(index, action) for index, action in enumerate(actions)]

    def _step(self, index: int, action: object) -> Step:
        text, reward, terminated, truncated, info = self.envs[index].step(action)
        valid = not complaint_in(info)
        info |= {"won": bool(info.get("outcome", {}).get(self._won)), "is_action_valid": valid}
        if terminated or truncated:
            self._endings[index] = text, 0.0, True, {key: info[key] for key in info.keys() - {"outcome"}}
        return text, reward, terminated or truncated, info


def training_arguments(
    env_id: str, env_kwargs: Mapping[str, object] | None, is_train: bool = True
) -> dict[str, Any]:
    """A trainer gets the prompts that `eval` shows, and the splits that an experiment would have."""
    spec = registry.single_agent_text_spec(env_id)
    given = spec.parse(env_kwargs or {})
    final = {key: value for key, value in spec.final_arguments.items() if key != "split" or not is_train}
    return spec.frozen(final | given.training_defaults() | given.as_env_config())


def build_text_envs(
    env_id: str,
    seed: int = 0,
    env_num: int = 1,
    group_n: int = 1,
    is_train: bool = True,
    env_kwargs: Mapping[str, object] | None = None,
    *,
    num_workers: int = 0,
) -> GroupedEnvs:
    """Groups of copies of a text env, for GRPO-style trainers. A group's envs start from the same state.

    Args:
        env_id: A single-agent text env of any installed task.
        seed: Decides the episodes.
        env_num: The number of groups.
        group_n: The envs in each group.
        is_train: False takes the test split, where the env has one.
        env_kwargs: The env's arguments.
        num_workers: Ray actors to spread the envs over. With 0, they run in this process and no Ray starts.
    """
    check_sizes(env_num, group_n, num_workers, is_train)
    arguments = training_arguments(env_id, env_kwargs, is_train)
    generator = np.random.default_rng(derive_seed("groups", seed, is_train))
    draw = functools.partial(generator.integers, SEEDS, size=env_num)
    return GroupedEnvs(_Seeded, (env_id, arguments), draw, (env_num, group_n), num_workers)
