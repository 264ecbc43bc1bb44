"""Checking any env by random play."""

import contextlib
import copy
import dataclasses
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rllib_envs.core.lifecycle import MAX_EPISODE_STEPS
from rllib_envs.core.outcomes import Tally, as_columns, check_outcome, schema_declared_by
from rllib_envs.core.streams import derive_seed
from rllib_envs.testing.failures import as_assertion, assert_that
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite


@dataclasses.dataclass
class _Trace:
    steps: list[Any] = dataclasses.field(default_factory=list)  # observations, rewards and the outcome
    actions: list[Any] = dataclasses.field(default_factory=list)
    outcome: Mapping[str, Any] | None = None
    is_cut_short: bool = False


class _Checker:
    """Plays random actions, and checks all that comes back. A single-agent env's agent is None."""

    def __init__(self, env: Any, max_steps: int) -> None:
        self._env, self._max_steps, self._is_multi = env, max_steps, hasattr(env, "possible_agents")
        self._schema = schema_declared_by(env)

    def _per_agent(self, value: Any) -> dict[Any, Any]:
        return dict(value) if self._is_multi else {None: value}

    def _space(self, kind: str, agent: Any) -> Any:
        return (
            getattr(self._env, f"get_{kind}_space")(agent)
            if self._is_multi
            else getattr(self._env, f"{kind}_space")
        )

    def _observed(self, observations: Mapping[Any, Any], when: str) -> Any:
        for agent, seen in observations.items():
            space, whose = self._space("observation", agent), f"{agent}'s" if agent else "the"
            assert_that(
                seen in space, f"{whose} observation {when} is outside its space, {space}: {_shown(seen)}"
            )
        return copy.deepcopy(observations)

    def play(self, seed: int, action_seed: int) -> _Trace:
        trace, seen = _Trace(), self._per_agent(self._env.reset(seed=seed)[0])
        trace.steps.append(self._observed(seen, "after reset"))
        for number, agent in enumerate(self._env.possible_agents if self._is_multi else [None]):
            self._space("action", agent).seed(derive_seed(action_seed, number))
        for step in range(1, self._max_steps + 1):
            actions = {agent: self._space("action", agent).sample() for agent in seen}
            trace.actions.append(actions)
            result = self._env.step(actions if self._is_multi else actions[None])
            seen, rewards, terminated, truncated, infos = map(self._per_agent, result)
            require_finite(result[1], "the env", "a reward")
            trace.steps.append([self._observed(seen, f"at step {step}"), rewards])
            everyone = "__all__" if self._is_multi else None
            if terminated[everyone] or truncated[everyone]:
                trace.is_cut_short = not terminated[everyone]
                trace.outcome = next((info["outcome"] for info in infos.values() if "outcome" in info), None)
                self._check_outcome(trace)
                trace.steps.append(repr(trace.outcome))  # in which NaN equals NaN
                return trace
            seen = {
                agent: each
                for agent, each in seen.items()
                if not (terminated.get(agent) or truncated.get(agent))
            }
        raise AssertionError(
            f"an episode did not end within {self._max_steps:,} steps; give the env a time limit"
        )

    def _check_outcome(self, trace: _Trace) -> None:
        if (outcome := trace.outcome) is None:
            assert_that(not self._schema or trace.is_cut_short, 'an episode ended without info["outcome"]')
            return
        assert_that(
            isinstance(outcome, Mapping), f'info["outcome"] must be a flat dict, not {_shown(outcome)}'
        )
        for name, value in outcome.items():
            is_flat = isinstance(name, str) and isinstance(value, numbers.Real | np.bool_ | str | None)
            assert_that(
                is_flat,
                f'info["outcome"][{name!r}] must be a boolean, a number or a string, not {_shown(value)}',
            )
            labels = (self._schema or {}).get(name, str)
            is_declared = isinstance(labels, type) or not isinstance(value, str) or value in labels
            assert_that(
                is_declared, f'info["outcome"][{name!r}] is {value!r}, which outcome_schema does not list'
            )
        check_outcome(outcome, self._schema or {})
        Tally().add(as_columns([outcome]), 1)


def _shown(value: object) -> str:
    return reprlib.repr(value.tolist() if isinstance(value, np.ndarray) and value.ndim else value) + (
        f" of type {value.dtype}" if isinstance(value, np.ndarray) else ""
    )


def checked_traces(env: Any, episodes: int, max_steps: int) -> list[_Trace]:
    checker = _Checker(env, max_steps)
    traces = [checker.play(seed, seed) for seed in range(episodes)]
    finished = [trace for trace in traces if trace.outcome is not None or not trace.is_cut_short]
    if len(keys := {frozenset(trace.outcome or ()) for trace in finished}) > 1:
        names = ", ".join(sorted(frozenset.union(*keys) - frozenset.intersection(*keys)))
        raise AssertionError(f"only some outcomes have {names}; give NaN where one does not apply")
    for seed in reversed(range(episodes)):
        assert_that(
            data_equivalence(checker.play(seed, seed).steps, traces[seed].steps),
            f"the seed is ignored: reset(seed={seed}) and the same actions gave two different episodes",
        )
    # An env with no chance in it is sound, if it takes the seed that it is given.
    is_constant = all(
        data_equivalence(checker.play(episodes + n, 0).steps, traces[0].steps) for n in range(3)
    )
    assert_that(
        not is_constant or getattr(env.unwrapped, "np_random_seed", None) == episodes + 2,
        "the seed is ignored: every seed gives the same episode, and reset does not call super().reset(seed=seed)",
    )
    return traces


def check_env(env: Any, *, episodes: int = 100, max_steps: int = MAX_EPISODE_STEPS) -> None:
    """Play random actions, and check that the env can be trained on and measured.

    Observations must lie in their space, rewards be finite, episodes end, and a seed decide the episode.
    Outcomes must be flat, have the same keys each time, and match `outcome_schema` if the env has one.

    Args:
        env: A Gymnasium env, an RLlib `MultiAgentEnv`, or the id of either.
        episodes: How many to play. Each is played twice.
        max_steps: The longest that an episode may be.
    """
    if episodes < 1 or max_steps < 1:
        raise InputError("episodes and max_steps must be at least 1")
    name = env if isinstance(env, str) else type(getattr(env, "unwrapped", env)).__name__
    with as_assertion(name), contextlib.ExitStack() as stack:
        if isinstance(env, str):
            env = stack.enter_context(contextlib.closing(gym.make(env, disable_env_checker=True)))
        checked_traces(env, episodes, max_steps)
