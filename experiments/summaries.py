"""Figures and intervals from played episodes."""

from typing import Any

import numpy as np

from rllib_envs.compiled import Array
from rllib_envs.experiments.intervals import mean_interval, rate_interval
from rllib_envs.outcomes import Tally

Played = dict[str, Array]  # a column per outcome, and each episode's `cluster`


def figures_of(played: Played) -> dict[str, Any]:
    columns = {name: values for name, values in played.items() if name != "cluster"}
    tally = Tally()
    tally.add(columns, len(played["cluster"]))
    intervals = {}
    for name, values in columns.items():
        if values.dtype == np.bool_:
            intervals[f"{name}_rate"] = rate_interval(values, played["cluster"])
        elif values.dtype.kind == "f":
            intervals[f"{name}_mean"] = mean_interval(values, played["cluster"])
    return {"metrics": tally.figures(), "intervals": intervals}


def differences(played: Played, baselines: dict[str, Played], headline: str) -> dict[str, Any]:
    gaps = {name: played[headline] - other[headline] for name, other in baselines.items()}
    return {
        n: {"mean": float(gap.mean()), "interval": mean_interval(gap, played["cluster"])}
        for n, gap in gaps.items()
    }


def over_seeds(rows: list[dict[str, Any]]) -> dict[str, Any]:
    by_figure = {name: np.array([row["metrics"][name] for row in rows]) for name in rows[0]["intervals"]}
    return {
        "seeds": len(rows),
        "metrics": {name: float(values.mean()) for name, values in by_figure.items()},
        "intervals": {name: mean_interval(values) for name, values in by_figure.items()},
    }
