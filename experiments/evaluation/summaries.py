"""Metrics and intervals from played episodes."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.outcomes import Ranges, Tally
from rllib_envs.experiments.evaluation.intervals import (
    UNBOUNDED,
    Interval,
    mean_interval,
    seeds_interval,
    seeds_margin,
)

Row = dict[str, Any]  # one policy's `metrics` and `intervals`


class Estimate(TypedDict):
    mean: float
    interval: Interval
    count: int


def metric_key(metrics: Mapping[str, Any], outcome: str) -> str:
    return f"{outcome}_rate" if f"{outcome}_rate" in metrics else f"{outcome}_mean"


def limits_of(metric: str, ranges: Ranges | None) -> Interval:
    """Stored ranges have null for no limit."""
    low, high = (
        (0.0, 1.0)
        if metric.endswith("_rate")
        else (ranges or {}).get(metric.removesuffix("_mean"), UNBOUNDED)
    )
    return -math.inf if low is None else low, math.inf if high is None else high


def metrics_of(played: EpisodeResults, ranges: Ranges | None = None) -> Row:
    """`counts` has the metrics that some episodes have no value for, each with the number that do."""
    tally, scored = Tally(), np.delete(np.arange(len(played)), list(played.unscored))
    tally.add({name: column[scored] for name, column in played.columns.items()}, len(scored))
    metrics, intervals, counts = tally.metrics(), {}, {}
    for name in played.derived:
        del metrics[f"{name}_min"], metrics[f"{name}_max"]
    for outcome in played.columns:
        if (name := metric_key(metrics, outcome)) in metrics:  # else it is a label
            values = played.numbers(outcome)
            intervals[name] = mean_interval(values, played.clusters, limits_of(name, ranges))
            if (count := int(np.count_nonzero(~np.isnan(values)))) < len(played):
                counts[name] = count
    return {"metrics": metrics, "intervals": intervals, "counts": counts}


def estimate(values: Array, clusters: Array | None = None, limits: Interval = UNBOUNDED) -> Estimate:
    given = values[~np.isnan(values)]
    mean = float(given.mean()) if len(given) else np.nan
    return {"mean": mean, "interval": mean_interval(values, clusters, limits), "count": len(given)}


def difference(played: EpisodeResults, other: EpisodeResults, outcome: str, limits: Interval) -> Estimate:
    """Paired by episode."""
    span = limits[1] - limits[0]
    return estimate(played.numbers(outcome) - other.numbers(outcome), played.clusters, (-span, span))


def difference_of_seeds(
    ours: list[EpisodeResults], theirs: list[EpisodeResults], outcome: str, limits: Interval
) -> Estimate:
    """Between two sides' means over their seeds. The interval holds the episodes' luck, and each side's in training."""
    sides = [np.array([played.numbers(outcome) for played in side]) for side in (ours, theirs)]
    span = limits[1] - limits[0]
    gap = estimate(sides[0].mean(axis=0) - sides[1].mean(axis=0), ours[0].clusters, (-span, span))
    if training := math.hypot(*(seeds_margin(np.nanmean(side, axis=1)) for side in sides if len(side) > 1)):
        below, above = np.hypot(training, np.nan_to_num(np.subtract(gap["interval"], gap["mean"]))).tolist()
        gap["interval"] = gap["mean"] - below, gap["mean"] + above
    return gap


def over_seeds(rows: list[Row], ranges: Ranges | None = None) -> Row:
    """Each trial counts once. The intervals hold the luck of training, and that of the episodes."""

    def combined(means: list[Any], own: list[Any], limits: Interval = UNBOUNDED) -> Estimate:
        values = np.array(means, np.float64)
        interval = seeds_interval(values, np.array(own, np.float64), limits)
        return {"mean": float(values.mean()), "interval": interval, "count": len(values)}

    metrics = {
        name: combined(
            [row["metrics"].get(name) for row in rows],
            [row["intervals"].get(name, (None, None)) for row in rows],
            limits_of(name, ranges),
        )
        for name in rows[0]["intervals"]
    }
    gaps = {name: [row["differences"][name] for row in rows] for name in rows[0].get("differences", ())}
    return {
        "seeds": len(rows),
        "metrics": {name: metric["mean"] for name, metric in metrics.items()} | _label_counts(rows),
        "intervals": {name: metric["interval"] for name, metric in metrics.items()},
        "differences": {
            name: combined([gap["mean"] for gap in each], [gap["interval"] for gap in each])
            for name, each in gaps.items()
        },
    }


def _label_counts(rows: list[Row]) -> dict[str, Any]:
    """The episodes of all the rows that had each value of each label."""
    counts: dict[str, Any] = {}
    for name, groups in (
        item for row in rows for item in row["metrics"].items() if isinstance(item[1], dict)
    ):
        for value, group in groups.items():
            counts.setdefault(name, {}).setdefault(value, {"episodes": 0})["episodes"] += group["episodes"]
    return counts


def seed_difference(rows: list[Row], others: list[Row], metric: str) -> Estimate:
    """Paired over the seeds that both have, on the episodes that they played."""
    ours, theirs = ({row["seed"]: row["metrics"][metric] for row in side} for side in (rows, others))
    pairs = np.array([(ours[seed], theirs[seed]) for seed in ours if seed in theirs], np.float64).reshape(
        -1, 2
    )
    return estimate(pairs[:, 0] - pairs[:, 1])
