"""Evaluating runs."""

import functools
import json
import logging
from pathlib import Path
from typing import Any

from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.evaluation.comparison import compared, contenders, summary_of
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.labels import labels_of, metrics_by_policy
from rllib_envs.experiments.evaluation.of_policies import evaluate_policy
from rllib_envs.experiments.evaluation.policies import Named, resolve
from rllib_envs.experiments.evaluation.summaries import (
    Row,
    metric_key,
    metrics_of,
    over_seeds,
    seed_difference,
)
from rllib_envs.experiments.evaluation.text_log import Account
from rllib_envs.experiments.runs.fingerprints import warn_if_test_split_is_known
from rllib_envs.experiments.runs.store import (
    FORMAT,
    Run,
    best_checkpoint,
    holds_checkpoints,
    is_run,
    open_run,
    store,
    trials_in,
)
from rllib_envs.experiments.runs.trials import Trial, best_score
from rllib_envs.experiments.spec.experiment import (
    EVALUATED,
    Experiment,
    Overrides,
    Source,
    refuse_other_overrides,
)
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.storage import as_given, local
from rllib_envs.utils.terminal import printable


def evaluate(
    run: Source,
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    against: Named | None = None,
) -> dict[str, Any]:
    """Play each trial's best checkpoint, greedy, on the same fresh episodes as the baselines. This starts no Ray.

    Tasks with splits use `test`. After a search, the metrics over seeds are those of the variant that did
    best on validation, or with PBT of each population's best member. The result is what `rllib-envs eval --json` prints.

    Args:
        run: A run's folder. Or a checkpoint or any Tune folder, which is played in the env that it trained in.
        episodes: How many to play. By default, the experiment's or the env's own number.
        overrides: Changes to the env, by dotted key, such as `{"env_config.split": "validation"}`.
        against: Another run, or any policy. The result's `against` then has the paired difference from it.
    """
    if not is_run(run) and holds_checkpoints(path := local(run)):
        from rllib_envs.experiments.evaluation.trained import Checkpoint  # which needs Ray and torch

        own_env = Checkpoint(path).env_experiment()
        return evaluate_policy(own_env, path, episodes=episodes, overrides=overrides, against=against)
    opened, overrides = open_run(run), overrides or {}
    refuse_other_overrides(
        overrides, tuple(key for key in EVALUATED if key != "prompt"), "a run's evaluation"
    )
    if opened.experiment.is_offline and not opened.experiment.overridden(overrides).live_env:
        if episodes is not None:
            raise InputError("episodes has no effect without a live_env: every held-out episode is used")
        if against is not None:
            raise InputError("another policy can only be compared in a live_env, and this run has none")
    data = {"env_config", *opened.experiment.spec.load("arguments").path_fields()}
    if not {key.lower().removeprefix("env_config.") for key in overrides} & data:
        warn_if_test_split_is_known(opened)
    for damaged in (path for trial in opened.trials() for path in trial.damaged_checkpoints()):
        logging.getLogger("rllib_envs").warning(
            "rllib-envs: %s is not whole, so it is passed over.", printable(as_given(damaged))
        )
    judge, variants = _Judge(episodes, overrides, against), []
    if opened.is_population and (members := opened.best_members()):
        return judge.summary(opened.experiment, members) | {"population": opened.experiment.search.variants}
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
    trial = max(
        run.trials() if run.is_population else run.trials_of(number), key=lambda trial: best_score([trial])
    )
    live = run.experiment.overridden(run.variants()[number]).live()
    if not live.spec.offline:
        evaluator = Evaluator(live)
        policy = resolve(best_checkpoint(trial.path), evaluator)
        details = evaluator.details(policy, metrics_by_policy(summary))
        store(run.path, "episodes", {"trial": trial.path.name} | details)
    return summary


def reference(experiment: Experiment) -> dict[str, Any]:
    """The baselines and the bound on the validation split, which is what learning curves are measured on."""
    split = {"env_config.split": "validation"} if "split" in experiment.spec.final_arguments else {}
    evaluator = Evaluator(experiment, experiment.evaluation.episodes, split)
    played = evaluator.play_baselines()
    return {
        "episodes": evaluator.episodes,
        "bound": next(map(evaluator.bound, played.values()), evaluator.spec.bound),
        "optimum": evaluator.optimum(),
        "baselines": {name: metrics_of(each, evaluator.ranges)["metrics"] for name, each in played.items()},
    }


