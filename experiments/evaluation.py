"""Evaluating runs and baselines."""

import functools
import json
import logging
from pathlib import Path
from typing import Any

from rllib_envs.experiments.arena import Arena, ForeignArena, GameArena, arena_for
from rllib_envs.experiments.experiment import DATA_ARGUMENTS, Experiment, Overrides, Source
from rllib_envs.experiments.fingerprints import warn_if_test_split_is_known
from rllib_envs.experiments.runs import FORMAT, Run, best_checkpoint, open_run, store
from rllib_envs.experiments.summaries import (
    Played,
    Row,
    differences,
    figure_name,
    figures_of,
    over_seeds,
    seed_difference,
)
from rllib_envs.experiments.trials import Trial, best_score
from rllib_envs.terminal import printable
from rllib_envs.validation import InputError


def evaluate(
    run: Source, *, episodes: int | None = None, overrides: Overrides | None = None
) -> dict[str, Any]:
    """Each trial's best checkpoint, greedy, beside the baselines. Tasks with splits use `test`.

    After a search, the figures over seeds are those of the variant that did best on validation.
    """
    opened, overrides = open_run(run), overrides or {}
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
            variants.append((about, judge.summary(opened.experiment.overridden(settings), trials)))
    if not variants:
        raise InputError(f"{opened.path} has no checkpoint")
    about, best = max(variants, key=lambda variant: variant[0]["validation_score"])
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
            {"trial": trial.path.name} | arena_for(live).details(best_checkpoint(trial.path)),
        )
    return summary


def reference(experiment: Experiment) -> dict[str, Any]:
    """The baselines and the bound on the validation split, which is what learning curves are measured on."""
    split = {"env_config.split": "validation"} if "split" in experiment.entry.final_arguments else {}
    arena = arena_for(experiment, experiment.evaluation.episodes, split)
    played = {name: arena.play_baseline(name) for name in arena.baselines}
    return {
        "episodes": arena.episodes,
        "bound": _bound(arena, next(iter(played.values()))),
        "baselines": {name: figures_of(each)["metrics"] for name, each in played.items()},
    }


def summary_of(
    arena: Arena, trials: list[tuple[dict[str, Any], Played]], baselines: dict[str, Played]
) -> dict[str, Any]:
    entry = arena.entry
    rows = [
        about | figures_of(played) | {"differences": differences(played, baselines, entry.headline)}
        for about, played in trials
    ]
    return {
        "version": FORMAT,
        "env": entry.id,
        "env_config": arena.experiment.env_config,
        "episodes": len(trials[0][1]["cluster"]),
        "headline": figure_name(rows[0]["metrics"], entry.headline),
        "shown": list(entry.shown),
        "bound": _bound(arena, trials[0][1]),
        "trials": rows,
        "over_seeds": over_seeds(rows),
        "baselines": {name: figures_of(played) for name, played in baselines.items()},
    }


def _bound(arena: Arena, played: Played) -> float | None:
    if arena.entry.ceiling or arena.experiment.is_foreign or "regret" not in played:
        return arena.entry.ceiling
    return float((played[arena.entry.headline] + played["regret"]).mean())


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
        if experiment.clones:
            summary = self._of_clones(experiment.overridden(self._overrides), rows)
        else:
            summary = self._beside_baselines(arena_for(experiment, self._episodes, self._overrides), rows)
        return summary | {"algorithm": experiment.algorithm}

    def _beside_baselines(self, arena: GameArena | ForeignArena, rows: list[Row]) -> dict[str, Any]:
        played = [(row, arena.play_checkpoint(Path(row["checkpoint"]))) for row in rows]
        key = json.dumps(arena.experiment.env_config, default=str)
        if key not in self._baselines:
            self._baselines[key] = {name: arena.play_baseline(name) for name in arena.baselines}
        return summary_of(arena, played, self._baselines[key])

    def _of_clones(self, experiment: Experiment, rows: list[Row]) -> dict[str, Any]:
        """On the dataset's held-out episodes, and in the live env if there is one."""
        from rllib_envs.experiments import cloning

        summary: dict[str, Any] = {"version": FORMAT, "env": experiment.env, "env_config": {}, "episodes": 0}
        summary |= {"shown": [], "bound": None, "baselines": {}, "trials": rows}
        if experiment.live_env:
            summary = self._beside_baselines(arena_for(experiment.live(), self._episodes), rows)
        split = self._overrides.get("env_config.split", "test")
        on_held_out = functools.partial(cloning.on_held_out, experiment, split=split)
        for row in summary["trials"]:
            held_out = figures_of(on_held_out(Path(row["checkpoint"])))
            row |= {part: figures | row.get(part, {}) for part, figures in held_out.items()}
            row["held_out_episodes"] = held_out["metrics"]["episodes"]
        summary["shown"] += [
            name for name in ("action_agreement", "action_error") if f"{name}_mean" in row["metrics"]
        ]
        headline = figure_name(row["metrics"], summary["shown"][0])
        return summary | {"headline": headline, "over_seeds": over_seeds(summary["trials"])}
