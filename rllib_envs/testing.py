"""Checks for your own test suite. Each raises `AssertionError`, with the cause, and none starts Ray."""

import contextlib
import copy
import dataclasses
import numbers
import os
import reprlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rllib_envs import registry
from rllib_envs.core.game import random_player
from rllib_envs.core.lifecycle import MAX_EPISODE_STEPS
from rllib_envs.core.outcomes import Tally, as_columns, check_outcome
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import RETURN, EnvSpec
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.imports import cause_of, import_named

__all__ = ["assert_score", "check_env", "check_task"]

_BASELINE_EPISODES, _TEXT_BASELINE_EPISODES = 200, 3
_BATCH = 8
_ROUNDING = 1e-6


@contextlib.contextmanager
def _as_assertion(subject: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{subject}: {str(error) or cause_of(error)}") from error
    except Exception as error:  # whatever the code under test raises
        raise AssertionError(f"{subject}: {cause_of(error)}") from error


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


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
        self._schema = getattr(env.unwrapped, "outcome_schema", None)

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
            _require(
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
            _require(not self._schema or trace.is_cut_short, 'an episode ended without info["outcome"]')
            return
        _require(isinstance(outcome, Mapping), f'info["outcome"] must be a flat dict, not {_shown(outcome)}')
        for name, value in outcome.items():
            is_flat = isinstance(name, str) and isinstance(value, numbers.Real | np.bool_ | str | None)
            _require(
                is_flat,
                f'info["outcome"][{name!r}] must be a boolean, a number or a string, not {_shown(value)}',
            )
            labels = (self._schema or {}).get(name, str)
            is_declared = isinstance(labels, type) or not isinstance(value, str) or value in labels
            _require(
                is_declared, f'info["outcome"][{name!r}] is {value!r}, which outcome_schema does not list'
            )
        check_outcome(outcome, self._schema or {})
        Tally().add(as_columns([outcome]), 1)


def _shown(value: object) -> str:
    return reprlib.repr(value.tolist() if isinstance(value, np.ndarray) and value.ndim else value) + (
        f" of type {value.dtype}" if isinstance(value, np.ndarray) else ""
    )


def _checked_traces(env: Any, episodes: int, max_steps: int) -> list[_Trace]:
    checker = _Checker(env, max_steps)
    traces = [checker.play(seed, seed) for seed in range(episodes)]
    finished = [trace for trace in traces if trace.outcome is not None or not trace.is_cut_short]
    if len(keys := {frozenset(trace.outcome or ()) for trace in finished}) > 1:
        names = ", ".join(sorted(frozenset.union(*keys) - frozenset.intersection(*keys)))
        raise AssertionError(f"only some outcomes have {names}; give NaN where one does not apply")
    for seed in reversed(range(episodes)):
        _require(
            data_equivalence(checker.play(seed, seed).steps, traces[seed].steps),
            f"the seed is ignored: reset(seed={seed}) and the same actions gave two different episodes",
        )
    # An env with no chance in it is sound, if it takes the seed that it is given.
    is_constant = all(
        data_equivalence(checker.play(episodes + n, 0).steps, traces[0].steps) for n in range(3)
    )
    _require(
        not is_constant or getattr(env.unwrapped, "np_random_seed", None) == episodes + 2,
        "the seed is ignored: every seed gives the same episode, and reset does not call super().reset(seed=seed)",
    )
    return traces


def check_env(env: Any, *, episodes: int = 20, max_steps: int = MAX_EPISODE_STEPS) -> None:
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
    with _as_assertion(name), contextlib.ExitStack() as stack:
        if isinstance(env, str):
            env = stack.enter_context(contextlib.closing(gym.make(env, disable_env_checker=True)))
        _checked_traces(env, episodes, max_steps)


def check_task(name: str, arguments: Mapping[str, Any] | None = None, *, episodes: int = 20) -> None:
    """Check an installed task: all that its `Task` names loads, and each of its envs works with it.

    Each env passes `check_env`, has the outcomes that its metrics and roles name, and gives the same episodes
    in a batch as alone. Its baselines play and stay within the bound, and its charts and narration run.

    Args:
        name: The task's name, or one env's id.
        arguments: The arguments for its envs. By default, none.
        episodes: How many random episodes to play in each env.
    """
    from rllib_envs.experiments.spec.loading import load_experiment

    with _as_assertion(name):
        if not (spec := registry.find_spec(name)) and name not in registry.tasks():
            raise registry.unknown_name("task", name, [*registry.tasks(), *registry.specs()])
        task = registry.task_of(spec) if spec else registry.tasks()[name]
        for ref in filter(
            None, [task.callback, *task.sections.values(), *(c[1] for c in task.commands.values())]
        ):
            import_named(ref)
        for preset in task.preset_files():
            load_experiment(preset)
    for each in [spec] if spec else task.envs:
        with _as_assertion(each.id), tempfile.TemporaryDirectory() as folder:
            _require(
                each.default_preset in (None, *task.preset_files()), f"it has no preset {each.default_preset}"
            )
            _check_spec(each, dict(arguments or _recorded(each, folder)), episodes)


def _recorded(spec: EnvSpec, folder: str) -> dict[str, Any]:
    if not spec.offline:
        return {}
    from rllib_envs.experiments import record

    record(spec.offline.source, folder, policy=spec.offline.policy, episodes=50)
    return {"dataset_path": folder}


def _check_spec(spec: EnvSpec, arguments: dict[str, Any], episodes: int) -> None:
    for field in ("module", "narrate", "charts", "play", "served", "numeric_form", "opponents"):
        spec.load(field)
    with contextlib.closing(registry.make(spec.id, **arguments)) as env:
        traces = _checked_traces(env, episodes, MAX_EPISODE_STEPS)
    known = {RETURN, *(name for trace in traces for name in trace.outcome or ())}
    refuse_unknown("outcome", filter(None, [*spec.shown, *spec.roles.values(), spec.won]), known)
    if spec.game:
        _check_batch(spec, arguments)
    if not spec.offline:
        _check_baselines(spec, arguments)


def _check_batch(spec: EnvSpec, arguments: dict[str, Any]) -> None:
    """For long enough that every slot goes on to its next episode."""
    batch, singles = spec.make_game(arguments, _BATCH), [spec.make_game(arguments, 1) for _ in range(_BATCH)]
    for seed, game in [(0, batch), *enumerate(singles)]:
        game.seed(seed)
        game.reset()
    player, endings = random_player(batch), np.zeros(_BATCH)
    for _ in range(MAX_EPISODE_STEPS):
        actions, was_done = player(batch), batch.slots["done"].copy()
        batch.step(actions)
        for slot, game in enumerate(singles):
            game.step(actions[slot : slot + 1])
            _require(
                np.allclose(game.observations[0], batch.observations[slot], atol=_ROUNDING)
                and np.allclose(game.rewards[0], batch.rewards[slot]),
                "an episode differs between a batch and a game of its own; draw every number with uniform",
            )
        _require(
            not batch.rewards[was_done].any(), "a slot that is done must start a new episode, with no reward"
        )
        _require(
            not batch.slots["done"][was_done].any(), "a slot that is done must start a new episode in step"
        )
        if ((endings := endings + batch.slots["done"]) > 1).all():
            return


def _check_baselines(spec: EnvSpec, arguments: dict[str, Any]) -> None:
    from rllib_envs.experiments.evaluation.evaluator import Evaluator
    from rllib_envs.experiments.evaluation.summaries import metrics_of
    from rllib_envs.experiments.spec.experiment import Experiment

    count = _BASELINE_EPISODES if spec.game else _TEXT_BASELINE_EPISODES
    evaluator = Evaluator(Experiment(env=spec.id, env_config=arguments), count)
    for name, baseline in evaluator.baselines.items():
        with _as_assertion(f"the baseline {name}"):
            played = evaluator.play(script := evaluator.script(baseline))
            score, bound = np.nanmean(played.numbers(spec.headline)), evaluator.bound(played)
            _require(
                bound is None or score <= bound + _ROUNDING,
                f"its {spec.headline} is {score}, above the bound",
            )
            for outcome, (low, high) in evaluator.ranges.items():
                values = played.numbers(outcome)
                is_outside = (values < low - _ROUNDING) | (values > high + _ROUNDING)
                _require(not is_outside.any(), f"{outcome} is outside its outcome_ranges, {low} to {high}")
        evaluator.details(script, {name: metrics_of(played)["metrics"]}, is_strict=True)


def assert_score(
    run: str | os.PathLike[str] | Mapping[str, Any],
    at_least: float | None = None,
    beats: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    *,
    episodes: int | None = None,
) -> None:
    """Evaluate a run on fresh episodes, and check its headline metric.

    Args:
        run: A run, a checkpoint or a Tune folder. Or the result of `evaluate` or `baseline`, for any other policy.
        at_least: The lowest that the headline's mean may be.
        beats: A baseline, another run or any policy, or a list of them. The 95% interval of the paired
            difference from each must lie above zero. A result can be compared only with those that it holds.
        episodes: How many to play. By default, the run's own number.
    """
    from rllib_envs.experiments import evaluate
    from rllib_envs.experiments.evaluation.comparison import shortfall, verdict
    from rllib_envs.experiments.evaluation.labels import gaps_to_baselines
    from rllib_envs.experiments.evaluation.printing import with_margin

    rivals = [beats] if isinstance(beats, str | os.PathLike) else list(beats or ())
    if at_least is None and not rivals:
        raise InputError("give at_least or beats, or there is nothing to check")
    if isinstance(run, Mapping) and episodes is not None:
        raise InputError("episodes has no effect on a result, whose episodes have been played")
    summary = run if isinstance(run, Mapping) else evaluate(run, episodes=episodes)
    _require(
        not summary.get("unscored_episodes"), f"{summary.get('unscored_episodes')} episodes have no score"
    )
    if at_least is not None and (problem := shortfall(summary, at_least)):
        raise AssertionError(problem)
    gaps = gaps_to_baselines(summary) | {gap["policy"]: gap for gap in filter(None, [summary.get("against")])}
    for rival in rivals:
        if isinstance(run, Mapping):
            refuse_unknown("baseline", [str(rival)], gaps)
        elif rival not in gaps:
            gaps[str(rival)] = evaluate(run, episodes=episodes, against=rival)["against"]
        gap = gaps[str(rival)]
        _require(
            verdict(gap) == "better",
            f"it does not beat {rival}: the paired difference in {summary['headline']} is {with_margin(gap, True)}",
        )
