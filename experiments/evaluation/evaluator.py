"""The one way from a plan and some policies to an `Evaluation`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rllib_envs.core.charts import ChartData
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.policy import Policy
from rllib_envs.core.task import EnvSpec, Metric
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.envs.factory import EnvFactory, Log, PlayOptions
from rllib_envs.experiments.evaluation.policies import (
    Contender,
    Named,
    Scripted,
    Seating,
    Trained,
    find,
    is_baseline,
)
from rllib_envs.experiments.evaluation.protocols import followed
from rllib_envs.experiments.evaluation.result import About, Against, Evaluation, Metrics, Row
from rllib_envs.experiments.evaluation.statistics import difference, limits_of, over_seeds, tabulate
from rllib_envs.experiments.runs.store import best_checkpoint, is_run, open_run
from rllib_envs.text.chat import Prompting
from rllib_envs.utils.imports import cause_of
from rllib_envs.utils.terminal import warn

Entry: TypeAlias = tuple[About, Contender]
# The baselines' results, by the episodes and the headline, so that variants on one env share them.
PlayedBaselines: TypeAlias = dict[tuple[str, int, str], dict[str, EpisodeResults]]


@dataclasses.dataclass
class Evaluator:
    """Plays policies and the baselines on the same episodes, each against the same opponent."""

    seating: Seating
    log: Path | None = None  # where a lone policy's transcripts are kept
    quiet: bool = True
    played_baselines: PlayedBaselines = dataclasses.field(default_factory=dict)

    @property
    def envs(self) -> EnvFactory:
        return self.seating.envs

    def evaluate(
        self, entries: Sequence[Entry], baselines: Mapping[str, Policy], rivals: Sequence[Contender] = ()
    ) -> Evaluation:
        """`rivals` are the seeds of another policy, which the result's `against` is the difference from."""
        # A mistake in any of them shows before the episodes are paid for.
        rival_policies = [self.seating.seated(rival) for rival in rivals]
        played = [self._play(about, contender) for about, contender in entries]
        evaluation = self.beside_baselines(played, baselines, [contender for _, contender in entries])
        if rivals:
            ours, theirs = [results for _, results in played], [*map(self.score, rival_policies)]
            gap = difference(
                ours, theirs, self.envs.spec.headline, limits_of(evaluation["headline"], self.envs.ranges)
            )
            evaluation["against"] = Against(policy=rivals[0].label, seeds=len(rivals), **gap)
        return evaluation

    def beside_baselines(
        self,
        played: Sequence[tuple[About, EpisodeResults]],
        baselines: Mapping[str, Policy],
        contenders: Sequence[Contender] = (),
    ) -> Evaluation:
        envs = self.envs
        known = self.played_baselines.setdefault((envs.episodes_id, envs.episodes, envs.spec.headline), {})
        theirs = {}
        for name, policy in baselines.items():
            theirs[name] = known.get(name) or self.score(self.seating.with_opponent(policy))
            if name in envs.baselines:
                known[name] = theirs[name]
        evaluation = tabulate(envs.spec, envs.ranges, played, theirs)
        if envs.spec.protocols:
            evaluation["protocol"] = followed(envs, [about for about, _ in played], contenders)
        return {
            **evaluation,
            "env_config": envs.arguments,
            "bound": envs.bound(played[0][1]),
            "optimum": envs.optimum(),
        }

    def baselines(self, but: Contender | None = None) -> dict[str, Policy]:
        """Those that apply to the env's arguments, but for one that is being evaluated."""
        skipped = but.label.lower() if isinstance(but, Scripted) else None
        return self.envs.scripts(
            {name: each for name, each in self.envs.baselines.items() if name.lower() != skipped}
        )

    def score(self, policy: Policy, numbers: Sequence[int] | None = None) -> EpisodeResults:
        return self.envs.score(policy, numbers, PlayOptions(self.seating.settings.batch))[0]

    def _play(self, about: About, contender: Contender) -> tuple[About, EpisodeResults]:
        seating, player = self.seating, self.seating.player(contender)
        about = {**about, "policy_id": seating.policy_id(contender), "episodes_id": self.envs.episodes_id}
        log = None
        if self.log:
            log = Log(self.log, about["policy_id"], {"policy": about["policy"]} | _told(seating.settings))
        options = PlayOptions(seating.settings.batch, log, self.quiet)
        results, usage = self.envs.score(seating.with_opponent(player), None, options)
        if usage:
            about["usage"] = usage
        if sampling := getattr(player, "sampling", None):
            about["sampling"] = dataclasses.asdict(sampling)
        return about, results

    def details(
        self, player: Policy, policies: Mapping[str, Metrics], is_strict: bool = False
    ) -> dict[str, Any]:
        """What the report shows of a policy beyond the metrics, which `policies` has for it and the baselines."""
        envs, policy = self.envs, self.seating.with_opponent(player)
        results, data = envs.chart_data(policy, policies)
        metric = next(
            (each for each in envs.spec.metrics if each.name not in results.derived), envs.spec.metrics[0]
        )
        chosen = extremes(results.numbers(metric.name), metric)
        transcripts = envs.transcripts(policy, chosen.values())
        episodes = {rank: transcripts[number] for rank, number in chosen.items() if number in transcripts}
        return {"count": len(results), "episodes": episodes, "charts": charts_of(envs.spec, data, is_strict)}


