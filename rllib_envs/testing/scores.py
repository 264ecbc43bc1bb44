"""Checking a policy's score."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rllib_envs.experiments.evaluation.comparison import shortfall, verdict
from rllib_envs.experiments.evaluation.labels import gaps_to_baselines
from rllib_envs.experiments.evaluation.of_runs import evaluate
from rllib_envs.experiments.evaluation.printing import with_margin
from rllib_envs.testing.failures import assert_that
from rllib_envs.utils.errors import InputError, refuse_unknown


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

    rivals = [beats] if isinstance(beats, str | os.PathLike) else list(beats or ())
    if at_least is None and not rivals:
        raise InputError("give at_least or beats, or there is nothing to check")
    if isinstance(run, Mapping) and episodes is not None:
        raise InputError("episodes has no effect on a result, whose episodes have been played")
    summary = run if isinstance(run, Mapping) else evaluate(run, episodes=episodes)
    assert_that(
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
        assert_that(
            verdict(gap) == "better",
            f"it does not beat {rival}: the paired difference in {summary['headline']} is {with_margin(gap, True)}",
        )
