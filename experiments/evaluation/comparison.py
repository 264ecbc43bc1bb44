"""Policies side by side: the summary that is printed and stored, and the checks that a CI job makes of it."""

import math
import os
from collections.abc import Mapping
from typing import Any, Literal

from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.policy import Policy
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.labels import labels_of, metrics_in
from rllib_envs.experiments.evaluation.policies import Named, find_baseline, label_of, seated
from rllib_envs.experiments.evaluation.summaries import (
    difference,
    difference_of_seeds,
    limits_of,
    metric_key,
    metrics_of,
    over_seeds,
)
from rllib_envs.experiments.runs.store import FORMAT, best_checkpoint, is_run, open_run
from rllib_envs.experiments.runs.trials import best_score
from rllib_envs.utils.errors import InputError


def summary_of(
    evaluator: Evaluator,
    trials: list[tuple[dict[str, Any], EpisodeResults]],
    baselines: dict[str, EpisodeResults],
) -> dict[str, Any]:
    spec, ranges = evaluator.spec, evaluator.ranges
    rows = [about | metrics_of(played, ranges) for about, played in trials]
    headline = metric_key(rows[0]["metrics"], spec.headline)
    for row, (_, played) in zip(rows, trials, strict=True):
        row["differences"] = {
            name: difference(played, other, spec.headline, limits_of(headline, ranges))
            for name, other in baselines.items()
        }
    everyone = [*(played for _, played in trials), *baselines.values()]
    return {
        "version": FORMAT,
        "env": spec.id,
        "env_config": evaluator.experiment.env_config,
        "episodes": len(everyone[0]),
        "unscored_episodes": sum(len(played.unscored) for played in everyone),
        "headline": headline,
        "shown": spec.shown,
        "labels": labels_of(spec.metrics),
        "ranges": ranges,
        "bound": evaluator.bound(everyone[0]),
        "optimum": evaluator.optimum(),
        "trials": rows,
        "over_seeds": over_seeds(rows, ranges),
        "baselines": {name: metrics_of(played, ranges) for name, played in baselines.items()},
    }


def contenders(
    name: Named, opponent: Named | None, evaluator: Evaluator, settings: ModelSettings | None = None
) -> list[Policy]:
    """A run stands for each seed of its best variant, and anything else for one policy."""
    names = [name]
    if isinstance(name, str | os.PathLike) and is_run(name) and not find_baseline(name, evaluator.baselines):
        run = open_run(name)
        trials = max(map(run.trials_of, range(len(run.variants()))), key=best_score, default=[])
        trials = run.best_members() if run.is_population else trials
        names = [best_checkpoint(trial.path) for trial in trials if trial.checkpoints()] or names
    return [seated(each, opponent, evaluator, settings) for each in names]


def compared(
    evaluator: Evaluator, ours: list[EpisodeResults], theirs: list[EpisodeResults], name: Named
) -> dict[str, Any]:
    """Our mean headline minus theirs, paired by episode. Each side has a `EpisodeResults` for each of its seeds."""
    headline = evaluator.spec.headline
    key = metric_key(metrics_of(ours[0])["metrics"], headline)
    gap = difference_of_seeds(ours, theirs, headline, limits_of(key, evaluator.ranges))
    return {"policy": label_of(name), "seeds": len(theirs), **gap}


def shortfall(summary: Mapping[str, Any], at_least: float) -> str | None:
    """Why the headline's mean over seeds is not at least this, if it is not."""
    metric = metrics_in(summary)[0]
    if metric.lower_is_better or not math.isfinite(at_least):
        raise InputError(
            f"a least score must be a number, for a headline in which higher is better ({metric.label})"
        )
    score = summary["over_seeds"]["metrics"][summary["headline"]]
    if score is None or not score >= at_least:
        return f"{metric.label} is {math.nan if score is None else score:.6g}, which is below {at_least:g}"
    return None


def verdict(gap: Mapping[str, Any]) -> Literal["better", "worse", "undecided"]:
    """By the paired interval. Where every episode differs by the same amount there is none, and the mean decides."""
    low, high = (math.nan if end is None else end for end in gap["interval"])
    if math.isnan(low):
        low = high = gap["mean"] if gap["count"] > 1 else 0.0
    return "better" if low > 0 else "worse" if high < 0 else "undecided"
