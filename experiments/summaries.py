"""Figures and intervals from played episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rllib_envs.compiled import Array
from rllib_envs.experiments.intervals import mean_interval, rate_interval
from rllib_envs.outcomes import Tally, as_columns

Played = dict[str, Array]  # a column per outcome, and each episode's `cluster`
Row = dict[str, Any]  # one policy's `metrics` and `intervals`


def as_played(outcomes: Sequence[Mapping[str, Any]], clusters: Sequence[object] | None = None) -> Played:
    names = np.array([str(cluster) for cluster in clusters or range(len(outcomes))])
    return as_columns(outcomes) | {"cluster": np.unique(names, return_inverse=True)[1]}


def figure_name(metrics: Mapping[str, Any], outcome: str) -> str:
    return f"{outcome}_rate" if f"{outcome}_rate" in metrics else f"{outcome}_mean"


def figures_of(played: Played) -> Row:
    columns = {name: values for name, values in played.items() if name != "cluster"}
    tally = Tally()
    tally.add(columns, len(played["cluster"]))
    metrics, intervals = tally.figures(), {}
    for outcome, column in columns.items():
        if (name := figure_name(metrics, outcome)) in metrics:  # else it is a label
            values = column.astype(np.float64)
            given = ~np.isnan(values)
            interval = rate_interval if name.endswith("_rate") else mean_interval
            intervals[name] = interval(values[given], played["cluster"][given])
    return {"metrics": metrics, "intervals": intervals}


def estimate(values: Array, clusters: Array | None = None) -> dict[str, Any]:
    given = values[~np.isnan(values)]
    mean = float(given.mean()) if len(given) else np.nan
    return {"mean": mean, "interval": mean_interval(values, clusters), "count": len(given)}


def differences(played: Played, baselines: dict[str, Played], headline: str) -> dict[str, Any]:
    own = played[headline].astype(np.float64)
    return {
        name: estimate(own - other.get(headline, np.array(np.nan)).astype(np.float64), played["cluster"])
        for name, other in baselines.items()
    }


def over_seeds(rows: list[Row]) -> Row:
    """Each trial counts once, so these intervals hold the luck of training and not that of the episodes."""
    by_figure = {
        name: np.array([row["metrics"].get(name) for row in rows], np.float64)
        for name in rows[0]["intervals"]
    }
    return {
        "seeds": len(rows),
        "metrics": {name: float(values.mean()) for name, values in by_figure.items()},
        "intervals": {name: mean_interval(values) for name, values in by_figure.items()},
        "differences": {
            name: estimate(np.array([row["differences"][name]["mean"] for row in rows], np.float64))
            for name in rows[0].get("differences", ())
        },
    }


def seed_difference(rows: list[Row], others: list[Row], figure: str) -> dict[str, Any]:
    """Paired over the seeds that both have."""
    ours, theirs = ({row["seed"]: row["metrics"][figure] for row in side} for side in (rows, others))
    pairs = np.array([(ours[seed], theirs[seed]) for seed in ours if seed in theirs], np.float64).reshape(
        -1, 2
    )
    return estimate(pairs[:, 0] - pairs[:, 1])