def _told(settings: ModelSettings) -> dict[str, Any]:
    """Gives the settings that a file of transcripts names."""
    optional = {"constrain", "seed", "extra_body", *Prompting.model_fields}
    always = settings.model_dump(include={"max_tokens", "temperature"})
    return always | settings.model_dump(include=optional, exclude_defaults=True)


def with_held_out(
    live: Evaluation | None, dataset: EnvFactory, entries: Sequence[tuple[About, Path]]
) -> Evaluation:
    """Adds how far each checkpoint agrees with a dataset's held-out episodes, to its results in a live env if any."""
    played: list[tuple[About, EpisodeResults]] = []
    for about, checkpoint in entries:
        contender, seating = Trained(checkpoint, dataset), Seating(dataset)
        ids: About = {"policy_id": seating.policy_id(contender), "episodes_id": dataset.episodes_id}
        played.append(({**about, **ids}, dataset.play(seating.player(contender))))
    # The last is the dataset's own return, which no policy changes.
    metrics = [metric for metric in dataset.spec.metrics[:-1] if metric.name in played[0][1].columns]
    held_out = tabulate(
        dataclasses.replace(dataset.spec, metrics=metrics, bound=None), dataset.ranges, played, {}
    )
    for row in held_out["trials"]:
        row["held_out_episodes"] = row["metrics"]["episodes"]
    if not live:
        return {**held_out, "episodes": 0}
    rows: list[Row] = [
        {
            **recorded,
            **row,
            "metrics": recorded["metrics"] | row["metrics"],
            "intervals": recorded["intervals"] | row["intervals"],
            "counts": recorded["counts"] | row["counts"],
        }
        for recorded, row in zip(held_out["trials"], live["trials"], strict=True)
    ]
    ranges = {**held_out["ranges"], **live["ranges"]}
    return {
        **live,
        "shown": live["shown"] + held_out["shown"],
        "labels": live["labels"] + held_out["labels"],
        "ranges": ranges,
        "trials": rows,
        "over_seeds": over_seeds(rows, ranges),
    }


def rivals_of(name: Named | None, envs: EnvFactory) -> list[Contender]:
    """A run stands for each seed of its best variant, and anything else for one policy."""
    if name is None:
        return []
    if not isinstance(name, str | os.PathLike) or is_baseline(name, envs) or not is_run(name):
        return [find(name, envs)]
    rivals = [find(best_checkpoint(trial.path), envs) for trial in open_run(name).best_trials()] or [
        find(name, envs)
    ]
    rivals[0].label = str(name)
    return rivals


def extremes(values: Array, metric: Metric) -> dict[str, int]:
    """The positions of the best, median and worst, of those that have a value."""
    order = np.argsort(metric.sign * values, kind="stable")[: max(np.count_nonzero(~np.isnan(values)), 1)]
    return {"best": int(order[-1]), "median": int(order[len(order) // 2]), "worst": int(order[0])}


def charts_of(spec: EnvSpec, data: ChartData, is_strict: bool = False) -> list[dict[str, Any]]:
    """A fault in a task's charts must not cost a finished run its report."""
    try:
        return [dataclasses.asdict(chart) for chart in spec.load(spec.charts)(data)] if spec.charts else []
    except Exception as error:
        if is_strict:
            raise
        warn(f"{spec.id}'s charts failed, and are left out: {cause_of(error)}")
        return []
