"""What an evaluation comes to. It is what `eval --json` prints, so it is plain data, and null stands for NaN there."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from rllib_envs.core.outcomes import Ranges
from rllib_envs.core.task import Metric
from rllib_envs.experiments.envs.factory import Usage
from rllib_envs.experiments.evaluation.intervals import Interval
from rllib_envs.utils.errors import InputError

Metrics: TypeAlias = dict[str, Any]  # `NAME_mean`, `NAME_rate` and so on; `by_LABEL` has those of each value
_CAUSES_SHOWN = 3


class Estimate(TypedDict):
    mean: float
    interval: Interval
    count: int


class Against(Estimate):
    """The paired difference from another policy, which has this many seeds."""

    policy: str
    seeds: int


class Scores(TypedDict):
    metrics: Metrics
    intervals: dict[str, Interval]
    counts: NotRequired[dict[str, int]]  # for a metric that some episodes lack, the number that have it
    differences: NotRequired[dict[str, Estimate]]  # of the headline from each baseline's, paired by episode
    seeds: NotRequired[int]


class About(TypedDict, total=False):
    """Says who played. A run's trial has the first five keys, and any other policy has `policy`."""

    seed: int | None
    trial: str
    finished: bool
    checkpoint: str
    settings: dict[str, Any]
    policy: str
    policy_id: str
    episodes_id: str
    usage: Usage
    sampling: dict[str, Any]  # how a language model's replies were drawn
    held_out_episodes: int


class Row(About, Scores):
    pass


class Variant(Scores):
    variant: int
    settings: dict[str, Any]
    validation_score: float  # more is better, so it is minus a cost
    stopped_at: int | None
    unfinished: int
    minus_best: Estimate | None


class Followed(TypedDict):
    """The protocol that a result follows, or `custom`, with the settings in which it departs from that."""

    name: str
    changes: dict[str, Any]
    note: str


class Case(TypedDict):
    value: str
    held_out: bool
    metrics: Metrics
    baseline: Metrics
    difference: Estimate


class Breakdown(TypedDict):
    """A run's scores under each value of one argument, with this many episodes for each."""

    argument: str
    baseline: str
    outcomes: list[str]
    episodes: int
    cases: list[Case]


class Evaluation(TypedDict):
    """Results with the same `episodes_id` played the same episodes, and rows with the same `policy_id` one policy."""

    version: int
    env: str
    env_config: dict[str, Any]
    episodes_id: str
    episodes: int
    unscored_episodes: int
    failures: dict[str, int]  # how many episodes each cause cut short
    headline: str
    shown: list[str]
    labels: list[dict[str, Any]]  # the fields of each `Metric`, so that they outlive a plug-in
    ranges: Ranges
    bound: float | None
    optimum: float | None
    trials: list[Row]
    over_seeds: Scores
    baselines: dict[str, Scores]
    protocol: NotRequired[Followed]  # if the env has any
    against: NotRequired[Against]
    breakdown: NotRequired[Breakdown]
    algorithm: NotRequired[str]
    population: NotRequired[int]
    trials_left_out: NotRequired[list[str]]
    variants: NotRequired[list[Variant]]
    best_variant: NotRequired[int | None]  # None if validation cannot tell the best from another


def metrics_in(evaluation: Evaluation) -> list[Metric]:
    return [Metric(**label) for label in evaluation["labels"]]


def metric_key(metrics: Mapping[str, object], outcome: str) -> str:
    return f"{outcome}_rate" if f"{outcome}_rate" in metrics else f"{outcome}_mean"


def metrics_by_policy(evaluation: Evaluation) -> dict[str, Metrics]:
    rows = {evaluation.get("algorithm", "policy"): evaluation["over_seeds"], **evaluation["baselines"]}
    return {name: row["metrics"] for name, row in rows.items()}


def gaps_to_baselines(evaluation: Evaluation) -> dict[str, Estimate]:
    """The paired difference from each baseline: over the seeds or, with only one, over its episodes."""
    overall, headline, trials = evaluation["over_seeds"], evaluation["headline"], evaluation["trials"]
    only = next(
        (row for row in trials if row["metrics"][headline] == overall["metrics"][headline]), trials[0]
    )
    return dict((overall if overall["seeds"] > 1 else only).get("differences", {}))


def by_validation(variants: list[Variant]) -> list[Variant]:
    """Puts the best first."""
    return sorted(variants, key=lambda variant: -validation_of(variant))


def validation_of(variant: Variant) -> float:
    score: float | None = variant["validation_score"]
    return -math.inf if score is None or math.isnan(score) else score


def lacking(evaluation: Evaluation) -> str | None:
    """Says how many episodes have no score, and why. Every table that shows the evaluation says this too."""
    if not (count := evaluation["unscored_episodes"]):
        return None
    causes = [f"{times} x {cause}" for cause, times in evaluation["failures"].items()]
    if len(causes) > _CAUSES_SHOWN:
        causes[_CAUSES_SHOWN:] = [f"and {len(causes) - _CAUSES_SHOWN} other causes"]
    left_out = "1 episode is left out" if count == 1 else f"{count:,} episodes are left out"
    return (
        f"{left_out}, because calls or the env failed: {'; '.join(causes)}"
        if causes
        else f"{left_out}, with no score"
    )


def protocol_notes(evaluation: Evaluation) -> list[str]:
    if not (protocol := evaluation.get("protocol")):
        return []
    changes = ", ".join(f"{name}={value}" for name, value in protocol["changes"].items())
    return [f"Protocol: {protocol['name']}{changes and f', but with {changes}'}. {protocol['note']}"]


def shortfall(
    evaluation: Evaluation, at_least: float | None = None, at_most: float | None = None
) -> str | None:
    """Says how the headline's mean over seeds misses a limit, if it does."""
    metric = metrics_in(evaluation)[0]
    limit, wrong_way = (at_most, at_least) if metric.lower_is_better else (at_least, at_most)
    if wrong_way is not None:
        better, wanted = (
            ("lower", "--fail-over, or at_most")
            if metric.lower_is_better
            else ("higher", "--fail-under, or at_least")
        )
        raise InputError(f"a {better} {metric.label} is better, so its limit is {wanted}")
    if limit is None:
        return None
    if not math.isfinite(limit):
        raise InputError(f"a limit on the {metric.label} must be a finite number, not {limit}")
    score = evaluation["over_seeds"]["metrics"][evaluation["headline"]]
    score = math.nan if score is None else score
    if metric.sign * score >= metric.sign * limit:
        return None
    return (
        f"{metric.label} is {score:.6g}, which is {'above' if metric.lower_is_better else 'below'} {limit:g}"
    )


def verdict(gap: Estimate, metric: Metric) -> Literal["better", "worse", "undecided"]:
    """Goes by the paired interval. Where every episode differs by the same amount there is none, and the mean decides."""
    ends = [math.nan if end is None else end for end in gap["interval"]]
    if math.isnan(ends[0]):
        ends = [gap["mean"] if gap["count"] > 1 else 0.0] * 2
    low, high = sorted(metric.sign * end for end in ends)
    return "better" if low > 0 else "worse" if high < 0 else "undecided"
