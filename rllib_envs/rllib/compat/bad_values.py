"""Ending training when an env gives NaN or breaks its schema, on a local runner or a remote one."""

import functools
from typing import Any, NoReturn

from rllib_envs.adapters.user_agents import FlatMultiAgentEnv
from rllib_envs.adapters.user_env import FlatEnv
from rllib_envs.core.lifecycle import EmptyMask, Endless
from rllib_envs.core.outcomes import OutcomeSchema, WrongOutcome, schema_declared_by
from rllib_envs.registry import find_spec
from rllib_envs.rllib.fast.blocks import Block
from rllib_envs.utils.finite import NotFinite, require_finite

_FAULTS = (NotFinite, WrongOutcome, Endless, EmptyMask)


class _FailedMetrics(dict[str, Any]):
    """Raises once the algorithm reads it. A remote runner that raised would only be restarted, again and again."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _FailedMetrics, (self._error,)

    def _raise(self, *_: Any, **__: Any) -> NoReturn:
        raise self._error

    get = items = keys = values = __getitem__ = __iter__ = __contains__ = __len__ = _raise


def checks_itself(config: Any) -> bool:
    """Whether outcomes are known to fit their schema: by the wrapper, or as a task's own records."""
    return config.env in (FlatEnv, FlatMultiAgentEnv) or find_spec(config.env) is not None


def declared_schema(runner: Any) -> OutcomeSchema | None:
    env = getattr(runner.env, "unwrapped", None)
    return (
        schema_declared_by(env.envs[0])
        if env is not None and hasattr(env, "envs")
        else getattr(env, "outcome_schema", None)
    )


def stop_on_bad_values(runner: Any) -> None:
    """It can be applied more than once."""
    if "sample" not in vars(runner):
        runner.sample = functools.partial(_sample, runner)


def _sample(runner: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        episodes = type(runner).sample(runner, *arguments, **keywords)
        if runner.config.env not in (FlatEnv, FlatMultiAgentEnv):
            _check(episodes)
        return episodes
    except (*_FAULTS, RuntimeError) as error:
        # RLlib wraps what a step raises.
        cause = error.__cause__ if isinstance(error, RuntimeError) else error
        if not isinstance(cause, _FAULTS):
            raise
        if runner.worker_index:
            runner.get_metrics = functools.partial(_FailedMetrics, cause)
            return []
        raise cause from None


def _check(episodes: list[Any]) -> None:
    for episode in episodes:
        if not isinstance(episode, Block):
            for each in getattr(episode, "agent_episodes", {None: episode}).values():
                require_finite(each.get_rewards(), "the env", "a reward")
                seen = each.get_observations()
                for part in seen if isinstance(seen, list) else [seen]:
                    require_finite(part, "the env", "an observation")
