"""What the page shows, read from run folders, other Tune experiments and transcripts."""

import dataclasses
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rllib_envs import registry
from rllib_envs._moved import OLDER_CHARTS
from rllib_envs.adapters.episodes import read_transcripts
from rllib_envs.core.charts import ChartData
from rllib_envs.core.task import EnvSpec, Metric
from rllib_envs.experiments.algorithms.table import algorithm_name
from rllib_envs.experiments.dashboard.across import across_tasks
from rllib_envs.experiments.dashboard.names import Task, group_name, run_names, task_names
from rllib_envs.experiments.dashboard.transcripts import kept_by, short
from rllib_envs.experiments.evaluation.evaluator import charts_of, extremes
from rllib_envs.experiments.evaluation.intervals import t_multiplier
from rllib_envs.experiments.evaluation.labels import labels_of, metrics_by_policy, metrics_in
from rllib_envs.experiments.evaluation.summaries import metric_key, metrics_of, over_seeds, seed_difference
from rllib_envs.experiments.evaluation.text_log import Account
from rllib_envs.experiments.runs.curves import curve_values
from rllib_envs.experiments.runs.store import Run, is_run, open_run, stored, trials_in
from rllib_envs.experiments.runs.trials import ITERATION, STEPS, Trial, score_of
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import whole_lines
from rllib_envs.utils.imports import import_named

# A value takes some 19 bytes, and the plotting library nearly half of the 10 MB that a page keeps to.
_SCORE_POINTS = 60_000
_OTHER_VALUES = 130_000
_NOT_SETTINGS = {"search", "by_algorithm", "seeds", "description", "version"}

Record = dict[str, Any]


def page_data(sources: list[Path]) -> Record:
    trials = {source: _trials_of(source) for source in sources if not source.is_file()}
    strides = _strides([trial for each in trials.values() for trial in each])
    runs: list[Record] = [
        {"name": name}
        | (_folder(source, trials[source], strides) if source in trials else _transcripts_file(source))
        for source, name in zip(sources, run_names(sources), strict=True)
    ]
    for run, task in zip(runs, task_names([run["task"] for run in runs]), strict=True):
        run["task"] = task
        for group in run["groups"]:
            group |= {"name": group_name(run["name"], group, len(runs) == 1), "rank": group.get("rank", 0)}
    _compare(runs)
    most_seeds = max((len(group["trials"]) for run in runs for group in run["groups"]), default=0)
    multipliers = [0, 0, *map(t_multiplier, range(2, most_seeds + 1))]
    return {"runs": runs, "across": across_tasks(runs, sources), "strides": strides, "t": multipliers}


def _trials_of(folder: Path) -> list[Trial]:
    trials = trials_in(folder) if folder.is_dir() else []
    if not trials and not is_run(folder):
        problem = "holds no Tune results" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}; give a run folder or a file of transcripts")
    return trials


def _strides(trials: list[Trial]) -> dict[str, int]:
    """Every how many iterations to keep the score, and the other metrics."""
    points = values = 0.0
    for trial in trials:
        if first := next(trial.results(), None):
            log = trial.path / "result.json"
            rows = log.stat().st_size / len(next(whole_lines(log)))
            points, values = points + rows, values + rows * len(curve_values(first))
    return {
        "score": max(math.ceil(points / _SCORE_POINTS), 1),
        "others": max(math.ceil(values / _OTHER_VALUES), 1),
    }


def _curves(trial: Trial, strides: dict[str, int], payoffs: Iterable[str] = ()) -> Record:
    rows: dict[str, list[Record]] = {"score": [], "others": []}
    best, last, count = -math.inf, {}, 0
    for count, (result, following) in enumerate(
        itertools.pairwise(itertools.chain(trial.results(), [None])), 1
    ):
        assert result is not None
        score, last = score_of(result), result
        best, at = max(best, score), {"steps": result.get(STEPS, result.get(ITERATION))}
        if (count - 1) % strides["score"] == 0 or following is None:
            rows["score"].append(at | {"score": score})
        if (count - 1) % strides["others"] == 0 or following is None:
            rows["others"].append(at | curve_values(result, payoffs) | {"score": None})
    curves = {}
    for kind, kept in rows.items():
        names = dict.fromkeys(name for row in kept for name, value in row.items() if value is not None)
        curves[kind] = {name: [row.get(name) for row in kept] for name in names}
    state = "failed" if trial.failure() else "finished" if last.get("done") else "unfinished"
    return {"name": trial.path.name, "seed": trial.seed, "state": state, "failure": trial.failure()} | {
        "iterations": count,
        "steps": last.get(STEPS),
        "seconds": last.get("time_total_s"),
        "best_score": best,
        "curves": curves,
    }


