"""Checking a policy's score."""

import os
from collections.abc import Mapping, Sequence

from rllib_envs.experiments.evaluation.evaluate import evaluate
from rllib_envs.experiments.evaluation.formats import with_margin
from rllib_envs.experiments.evaluation.result import (
    Evaluation,
    gaps_to_baselines,
    lacking,
    metrics_in,
    shortfall,
    verdict,
)
from rllib_envs.testing.failures import assert_that
from rllib_envs.utils.errors import InputError, refuse_unknown


def assert_score(
    run: str | os.PathLike[str] | Evaluation,
    at_least: float | None = None,
    beats: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    *,
    at_most: float | None = None,
    episodes: int | None = None,
    trust: bool = False,
) -> None:
    """Evaluate a run on fresh episodes, and check its headline metric.

    Args:
        run: A run, a checkpoint or a Tune folder. Or the result of `evaluate` or `baseline`, for any other policy.
        at_least: The lowest that the headline's mean may be.
        beats: A baseline, another run or any policy, or a list of them. The 95% interval of the paired
            difference from each must lie above zero. A result can be compared only with those that it holds.
        at_most: The highest that it may be, for a headline that is a cost.
        episodes: How many to play. By default, the run's own number.
        trust: Run any code that it names, even though it was made by another user or on another machine.
    """
    rivals = [beats] if isinstance(beats, str | os.PathLike) else list(beats or ())
    if at_least is None and at_most is None and not rivals:
        raise InputError("give at_least, at_most or beats, or there is nothing to check")
    if isinstance(run, Mapping) and episodes is not None:
        raise InputError("episodes has no effect on a result, whose episodes have been played")
    evaluation = run if isinstance(run, Mapping) else evaluate(run, episodes=episodes, trust=trust)
    if problem := lacking(evaluation) or shortfall(evaluation, at_least, at_most):
        raise AssertionError(problem)
    gaps = gaps_to_baselines(evaluation)
    if against := evaluation.get("against"):
        gaps[against["policy"]] = against
    for rival in rivals:
        if isinstance(run, Mapping):
            refuse_unknown("baseline", [str(rival)], gaps)
        elif rival not in gaps:
            gaps[str(rival)] = evaluate(run, episodes=episodes, against=rival, trust=trust)["against"]
        gap = gaps[str(rival)]
        assert_that(
            verdict(gap, metrics_in(evaluation)[0]) == "better",
            f"it does not beat {rival}: the paired difference in {evaluation['headline']} is {with_margin(gap, True)}",
        )
