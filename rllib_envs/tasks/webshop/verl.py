"""A drop-in for verl-agent's `build_webshop_envs`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rllib_envs.tasks.webshop.actions import original_command
from rllib_envs.tasks.webshop.goals import verl_batches
from rllib_envs.tasks.webshop.text_env import TextArguments, WebShopTextEnv
from rllib_envs.text.groups import GroupedEnvs, Members, Step, check_sizes
from rllib_envs.utils.errors import InputError, refuse_unknown

_RENAMED = {"file_path": "data", "attr_path": "attributes"}
_OURS_TO_SET = {"split", "reward", "price_seed", "shuffle_seed"}


def _parsed(arguments: Mapping[str, object], seed: int) -> TextArguments:
    return TextArguments.parse({**arguments, "price_seed": seed, "shuffle_seed": seed}, "env_kwargs")


def _is_whole_reply(text: str) -> bool:
    return "</action>" in text.lower().partition("<action>")[2]


class _Shoppers(Members):
    """Each group shuffles the goals its own way, so a start is a position in the split and not an index."""

    def __init__(self, seeded: tuple[dict[str, object], int], groups: list[int]) -> None:
        arguments, seed = seeded
        self._split = (parsed := _parsed(arguments, seed)).split, parsed.division
        self.envs = [WebShopTextEnv(_parsed(arguments, seed + group)) for group in groups]
        for env, group in zip(self.envs, groups, strict=True):
            env.np_random = np.random.default_rng(seed + group)

    def reset(self, starts: list[int]) -> list[tuple[str, dict[str, object]]]:
        pairs = zip(self.envs, starts, strict=True)
        return [env.reset(options={"goal": env.goals.split(*self._split)[start]}) for env, start in pairs]

    def step(self, actions: list[object]) -> list[Step]:
        results = []
        for env, action in zip(self.envs, actions, strict=True):
            # verl-agent sends what stood between the action tags, where no other tag means anything.
            if env.arguments.is_original and isinstance(action, str) and not _is_whole_reply(action):
                command = original_command(action)
                action = {"action": command.verb, "argument": command.argument}
            observation, reward, bought, truncated, info = env.step(action)
            if bought or truncated:  # as in verl-agent, whose trainer goes on stepping envs that are done
                info["available_actions"] = env.reset()[1]["available_actions"]
            results.append((observation, reward, bought or truncated, info))
        return results


class WebShopEnvs(GroupedEnvs):
    def __init__(
        self, seed: int, env_num: int, group_n: int, arguments: dict[str, object], num_workers: int
    ) -> None:
        parsed = _parsed(arguments, seed)
        self.goal_idxs = parsed.load_goals().split(parsed.split, parsed.division)
        if env_num > len(self.goal_idxs):
            raise InputError(
                f"env_num is {env_num}, but the {parsed.split} split has {len(self.goal_idxs)} goals"
            )
        arguments = {name: getattr(parsed, name) for name in arguments}  # with absolute paths, for the actors
        draw = verl_batches(seed, len(self.goal_idxs), env_num)
        super().__init__(_Shoppers, (arguments, seed), draw, (env_num, group_n), num_workers)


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
    """WebShop's text env in groups, in place of verl-agent's function of this name. A perfect purchase pays 10.

    Args:
        seed: Decides the episodes.
        env_num: The number of groups.
        group_n: The envs in each group, which share a goal.
        is_train: False takes the goals that verl-agent validates on or, split by product, the test split.
        env_kwargs: verl-agent's keys, and the arguments of `WebShopText-v0`.
        num_workers: Ray actors to spread the envs over. With 0, they run in this process and no Ray starts.
        split_by: `goal` for verl-agent's splits. `product` keeps the products of `unseen-products` out of training.
        resources_per_worker: Accepted because verl-agent passes it, and not used.
    """
    check_sizes(env_num, group_n, num_workers, is_train)
    given = dict(env_kwargs or {})
    refuse_unknown(
        "env_kwargs key", given, {"human_goals", *_RENAMED, *TextArguments.model_fields} - _OURS_TO_SET
    )
    goals = "human" if given.pop("human_goals", False) else "synthetic"
    arguments: dict[str, object] = {"max_steps": None, "goals": goals}
    arguments |= {_RENAMED.get(key, key): value for key, value in given.items()}
    arguments |= {"split": "train" if is_train else "test", "reward": "win"} | (
        {"split_by": split_by} if split_by else {}
    )
    return WebShopEnvs(seed, env_num, group_n, arguments, num_workers)