def _folder(folder: Path, trials: list[Trial], strides: dict[str, int]) -> Record:
    if not is_run(folder):
        settings = [
            _flat(json.loads(p.read_bytes())) if (p := t.path / "params.json").is_file() else {}
            for t in trials
        ]
        groups = [
            {"label": trial.path.name, "settings": own, "trials": [_curves(trial, strides)]}
            for trial, own in zip(trials, settings, strict=True)
        ]
        task = str(settings[0].get("env", "")), dict[str, Any]()
        kept = {"kept": kept_by(trials[0], ("", {})), "kept_by": trials[0].path.name}
        return {"env": task[0], "task": task, "groups": groups} | kept
    run, evaluation = open_run(folder), stored(folder, "evaluation")
    experiment, spec = run.experiment, run.spec
    varies_env = any(key.lower().startswith("env_config") for key in experiment.search.space)
    episodes, groups = stored(folder, "episodes"), _groups(run, trials, strides, evaluation)
    task = (
        (experiment.live_env, experiment.live_env_config)
        if experiment.live_env
        else (experiment.env, experiment.env_config)
    )
    played = (evaluation["env"], evaluation["env_config"]) if evaluation else task
    shown = next(
        (t for t in trials if t.path.name == (episodes or {}).get("trial")), trials[0] if trials else None
    )
    installed = registry.find_spec(task[0]) or spec
    return {
        "env": experiment.env,
        "task": task,
        "role": next(iter(installed.roles), None),
        "meanings": {**spec.meanings, **installed.meanings},
        "description": experiment.description,
        "algorithm": ", ".join(experiment.search.algorithms) or experiment.algorithm,
        "lineage": _lineage(run),
        "headline": spec.headline,
        "labels": labels_of(spec.metrics),
        "validated": experiment.evaluation.interval > 0,
        "groups": groups,
        "reference": None if varies_env else stored(folder, "reference"),
        "evaluation": evaluation
        and {key: evaluation[key] for key in evaluation.keys() - {"trials", "variants"}}
        | {"labels": labels_of(metrics_in(evaluation))},
        "details": episodes and _details(episodes, evaluation, played),
        "kept": kept_by(shown, played) if shown else [],
        "kept_by": shown and shown.path.name,
        "cross_play": (crossed := stored(folder, "cross_play"))
        # Version 0.1.0 did not store these two.
        and {"seats": list(spec.roles), "payoff": next(iter(spec.roles.values()), None)} | crossed,
        "exploitability": stored(folder, "exploitability"),
    }


def _details(episodes: Record, evaluation: Record | None, task: Task) -> Record:
    details = {key: episodes.get(key) for key in ("trial", "count", "charts")}
    if details["charts"] is None:
        charts = [dataclasses.asdict(chart) for chart in import_named(OLDER_CHARTS)(episodes)]
        if evaluation and (spec := registry.find_spec(evaluation["env"])):
            charts += charts_of(spec, ChartData({}, metrics_by_policy(evaluation)))
        details["charts"] = charts
    return details | {"episodes": {rank: short(each, task) for rank, each in episodes["episodes"].items()}}


def _groups(
    run: Run, trials: list[Trial], strides: dict[str, int], evaluation: Record | None
) -> list[Record]:
    """A group is a variant's trials, which differ only in their seeds."""
    rows = {row.get("trial", f"seed-{row['seed']}"): row for row in (evaluation or {}).get("trials", ())}
    fields = run.experiment.model_dump(mode="json", exclude=_NOT_SETTINGS)
    base = _flat(fields)
    variants, groups = dict(enumerate(run.variants())), list[Record]()
    members_of = [(number, [*own]) for number, own in itertools.groupby(trials, lambda trial: trial.variant)]
    if run.is_population:  # each member alone, since they are not seeds of one another
        members_of = [(None, [trial]) for trial in trials]
    for number, members in members_of:
        chosen, curves = (
            {} if run.is_population else variants.get(number or 0, {}),
            [_curves(t, strides, run.spec.roles.values()) for t in members],
        )
        for name in (name for key, name in chosen.items() if key.lower() == "algorithm"):
            base = _flat(fields | run.experiment.by_algorithm.get(algorithm_name(name), {}))
        replaced = tuple(f"{key}." for key in chosen)
        evaluated = [rows[each["name"]] for each in curves if each["name"] in rows]
        for each in curves:
            if row := rows.get(each["name"]):
                each["final"] = _estimate(row, (evaluation or {})["headline"])
        groups.append(
            {
                "label": "" if number is None else f"variant {number}",
                "stopped_at": run.stopped_at(number or 0),
                "chosen": chosen,
                "settings": {key: value for key, value in base.items() if not key.startswith(replaced)}
                | chosen,
                "trials": curves,
                "rows": evaluated,
                "final": _final(evaluated, evaluation),
            }
        )
    if not run.is_population:
        return _ranked(groups, [number for number, _ in members_of], evaluation or {})
    for group in groups:
        group |= {"label": group["trials"][0]["name"], "rows": [], "final": None}
        group["settings"] = {
            key: v for key, v in base.items() if not f"{key}.".startswith(tuple(f"{k}." for k in variants[0]))
        }
    best = {
        "label": "each population's best",
        "chosen": {},
        "settings": base,
        "trials": [],
        "rows": [*rows.values()],
    }
    return [best | {"final": _final([*rows.values()], evaluation)}, *groups] if rows else groups


