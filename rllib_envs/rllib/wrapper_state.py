"""Keeping what an experiment's wrappers learn: in checkpoints, in restarted runners, and frozen in evaluation.

Every copy of the env has wrappers of its own, which all learn from the same policy. The first copy's stand for all.
"""

import functools
from typing import Any

from rllib_envs.adapters.wrappers import WrapperState
from rllib_envs.rllib.compat.restoring import WRAPPERS, keep_in_file


def keep_wrapper_state(*, algorithm: Any, start: WrapperState | None = None, **_: Any) -> None:
    """`start` is the state that a new run begins with."""
    save, restore = functools.partial(_learnt, algorithm), functools.partial(_train_from, algorithm)
    keep_in_file(algorithm, WRAPPERS, save, restore)
    algorithm.wrapper_state = None
    if start:
        restore(start)


def freeze_wrappers(*, algorithm: Any, **_: Any) -> None:
    _give(algorithm.eval_env_runner_group, _learnt(algorithm), is_frozen=True)


def refill_wrappers(*, algorithm: Any, env_runner_indices: list[int], is_evaluation: bool, **_: Any) -> None:
    if algorithm.wrapper_state and not is_evaluation:
        _give(algorithm.env_runner_group, algorithm.wrapper_state, False, env_runner_indices)


def _learnt(algorithm: Any) -> WrapperState:
    group = algorithm.env_runner_group
    states = group.foreach_env_runner(_state_of, local_env_runner=not group.num_remote_env_runners())
    algorithm.wrapper_state = next(iter(states), algorithm.wrapper_state)
    state: WrapperState = algorithm.wrapper_state
    return state


def _state_of(runner: Any) -> WrapperState:
    state: WrapperState = runner.env.unwrapped.call("wrapper_state")[0]
    return state


def _train_from(algorithm: Any, state: WrapperState) -> None:
    algorithm.wrapper_state = state
    _give(algorithm.env_runner_group, state, is_frozen=False)


def _give(group: Any, state: WrapperState, is_frozen: bool, runners: list[int] | None = None) -> None:
    def give(runner: Any) -> None:
        if runner.env is not None:
            runner.env.unwrapped.call("set_wrapper_state", state, is_frozen)

    if group is not None:
        group.foreach_env_runner(give, local_env_runner=runners is None, remote_worker_ids=runners)
