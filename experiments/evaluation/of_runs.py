"""Evaluating runs and baselines."""

import functools
import json
import logging
from pathlib import Path
from typing import Any

from rllib_envs.experiments.evaluation.evaluator import EnvEvaluator, Evaluator, GameEvaluator, evaluator_for
from rllib_envs.experiments.evaluation.summaries import (
    Played,
    Row,
    difference,
    limits_of,
    metric_key,
    metrics_of,
    over_seeds,
    seed_difference,
)
from rllib_envs.experiments.runs.fingerprints import warn_if_test_split_is_known
from rllib_envs.experiments.runs.store import FORMAT, Run, best_checkpoint, open_run, store, trials_in
from rllib_envs.experiments.runs.trials import Trial, best_score
from rllib_envs.experiments.spec.experiment import (
    DATA_ARGUMENTS,
    EVALUATED,
    Experiment,
    Overrides,
    Source,
    refuse_other_overrides,
)
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import printable


def evaluate(
    run: Source, *, episodes: int | None = None, overrides: Overrides | None = None
) -> dict[str, Any]:
    """Each trial's best checkpoint, greedy, beside the baselines. Tasks with splits use `test`.

    After a search, the metrics over seeds are those of the variant that did best on validation.
    """
    opened, overrides = open_run(run), overrides or {}
    refuse_other_overrides(overrides, EVALUATED, "an evaluation")
    if (
        episodes is not None
        and opened.experiment.is_offline
        and not opened.experiment.overridden(overrides).live_env
    ):
        raise InputError("episodes has no effect without a live_env: every held-out episode is used")
    if not {key.lower().removeprefix("env_config.") for key in overrides} & {"env_config", *DATA_ARGUMENTS}:
        warn_if_test_split_is_known(opened)
    for damaged in (path for trial in opened.trials() for path in trial.damaged_checkpoints()):
        logging.getLogger("rllib_envs").warning(
            "rllib-envs: %s is not whole, so it is passed over.", printable(damaged)
        )
    judge, variants = _Judge(episodes, overrides), []
    for number, settings in enumerate(opened.variants()):
        if trials := [trial for trial in opened.trials_of(number) if trial.checkpoints()]:
            about: Row = {"variant": number, "settings": settings, "validation_score": best_score(trials)}
            about |= {
                "stopped_at": opened.stopped_at(number),
                "unfinished": sum(not t.is_finished() for t in trials),
            }
            variants.append((about, judge.summary(opened.experiment.overridden(settings), trials)))
    if not variants:
        raise InputError(f"{opened.path} has no checkpoint")
    about, best = max(variants, key=lambda variant: variant[0]["validation_score"])
    begun = trials_in(opened.path)
    best |= {"trials_left_out": [trial.path.name for trial in begun if not trial.checkpoints()]}
    if not opened.experiment.search.space:
        return best
    return best | {
        "best_variant": about["variant"],
        "trials": [row | {"settings": a["settings"]} for a, summary in variants for row in summary["trials"]],
        "variants": [
            about
            | summary["over_seeds"]
            | {"minus_best": seed_difference(summary["trials"], best["trials"], best["headline"])}
            for about, summary in variants
        ],
    }


def conclude(run: Run) -> dict[str, Any]:
    """Stores the run's evaluation, and what the report shows of its best trial."""
    summary = evaluate(run.path)
    store(run.path, "evaluation", summary)
    number = summary.get("best_variant", 0)
    trial = max(run.trials_of(number), key=lambda trial: best_score([trial]))
    live = run.experiment.overridden(run.variants()[number]).live()
    if live.entry.baselines:
        store(
            run.path,
            "episodes",
            {"trial": trial.path.name} | evaluator_for(live).details(best_checkpoint(trial.path)),
        )
    return summary


def reference(experiment: Experiment) -> dict[str, Any]:
    """The baselines and the bound on the validation split, which is what learning curves are measured on."""
    split = {"env_config.split": "validation"} if "split" in experiment.entry.final_arguments else {}
    evaluator = evaluator_for(experiment, experiment.evaluation.episodes, split)
    played = {name: evaluator.play_baseline(name) for name in evaluator.baselines}
    return {
        "episodes": evaluator.episodes,
        "bound": _bound(evaluator, next(iter(played.values()))),
        "baselines": {name: metrics_of(each, evaluator.ranges)["metrics"] for name, each in played.items()},
    }