def _ranked(groups: list[Record], numbers: list[int | None], evaluation: Record) -> list[Record]:
    """A search's variants by their validation scores, which is how its winner was chosen."""
    scores = {each["variant"]: each["validation_score"] for each in evaluation.get("variants", ())}
    order = sorted(numbers, key=lambda number: math.inf if scores.get(number) is None else -scores[number])
    ranks = {number: rank for rank, number in enumerate(order)}
    for group, number in zip(groups, numbers, strict=True) if scores else ():
        group |= {"rank": ranks[number], "is_winner": number == evaluation["best_variant"]}
    return groups


def _final(rows: list[Record], evaluation: Record | None) -> Record | None:
    if len(rows) > 1:
        return over_seeds(rows, (evaluation or {}).get("ranges"))
    return rows[0] | {"seeds": 1} if rows else None


def _lineage(run: Run) -> list[Record]:
    """For each member, every generation: whose weights it began with, its settings, and its score at the end."""
    if not run.is_population:
        return []
    generations, variants, rows = run.lineage(), run.variants(), []
    for trial in trials_in(run.path):
        begun = {"steps": 0, "parent": None, "settings": variants[trial.variant or 0]}
        ends = [generation["members"][trial.path.name] for generation in generations]
        *_, last = {}, *trial.results()
        now = {"steps": last.get(STEPS), "score": score_of(last)}
        for number, (start, end) in enumerate(zip([begun, *ends], [*ends, now], strict=True), 1):
            rows.append(
                {"seed": trial.seed, "generation": number, "member": trial.path.name}
                | {key: start[key] for key in ("parent", "settings")}
                | {key: end[key] for key in ("steps", "score")}
            )
    return sorted(rows, key=lambda row: (row["seed"], row["generation"]))


def _estimate(row: Record, metric: str) -> Record:
    return {"mean": row["metrics"].get(metric), "interval": row["intervals"].get(metric)}


def _compare(runs: list[Record]) -> None:
    """Gives each evaluated group its difference from the first that played the same episodes."""
    firsts: dict[str, tuple[str, list[Record]]] = {}
    for run in runs:
        for group in sorted(run["groups"], key=lambda group: group["rank"]):
            if rows := group.pop("rows", None):
                evaluation = run["evaluation"]
                name = group["label"] if len(runs) == 1 else f"{run['name']} {group['label']}".strip()
                group["scores"] = [row["metrics"].get(evaluation["headline"]) for row in rows]
                searched = {
                    key: v for key, v in group["chosen"].items() if key.lower().startswith("env_config")
                }
                key = json.dumps(
                    [searched, *map(evaluation.get, ("env", "env_config", "episodes"))], sort_keys=True
                )
                first, others = firsts.setdefault(key, (name, rows))
                if others is not rows:
                    group["against"] = seed_difference(rows, others, evaluation["headline"]) | {"name": first}


def _transcripts_file(path: Path) -> Record:
    transcripts = list(read_transcripts(path))
    try:
        about = transcripts[0].get("evaluation", {})
        if any(each.get("evaluation", {}) != about for each in transcripts):
            raise InputError(f"{path} mixes several evaluations, whose episodes cannot share one mean")
        installed = registry.find_spec(about.get("env"))
        kept = [Metric(**label) for label in transcripts[0].get("labels", ())]
        spec = installed or EnvSpec(id="", metrics=kept or [Metric(next(iter(transcripts[0]["outcome"])))])
        account = Account(spec.invalid)
        for transcript in transcripts:
            account.add(transcript)
        played = account.results()
        final: Record = metrics_of(played, spec.ranges(about.get("env_config", {}))) | {"seeds": 1}
        ranked = extremes([each["outcome"].get(spec.headline, each.get("return")) for each in transcripts])
    except (KeyError, IndexError, TypeError, StopIteration):
        raise InputError(f"{path} holds no transcripts") from None
    evaluation: Record = {
        "headline": metric_key(final["metrics"], spec.headline),
        "labels": labels_of(spec.metrics),
    }
    evaluation |= {"episodes": len(played)}
    data = ChartData(played.typed_columns(), {about.get("policy", "policy"): final["metrics"]})
    task = about.get("env", ""), about.get("env_config", {})
    return {
        "env": task[0],
        "task": task,
        "role": next(iter(spec.roles), None),
        "meanings": spec.meanings,
        "labels": evaluation["labels"],
        "usage": account.usage(),
        "groups": [{"label": about.get("policy", ""), "settings": {}, "trials": [], "final": final}],
        # The `Transcripts` callback keeps the best episodes, whose mean would flatter the policy.
        "evaluation": None
        if "kept_as" in transcripts[0]
        else evaluation | {"baselines": {}, "env_config": about.get("env_config", {}), "over_seeds": final},
        "details": {
            "count": len(transcripts),
            "charts": charts_of(spec, data),
            "episodes": {rank: short(transcripts[place], task) for rank, place in ranked.items()},
        },
    }


def _flat(table: Mapping[str, Any], prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in table.items():
        if isinstance(value, Mapping) and "name" in value:
            flat[prefix + key] = value["name"]
        if isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{key}.")
        elif value is not None and " at 0x" not in str(value):  # an address differs in every process
            flat[prefix + key] = value
    return flat