class _Judge:
    """Evaluates one variant after another, and plays the baselines once for each env."""

    def __init__(self, episodes: int | None, overrides: Overrides, against: Named | None) -> None:
        self._episodes, self._overrides, self._against = episodes, overrides, against
        self._baselines: dict[str, dict[str, EpisodeResults]] = {}

    def summary(self, experiment: Experiment, trials: list[Trial]) -> dict[str, Any]:
        rows: list[Row] = [
            {"seed": trial.seed, "trial": trial.path.name, "finished": trial.is_finished()}
            | {"checkpoint": str(best_checkpoint(trial.path))}
            for trial in trials
        ]
        if experiment.is_offline:
            summary = self._of_offline(experiment.overridden(self._overrides), rows)
        else:
            summary = self._beside_baselines(Evaluator(experiment, self._episodes, self._overrides), rows)
        for row in summary["trials"]:
            row["checkpoint"] = str(as_given(Path(row["checkpoint"])))
        return summary | {"algorithm": experiment.algorithm}

    def _beside_baselines(self, evaluator: Evaluator, rows: list[Row]) -> dict[str, Any]:
        rivals = [] if self._against is None else contenders(self._against, None, evaluator)
        played = [_play(evaluator, row) for row in rows]
        experiment = evaluator.experiment
        key = json.dumps(
            [experiment.env_config, experiment.opponent, experiment.training.get("role")], default=str
        )
        if key not in self._baselines:
            self._baselines[key] = evaluator.play_baselines()
        baselines = self._baselines[key] | _untrained(evaluator, rows[0])
        summary = summary_of(evaluator, list(zip(rows, played, strict=True)), baselines)
        if self._against is not None:
            summary["against"] = compared(evaluator, played, list(map(evaluator.play, rivals)), self._against)
        return summary

    def _of_offline(self, experiment: Experiment, rows: list[Row]) -> dict[str, Any]:
        """On the dataset's held-out episodes, and in the live env if there is one."""
        from rllib_envs.experiments.algorithms import offline

        summary: dict[str, Any] = {"version": FORMAT, "env": experiment.env, "env_config": {}, "episodes": 0}
        summary |= {"shown": [], "labels": [], "bound": None, "baselines": {}, "trials": rows}
        if experiment.live_env:
            summary = self._beside_baselines(Evaluator(experiment.live(), self._episodes), rows)
        split = self._overrides.get("env_config.split", "test")
        ranges = experiment.spec.ranges(experiment.env_config)
        summary["ranges"] = {**ranges, **summary.get("ranges", {})}
        on_held_out = functools.partial(offline.on_held_out, experiment, split=split)
        for row in summary["trials"]:
            held_out = metrics_of(on_held_out(Path(row["checkpoint"])), ranges)
            row |= {part: metrics | row.get(part, {}) for part, metrics in held_out.items()}
            row["held_out_episodes"] = held_out["metrics"]["episodes"]
        # The last is the dataset's own return, which no policy changes.
        own = [metric for metric in experiment.spec.metrics[:-1] if f"{metric.name}_mean" in row["metrics"]]
        summary["shown"] += [metric.name for metric in own]
        summary["labels"] += labels_of(own)
        headline = metric_key(row["metrics"], summary["shown"][0])
        return summary | {
            "headline": headline,
            "over_seeds": over_seeds(summary["trials"], summary["ranges"]),
        }


def _play(evaluator: Evaluator, row: Row) -> EpisodeResults:
    """A language model's row also gets its count of invalid replies and tokens."""
    policy = resolve(Path(row["checkpoint"]), evaluator)
    if not evaluator.is_text:
        return evaluator.play(policy)
    account = Account(evaluator.spec.invalid)
    played = evaluator.play(policy, on_end=lambda episode: account.note(episode, evaluator.spec))
    if not account.outcomes:
        raise EvaluationFailed(f"no episode could be scored: {', '.join(account.failures)}")
    row["usage"] = account.usage()
    return played


def _untrained(evaluator: Evaluator, row: Row) -> dict[str, EpisodeResults]:
    """Where a language model started from. If it had a grammar, that alone earns this much."""
    experiment = evaluator.experiment
    if not experiment.algorithm_row.is_text:
        return {}
    from rllib_envs.experiments.evaluation.trained import (
        Checkpoint,
        language_policy,
    )  # which need Ray and torch

    checkpoint = Checkpoint(row["checkpoint"])
    name = "untrained_constrained" if experiment.training.get("constrain") else "untrained"
    return {name: evaluator.play(language_policy(checkpoint, checkpoint.names[0], is_untrained=True))}
