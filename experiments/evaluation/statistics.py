"""From played episodes to means, intervals and differences."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.outcomes import Ranges, Tally
from rllib_envs.core.task import EnvSpec
from rllib_envs.experiments.evaluation.intervals import (
    NO_INTERVAL,
    UNBOUNDED,
    Interval,
    mean_interval,
    seeds_interval,
    seeds_margin,
)
from rllib_envs.experiments.evaluation.result import (
    About,
    Estimate,
    Evaluation,
    Metrics,
    Row,
    Scores,
    by_validation,
    metric_key,
    validation_of,
)
from rllib_envs.experiments.runs.store import FORMAT


def limits_of(metric: str, ranges: Ranges | None) -> Interval:
    """Stored ranges have null for no limit."""
    if metric.endswith("_rate"):
        return 0.0, 1.0
    low, high = (ranges or {}).get(metric.removesuffix("_mean"), UNBOUNDED)
    return -math.inf if low is None else low, math.inf if high is None else high


def scores_of(results: EpisodeResults, ranges: Ranges | None = None) -> Scores:
    tally, scored = Tally(), np.delete(np.arange(len(results)), list(results.unscored))
    tally.add({name: column[scored] for name, column in results.columns.items()}, len(scored))
    metrics, intervals, counts = tally.metrics(), {}, {}
    for name in results.derived:
        del metrics[f"{name}_min"], metrics[f"{name}_max"]
    for outcome in results.columns:
        if (name := metric_key(metrics, outcome)) in metrics:  # else it is a label
            values = results.numbers(outcome)
            intervals[name] = mean_interval(values, results.clusters, limits_of(name, ranges))
            if (count := int(np.count_nonzero(~np.isnan(values)))) < len(results):
                counts[name] = count
    return {"metrics": metrics, "intervals": intervals, "counts": counts}


def estimate(values: Array, clusters: Array | None = None, limits: Interval = UNBOUNDED) -> Estimate:
    given = values[~np.isnan(values)]
    mean = float(given.mean()) if len(given) else np.nan
    return {"mean": mean, "interval": mean_interval(values, clusters, limits), "count": len(given)}


def difference(
    ours: Sequence[EpisodeResults], theirs: Sequence[EpisodeResults], outcome: str, limits: Interval
) -> Estimate:
    """It is between the two sides' means over their seeds, and paired by episode.

    The interval holds the episodes' luck and, for a side with several seeds, its luck in training.
    """
    sides = [np.array([results.numbers(outcome) for results in side]) for side in (ours, theirs)]
    span = limits[1] - limits[0]
    gap = estimate(sides[0].mean(axis=0) - sides[1].mean(axis=0), ours[0].clusters, (-span, span))
    if training := math.hypot(*(seeds_margin(np.nanmean(side, axis=1)) for side in sides if len(side) > 1)):
        below, above = np.hypot(training, np.nan_to_num(np.subtract(gap["interval"], gap["mean"]))).tolist()
        gap["interval"] = gap["mean"] - below, gap["mean"] + above
    return gap


def over_seeds(rows: Sequence[Scores], ranges: Ranges | None = None) -> Scores:
    """Each trial counts once. The intervals hold the luck of training, and that of the episodes."""

    def combined(
        means: list[float | None], intervals: list[Interval], limits: Interval = UNBOUNDED
    ) -> Estimate:
        values = np.array(means, np.float64)
        interval = seeds_interval(values, np.array(intervals, np.float64), limits)
        return {"mean": float(values.mean()), "interval": interval, "count": len(values)}

    metrics = {
        name: combined(
            [row["metrics"].get(name) for row in rows],
            [row["intervals"].get(name, NO_INTERVAL) for row in rows],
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


def _label_counts(rows: Sequence[Scores]) -> Metrics:
    """Counts the episodes of all the rows that had each value of each label."""
    counts: Metrics = {}
    for name, groups in (
        item for row in rows for item in row["metrics"].items() if isinstance(item[1], dict)
    ):
        for value, group in groups.items():
            counts.setdefault(name, {}).setdefault(value, {"episodes": 0})["episodes"] += group["episodes"]
    return counts


def seed_difference(rows: Sequence[Row], others: Sequence[Row], metric: str) -> Estimate:
    """It is paired over the seeds that both have."""
    ours, theirs = ({row["seed"]: row["metrics"].get(metric) for row in side} for side in (rows, others))
    pairs = np.array([(ours[seed], theirs[seed]) for seed in ours if seed in theirs], np.float64).reshape(
        -1, 2
    )
    return estimate(pairs[:, 0] - pairs[:, 1])


def tabulate(
    spec: EnvSpec,
    ranges: Ranges,
    played: Sequence[tuple[About, EpisodeResults]],
    baselines: Mapping[str, EpisodeResults],
) -> Evaluation:
    """Sets policies beside baselines that were given the same episodes. Those that no policy finished are left out."""
    planned = len(played[0][1])
    failures = collections.Counter[str]()
    for results in (*(results for _, results in played), *baselines.values()):
        failures.update(results.failures)
    kept = scored_by_any([results for _, results in played])
    if len(kept) < planned:
        played = [(about, results.only(kept)) for about, results in played]
        baselines = {name: results.only(kept) for name, results in baselines.items()}
    rows: list[Row] = [{**about, **scores_of(results, ranges)} for about, results in played]
    headline = metric_key(rows[0]["metrics"], spec.headline)
    for row, (_, results) in zip(rows, played, strict=True):
        row["differences"] = {
            name: difference([results], [other], spec.headline, limits_of(headline, ranges))
            for name, other in baselines.items()
        }
    everyone = [*(results for _, results in played), *baselines.values()]
    return {
        "version": FORMAT,
        "env": spec.id,
        "env_config": {},
        "episodes_id": rows[0]["episodes_id"],
        "episodes": len(kept),
        "unscored_episodes": (planned - len(kept)) * len(played)
        + sum(len(results.unscored) for results in everyone),
        "failures": dict(failures.most_common()),
        "headline": headline,
        "shown": spec.shown,
        "labels": [dataclasses.asdict(metric) for metric in spec.metrics],
        "ranges": ranges,
        "bound": spec.bound,
        "optimum": None,
        "trials": rows,
        "over_seeds": over_seeds(rows, ranges),
        "baselines": {name: scores_of(results, ranges) for name, results in baselines.items()},
    }


def scored_by_any(played: Sequence[EpisodeResults]) -> Array:
    lost = set.intersection(*(set(results.unscored) for results in played))
    return np.delete(np.arange(len(played[0])), sorted(lost))


def ranked(evaluation: Evaluation) -> Evaluation:
    """Names a search's best variant, and leads with its scores. Without a winner, it leads with the first of equals."""
    if not (variants := by_validation(evaluation.get("variants", []))):
        return evaluation
    leader, best = variants[0], validation_of(variants[0])
    is_clear = best > (validation_of(variants[1]) if len(variants) > 1 else -math.inf)

    def rows_of(number: int) -> list[Row]:
        return [row for row in evaluation["trials"] if row["trial"].startswith(f"variant-{number}-")]

    leading, headline = rows_of(leader["variant"]), evaluation["headline"]
    return {
        **evaluation,
        "best_variant": leader["variant"] if is_clear else None,
        "over_seeds": over_seeds(leading, evaluation["ranges"]),
        "variants": [
            {**variant, "minus_best": seed_difference(rows_of(variant["variant"]), leading, headline)}
            for variant in evaluation["variants"]
        ],
    }
