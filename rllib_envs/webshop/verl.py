"""A drop-in for verl-agent's `build_webshop_envs`."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rllib_envs.validation import InputError, refuse_unknown
from rllib_envs.webshop.text_env import TextArguments, WebShopTextEnv

_RENAMED = {"file_path": "data", "attr_path": "attributes"}
_OURS_TO_SET = {"split", "reward", "price_seed", "shuffle_seed"}


class _Shoppers:
    """Some of the envs, in this process or in a Ray actor."""

    def __init__(self, arguments: dict[str, Any], seeds: list[int]) -> None:
        self._split = arguments["split"], arguments.get("split_by", "goal")
        self._envs = []
        for seed in seeds:
            parsed = TextArguments.parse(arguments | {"price_seed": seed, "shuffle_seed": seed}, "env_kwargs")
            self._envs.append(WebShopTextEnv(parsed))
            self._envs[-1].np_random = np.random.default_rng(seed)

    def reset(self, positions: list[int]) -> list[Any]:
        # Each group shuffles the goals its own way, so a draw is a position in the split and not an index.
        pairs = zip(self._envs, positions, strict=True)
        return [
            env.reset(options={"goal": env.goals.split(*self._split)[position]}) for env, position in pairs
        ]

    def step(self, actions: list[Any]) -> list[Any]:
        results = []
        for env, action in zip(self._envs, actions, strict=True):
            observation, reward, bought, truncated, info = env.step(action)
            if bought or truncated:  # as in verl-agent, whose trainer goes on stepping envs that are done
                info["available_actions"] = env.reset()[1]["available_actions"]
            results.append((observation, reward, bought or truncated, info))
        return results

    def render(self, _: list[Any]) -> list[Any]:
        return [env.render() for env in self._envs]


class WebShopEnvs:
    def __init__(
        self, seed: int, env_num: int, group_n: int, arguments: dict[str, Any], num_workers: int
    ) -> None:
        self.env_num, self.group_n, self.num_processes = env_num, group_n, env_num * group_n
        parsed = TextArguments.parse(arguments | {"price_seed": seed, "shuffle_seed": seed}, "env_kwargs")
        self.goal_idxs = parsed.load_goals().split(parsed.split, parsed.split_by)
        if env_num > len(self.goal_idxs):
            raise InputError(
                f"env_num is {env_num}, but the {parsed.split} split has {len(self.goal_idxs)} goals"
            )
        arguments = {name: getattr(parsed, name) for name in arguments}  # with absolute paths, for the actors
        self._rng = np.random.RandomState(seed)
        self._parts = np.array_split(
            np.arange(self.num_processes), min(max(num_workers, 1), self.num_processes)
        )
        seeds = [(seed + part // group_n).tolist() for part in self._parts]
        self._remote, self._cleanup = num_workers > 0, contextlib.ExitStack()
        self._workers = (
            self._start_actors(arguments, seeds) if self._remote else [_Shoppers(arguments, seeds[0])]
        )

    def reset(self) -> tuple[list[str], list[dict[str, Any]]]:
        positions = self._rng.choice(len(self.goal_idxs), self.env_num, replace=False).repeat(self.group_n)
        observations, infos = map(list, zip(*self._call("reset", positions.tolist()), strict=True))
        return observations, infos

    def step(self, actions: Sequence[str]) -> tuple[list[str], list[float], list[bool], list[dict[str, Any]]]:
        if len(actions) != self.num_processes:
            raise InputError(f"expected {self.num_processes} actions, got {len(actions)}")
        observations, rewards, dones, infos = map(list, zip(*self._call("step", actions), strict=True))
        return observations, rewards, dones, infos

    def render(self, mode: str = "text", env_idx: int | None = None) -> Any:
        pages = self._call("render", [None] * self.num_processes)
        return pages if env_idx is None else pages[env_idx]

    def close(self) -> None:
        self._workers = []
        self._cleanup.close()

    def _call(self, method: str, items: Sequence[Any]) -> list[Any]:
        if not self._workers:
            raise InputError("these envs are closed")
        if not self._remote:
            return list(getattr(self._workers[0], method)(list(items)))
        import ray

        pairs = zip(self._workers, self._parts, strict=True)
        pending = [getattr(worker, method).remote([items[index] for index in part]) for worker, part in pairs]
        return list(itertools.chain.from_iterable(ray.get(pending)))

    def _start_actors(self, arguments: dict[str, Any], seeds: list[list[int]]) -> list[Any]:
        import ray

        from rllib_envs.rllib.cluster import local_ray

        if not ray.is_initialized():
            self._cleanup.enter_context(local_ray())
        # They reserve no CPU, so they cannot wait forever behind a trainer that holds them all.
        actors = [ray.remote(num_cpus=0)(_Shoppers).remote(arguments, part) for part in seeds]
        for actor in actors:
            self._cleanup.callback(lambda actor=actor: ray.is_initialized() and ray.kill(actor))  # type: ignore[misc]
        return actors


def build_webshop_envs(
    seed: int = 0,
    env_num: int = 1,
    group_n: int = 1,
    is_train: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
    *,
    num_workers: int = 0,
    split_by: str | None = None,
    resources_per_worker: object = None,
) -> WebShopEnvs:
    """`env_num` groups of `group_n` envs; a group shares its goal. A perfect purchase pays 10.

    `env_kwargs` takes verl-agent's keys and `WebShopText-v0`'s. `resources_per_worker` is accepted and unused.
    """
    if env_num < 1 or group_n < 1 or num_workers < 0:
        raise InputError("env_num and group_n must be at least 1, and num_workers at least 0")
    if not is_train and group_n != 1:
        raise InputError("validation requires group_n=1")
    given = dict(env_kwargs or {})
    refuse_unknown(
        "env_kwargs key", given, {"human_goals", *_RENAMED, *TextArguments.model_fields} - _OURS_TO_SET
    )
    arguments = {"max_steps": None, "goals": "human" if given.pop("human_goals", False) else "synthetic"}
    arguments |= {_RENAMED.get(key, key): value for key, value in given.items()}
    arguments |= {"split": "train" if is_train else "test", "reward": "win"} | (
        {"split_by": split_by} if split_by else {}
    )
    return WebShopEnvs(seed, env_num, group_n, arguments, num_workers)
