"""Evaluating a run, or any other policy."""

import contextlib
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from rllib_envs.core.task import AGAINST_RANDOM, return_of
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.evaluation.breakdown import breakdown_of
from rllib_envs.experiments.evaluation.evaluator import Evaluator, PlayedBaselines, rivals_of, with_held_out
from rllib_envs.experiments.evaluation.policies import Named, Seating, Trained, find, settings_for
from rllib_envs.experiments.evaluation.protocols import following, sampled_as_in
from rllib_envs.experiments.evaluation.result import (
    About,
    Evaluation,
    Variant,
    by_validation,
    metrics_by_policy,
    validation_of,
)
from rllib_envs.experiments.evaluation.statistics import ranked, scores_of
from rllib_envs.experiments.fingerprints import warn_of_changes
from rllib_envs.experiments.loading import env_experiment
from rllib_envs.experiments.plan import MAX_EPISODES, Plan
from rllib_envs.experiments.runs import upgrade
from rllib_envs.experiments.runs.store import (
    Run,
    best_checkpoint,
    holds_checkpoints,
    is_run,
    open_run,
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
from rllib_envs.utils.storage import as_given, is_uri, local
from rllib_envs.utils.terminal import warn
from rllib_envs.utils.trust import trusting

_OF_A_RUN = ModelSettings(
    batch=256
)  # its model is on this machine, and writes faster with many replies at once


def evaluate(
    run: Source,
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    against: Named | None = None,
    protocol: str | None = None,
    trust: bool = False,
) -> Evaluation:
    """Play each trial's best checkpoint, greedy, on the same fresh episodes as the baselines. This starts no Ray.

    Tasks with splits use `test`. After a search, the metrics over seeds are those of the variant that did
    best on validation, or with PBT of each population's best member. The result is what `rllib-envs eval --json` prints.

    Args:
        run: A run's folder. Or a checkpoint or any Tune folder, which is played in the env that it trained in.
        episodes: How many to play. By default, the experiment's or the env's own number.
        overrides: Changes to the env, by dotted key, such as `{"env_config.split": "validation"}`.
        against: Another run, or any policy. The result's `against` then has the paired difference from it.
        protocol: One of the env's protocols, which then decides the episodes and the settings.
        trust: Run any code that it names, even though someone else made it.
    """
    with trusting(trust):
        if not is_run(run) and holds_checkpoints(path := local(run)):
            return baseline(
                trained_in(path),
                path,
                episodes=episodes,
                overrides=overrides,
                against=against,
                protocol=protocol,
            )
        refuse_other_overrides(
            overrides, tuple(key for key in EVALUATED if key != "prompt"), "a run's evaluation"
        )
        opened = open_run(run)
        warn_of_changes(opened, overrides)
        for damaged in (path for trial in opened.trials() for path in trial.damaged_checkpoints()):
            warn(f"{as_given(damaged)} is not whole, so it is passed over.")
        return RunEvaluator(opened, episodes, overrides, against, protocol).evaluate()


def baseline(
    experiment: Source | Experiment,
    policy: Named,
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    transcripts: Source | None = None,
    opponent: Named | None = None,
    against: Named | None = None,
    protocol: str | None = None,
    quiet: bool = True,
    trust: bool = False,
    **model_settings: Any,
) -> Evaluation:
    """Evaluate any one policy on the episodes that `evaluate` uses, beside the baselines. This starts no Ray.

    Args:
        experiment: A preset, an env id, a TOML file or a run, which gives the env.
        policy: A baseline's name; a run, a checkpoint or a Tune folder; `module:function`, or the function
            or `Policy` itself; and on a text env `hf:MODEL` or `openai:MODEL@URL`.
        episodes: How many to play. By default, the env's own number.
        overrides: Changes to the env, by dotted key.
        transcripts: For a text env, a JSON lines file to keep the episodes in. A repeated call goes on from it.
        opponent: With several agents, the policy for all but the first. By default `policy` plays them too.
        against: Another policy. The result's `against` then has the paired difference from it.
        protocol: One of the env's protocols, which then decides the episodes and the settings.
        quiet: Show no progress.
        trust: Run any code that a run or a checkpoint names, even though someone else made it.
        **model_settings: For a language model, the options of `eval`, such as `max_tokens` and `temperature`.
    """
    if is_uri(transcripts):
        raise InputError(
            "transcripts are added to line by line, so they need a file on this machine, not a URI"
        )
    with trusting(trust):
        envs = final_plan(experiment, episodes, overrides, opponent is not None, protocol).acting()
        contender, rivals = find(policy, envs), rivals_of(against, envs)
        other = None if opponent is None else contender if opponent == policy else find(opponent, envs)
        players = [contender, *filter(None, [other])]
        settings = settings_for(
            [*players, *rivals], ModelSettings.parse(model_settings, "eval"), envs, overrides
        )
        log = None if transcripts is None else Path(transcripts).expanduser()
        evaluator = Evaluator(Seating(envs, other, sampled_as_in(protocol, envs, settings)), log, quiet)
        # A language model is too costly an opponent for baselines that nobody asked for.
        baselines = {} if other and other.model else evaluator.baselines(but=contender)
        about: About = {"seed": None, "policy": " against ".join(each.label for each in players)}
        return evaluator.evaluate([(about, contender)], baselines, rivals)


def trained_in(source: Source) -> Experiment:
    from rllib_envs.experiments.algorithms.checkpoint import Checkpoint  # which needs Ray and torch

    return Checkpoint(source).env_experiment()


def final_plan(
    source: Source | Experiment,
    episodes: int | None,
    overrides: Overrides | None,
    has_opponent: bool = False,
    protocol: str | None = None,
) -> Plan:
    """The plan for playing any policy in the env that a preset, a file, an id or a run stands for."""
    refuse_other_overrides(overrides, EVALUATED, "an evaluation")
    experiment = source if isinstance(source, Experiment) else env_experiment(source, overrides)
    plan = Plan(experiment).final(episodes, following(protocol, experiment, overrides))
    is_of_all = plan.experiment.headline in (None, AGAINST_RANDOM)
    if has_opponent and is_of_all and (agents := plan.acting().experiment.agents):
        return Plan(plan.experiment.overridden({"headline": return_of(agents[0])}))
    return plan


class RunEvaluator:
    """Evaluates one variant after another."""

    def __init__(
        self,
        run: Run,
        episodes: int | None = None,
        overrides: Overrides | None = None,
        against: Named | None = None,
        protocol: str | None = None,
    ) -> None:
        self._run, self._episodes, self._overrides, self._against = run, episodes, overrides, against
        self._protocol = protocol
        self._played_baselines: PlayedBaselines = {}

    def evaluate(self) -> Evaluation:
        run = self._run
        if not (best := run.best_trials()):
            raise InputError(f"{run.path} has no checkpoint")
        if run.is_population:
            return {**self._of_trials(run.experiment, best), "population": run.experiment.search.variants}
        evaluation = (
            self._of_search() if run.experiment.search.space else self._of_trials(run.experiment, best)
        )
        left_out = [trial.path.name for trial in trials_in(run.path) if not trial.checkpoints()]
        return {**evaluation, "trials_left_out": left_out}

    def _of_search(self) -> Evaluation:
        run, variants, evaluations = self._run, list[Variant](), dict[int, Evaluation]()
        for number, settings in enumerate(run.variants()):
            if trials := self._trials_of(number):
                evaluations[number] = self._of_trials(run.experiment.overridden(settings), trials)
                for row in evaluations[number]["trials"]:
                    row["settings"] = settings
                variants.append(
                    {
                        "variant": number,
                        "settings": settings,
                        "validation_score": best_score(trials),
                        "stopped_at": run.stopped_at(number),
                        "unfinished": sum(not trial.is_finished() for trial in trials),
                        "minus_best": None,
                        **evaluations[number]["over_seeds"],
                    }
                )
        if len(variants) > 1 and len(set(map(validation_of, variants))) == 1:
            for variant in variants:
                variant["validation_score"] = self._validate(variant["variant"])
        rows = [row for evaluation in evaluations.values() for row in evaluation["trials"]]
        return ranked(
            {**evaluations[by_validation(variants)[0]["variant"]], "trials": rows, "variants": variants}
        )

    def _trials_of(self, variant: int) -> list[Trial]:
        return [trial for trial in self._run.trials_of(variant) if trial.checkpoints()]

    def _validate(self, variant: int) -> float:
        """Measures what training did not tell apart, on other episodes than the final ones."""
        trials = self._trials_of(variant)
        if not (envs := _validation_plan(self._run.experiment_of(trials[0])).live):
            return best_score(trials)
        evaluator, headline = Evaluator(Seating(envs, settings=_OF_A_RUN)), envs.spec.metrics[0]
        numbers = range(MAX_EPISODES, MAX_EPISODES + envs.episodes)
        policies = (evaluator.seating.seated(Trained(trial.path, envs)) for trial in trials)
        means = [np.nanmean(evaluator.score(policy, numbers).numbers(headline.name)) for policy in policies]
        return headline.sign * statistics.fmean(means)

    def _of_trials(self, experiment: Experiment, trials: Sequence[Trial]) -> Evaluation:
        plan, checkpoints = (
            Plan(experiment).final(self._episodes, following(self._protocol, experiment, self._overrides)),
            list[tuple[About, Path]](),
        )
        for trial in trials:
            path = best_checkpoint(trial.path)
            about: About = {"seed": trial.seed, "trial": trial.path.name, "finished": trial.is_finished()}
            checkpoints.append(({**about, "checkpoint": str(as_given(path))}, path))
        evaluation = None
        if envs := plan.live:
            settings = sampled_as_in(self._protocol, envs, _OF_A_RUN)
            evaluator = Evaluator(Seating(envs, settings=settings), played_baselines=self._played_baselines)
            entries = [(about, Trained(path, envs)) for about, path in checkpoints]
            baselines = evaluator.baselines() | entries[0][1].starting_points()
            evaluation = evaluator.evaluate(entries, baselines, rivals_of(self._against, envs))
            # With other arguments than its own, the marks of what was held out would be wrong.
            seeds = [] if self._overrides else [contender for _, contender in entries]
            if seeds and (breakdown := breakdown_of(envs, map(evaluator.seating.seated, seeds))):
                evaluation["breakdown"] = breakdown
        elif self._episodes is not None:
            raise InputError("episodes has no effect without a live_env: every held-out episode is used")
        elif self._against is not None:
            raise InputError("another policy can only be compared in a live_env, and this run has none")
        if plan.held_out:
            evaluation = with_held_out(evaluation, plan.held_out, checkpoints)
        assert evaluation
        return {**evaluation, "algorithm": experiment.algorithm}


def save_evaluation(run: Run) -> Evaluation:
    """Stores the run's evaluation, and what the report shows of its best trial."""
    evaluation = evaluate(run.path)
    run.write("evaluation", evaluation)
    leader = by_validation(evaluation["variants"])[0]["variant"] if "variants" in evaluation else 0
    trial = max(
        run.trials() if run.is_population else run.trials_of(leader), key=lambda trial: best_score([trial])
    )
    if envs := Plan(run.experiment.overridden(run.variants()[leader])).final().live:
        evaluator = Evaluator(Seating(envs))
        details = evaluator.details(
            evaluator.seating.player(Trained(trial.path, envs)), metrics_by_policy(evaluation)
        )
        run.write("episodes", {"trial": trial.path.name} | details)
    return evaluation


def stored_evaluation(run: Run) -> Evaluation | None:
    stored = run.read("evaluation")
    return ranked(cast(Evaluation, stored)) if stored else None


def upgrade_folder(source: Source) -> int:
    """Rewrites it in today's formats, with its variants ranked as `evaluate` ranks them. It returns the files changed."""
    run = open_run(source) if is_run(source) else None
    if not run and not holds_checkpoints(local(source)):
        raise InputError(f"{source} is not a run, a Tune folder or a checkpoint")
    with run.locked() if run else contextlib.nullcontext():
        count = upgrade.on_disk(local(source), run)
        if run and count and (evaluation := stored_evaluation(run)):
            run.write("evaluation", evaluation)
    return count


def reference(experiment: Experiment) -> dict[str, Any]:
    """The baselines and the bound on the validation split, which is what learning curves are measured on."""
    envs = _validation_plan(experiment).acting()
    evaluator = Evaluator(Seating(envs))
    played = {
        name: evaluator.score(evaluator.seating.with_opponent(each))
        for name, each in evaluator.baselines().items()
    }
    return {
        "episodes": envs.episodes,
        "bound": next(map(envs.bound, played.values()), envs.spec.bound),
        "optimum": envs.optimum(),
        "baselines": {name: scores_of(results, envs.ranges)["metrics"] for name, results in played.items()},
    }


def _validation_plan(experiment: Experiment) -> Plan:
    live = experiment.live()
    split = {"env_config.split": "validation"} if "split" in live.declared.final_arguments else {}
    return Plan(live).final(experiment.evaluation.episodes, split)