def summary_of(
    evaluator: Evaluator, trials: list[tuple[dict[str, Any], Played]], baselines: dict[str, Played]
) -> dict[str, Any]:
    entry, ranges = evaluator.entry, evaluator.ranges
    rows = [about | metrics_of(played, ranges) for about, played in trials]
    headline = metric_key(rows[0]["metrics"], entry.headline)
    for row, (_, played) in zip(rows, trials, strict=True):
        row["differences"] = {
            name: difference(played, other, entry.headline, limits_of(headline, ranges))
            for name, other in baselines.items()
        }
    everyone = [*(played for _, played in trials), *baselines.values()]
    return {
        "version": FORMAT,
        "env": entry.id,
        "env_config": evaluator.experiment.env_config,
        "episodes": len(everyone[0]),
        "unscored_episodes": sum(len(played.unscored) for played in everyone),
        "headline": headline,
        "shown": list(entry.shown),
        "ranges": ranges,
        "bound": _bound(evaluator, everyone[0]),
        "trials": rows,
        "over_seeds": over_seeds(rows, ranges),
        "baselines": {name: metrics_of(played, ranges) for name, played in baselines.items()},
    }


def _bound(evaluator: Evaluator, played: Played) -> float | None:
    if evaluator.entry.ceiling or evaluator.experiment.is_foreign or "regret" not in played.columns:
        return evaluator.entry.ceiling
    return float((played.numbers(evaluator.entry.headline) + played.numbers("regret")).mean())


class _Judge:
    """Evaluates one variant after another, and plays the baselines once for each env."""

    def __init__(self, episodes: int | None, overrides: Overrides) -> None:
        self._episodes, self._overrides = episodes, overrides
        self._baselines: dict[str, dict[str, Played]] = {}

    def summary(self, experiment: Experiment, trials: list[Trial]) -> dict[str, Any]:
        rows: list[Row] = [
            {"seed": trial.seed, "trial": trial.path.name, "finished": trial.is_finished()}
            | {"checkpoint": str(best_checkpoint(trial.path))}
            for trial in trials
        ]
        if experiment.is_offline:
            summary = self._of_offline(experiment.overridden(self._overrides), rows)
        else:
            summary = self._beside_baselines(evaluator_for(experiment, self._episodes, self._overrides), rows)
        return summary | {"algorithm": experiment.algorithm}

    def _beside_baselines(self, evaluator: GameEvaluator | EnvEvaluator, rows: list[Row]) -> dict[str, Any]:
        played = [(row, evaluator.play_checkpoint(Path(row["checkpoint"]))) for row in rows]
        key = json.dumps(evaluator.experiment.env_config, default=str)
        if key not in self._baselines:
            self._baselines[key] = {name: evaluator.play_baseline(name) for name in evaluator.baselines}
        return summary_of(evaluator, played, self._baselines[key])

    def _of_offline(self, experiment: Experiment, rows: list[Row]) -> dict[str, Any]:
        """On the dataset's held-out episodes, and in the live env if there is one."""
        from rllib_envs.experiments.algorithms import offline

        summary: dict[str, Any] = {"version": FORMAT, "env": experiment.env, "env_config": {}, "episodes": 0}
        summary |= {"shown": [], "bound": None, "baselines": {}, "trials": rows}
        if experiment.live_env:
            summary = self._beside_baselines(evaluator_for(experiment.live(), self._episodes), rows)
        split = self._overrides.get("env_config.split", "test")
        ranges = experiment.entry.ranges(experiment.env_config)
        summary["ranges"] = {**ranges, **summary.get("ranges", {})}
        on_held_out = functools.partial(offline.on_held_out, experiment, split=split)
        for row in summary["trials"]:
            held_out = metrics_of(on_held_out(Path(row["checkpoint"])), ranges)
            row |= {part: metrics | row.get(part, {}) for part, metrics in held_out.items()}
            row["held_out_episodes"] = held_out["metrics"]["episodes"]
        summary["shown"] += [
            name for name in ("action_agreement", "action_error") if f"{name}_mean" in row["metrics"]
        ]
        headline = metric_key(row["metrics"], summary["shown"][0])
        return summary | {
            "headline": headline,
            "over_seeds": over_seeds(summary["trials"], summary["ranges"]),
        }
