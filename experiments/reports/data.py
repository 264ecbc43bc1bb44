"""What the page shows, read from run folders, other Tune experiments and transcripts."""

import dataclasses
import itertools
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rllib_envs import registry
from rllib_envs.core.charts import ChartData
from rllib_envs.core.task import EnvSpec, Metric
from rllib_envs.experiments.evaluation.evaluate import stored_evaluation
from rllib_envs.experiments.evaluation.evaluator import PlayedBaselines, charts_of, extremes
from rllib_envs.experiments.evaluation.from_transcripts import evaluation_in
from rllib_envs.experiments.evaluation.intervals import t_multiplier
from rllib_envs.experiments.evaluation.printing import NO_WINNER
from rllib_envs.experiments.evaluation.result import (
    Evaluation,
    Row,
    Scores,
    by_validation,
    lacking,
    metrics_by_policy,
    protocol_notes,
)
from rllib_envs.experiments.evaluation.statistics import over_seeds, seed_difference
from rllib_envs.experiments.reports.across import across_tasks
from rllib_envs.experiments.reports.blocks import grouped
from rllib_envs.experiments.reports.names import Task, group_name, run_names, task_names
from rllib_envs.experiments.reports.transcripts import kept_by, short
from rllib_envs.experiments.runs.curves import curve_values
from rllib_envs.experiments.runs.store import FORMAT, Run, is_run, open_run, trials_in
from rllib_envs.experiments.runs.transcripts import read_transcripts
from rllib_envs.experiments.runs.trials import ITERATION, Trial, score_of, steps_of
from rllib_envs.experiments.spec.identity import digest
from rllib_envs.experiments.spec.sections import algorithm_name
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import read_record, whole_lines

# A value takes some 19 bytes, and the plotting library nearly half of the 10 MB that a page keeps to.
_SCORE_POINTS = 60_000
_OTHER_VALUES = 130_000
_COLOURS = 8
_NOT_SETTINGS = {"search", "by_algorithm", "seeds", "description", "version"}

RESULTS_FILE = "results.json"  # which `report_played` writes, and which goes by its folder's name

Record = dict[str, Any]


def page_data(sources: list[Path]) -> Record:
    trials = {source: _trials_of(source) for source in sources if not source.is_file()}
    strides = _strides([trial for each in trials.values() for trial in each])
    runs, played_baselines = list[Record](), PlayedBaselines()
    names = run_names([source.parent if source.name == RESULTS_FILE else source for source in sources])
    for source, name in zip(sources, names, strict=True):
        if source not in trials:
            is_results = source.name == RESULTS_FILE
            record = _results_file(source) if is_results else _transcripts_file(source, played_baselines)
            runs.append({"name": name} | record)
        else:
            runs.append(
                {"name": name} | (_run if is_run(source) else _tune_folder)(source, trials[source], strides)
            )
    for run, task in zip(runs, task_names([run["task"] for run in runs]), strict=True):
        run["task"] = task
        for group in run["groups"]:
            group |= {"name": group_name(run["name"], group, len(runs) == 1), "rank": group.get("rank", 0)}
    _compare(runs)
    for alike in grouped(runs, "task").values():
        _colour(alike)
    most_seeds = max((len(group["trials"]) for run in runs for group in run["groups"]), default=0)
    multipliers = [0, 0, *map(t_multiplier, range(2, most_seeds + 1))]
    return {"runs": runs, "across": across_tasks(runs, sources), "strides": strides, "t": multipliers}


def _colour(runs: Sequence[Mapping[str, Any]]) -> None:
    """The groups that did best get the colours, in their own order. The others get -1, which is grey."""
    sign = Metric(**runs[0]["labels"][0]).sign if runs[0]["labels"] else 1

    def merit(group: Record) -> float:
        scores = [trial["best_score"] for trial in group["trials"]]
        return -math.inf if None in scores else sign * statistics.fmean(scores) if scores else math.inf

    groups = [group for run in runs for group in run["groups"]]
    leaders = sorted(sorted(range(len(groups)), key=lambda at: -merit(groups[at]))[:_COLOURS])
    for at, group in enumerate(groups):
        group["colour"] = leaders.index(at) if at in leaders else -1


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


def _curves(trial: Trial, strides: dict[str, int], spec: EnvSpec | None = None) -> Record:
    """The `score` that Tune ranks by is minus a cost, and the page shows the cost."""
    payoffs, sign = (spec.roles.values(), spec.metrics[0].sign) if spec else ((), 1)
    rows: dict[str, list[Record]] = {"score": [], "others": []}
    best, last, count, scored = -math.inf, {}, 0, itertools.count()
    for count, (result, following) in enumerate(
        itertools.pairwise(itertools.chain(trial.results(), [None])), 1
    ):
        assert result is not None
        score, last = score_of(result), result
        best, at = max(best, score), {"steps": steps_of(result) or result.get(ITERATION)}
        # Between evaluations, results repeat the last score.
        is_fresh = "scored_at" not in result or result["scored_at"] == result[ITERATION]
        if is_fresh and (next(scored) % strides["score"] == 0 or following is None):
            rows["score"].append(at | {"score": sign * score})
        if (count - 1) % strides["others"] == 0 or following is None:
            rows["others"].append(at | curve_values(result, payoffs) | {"score": None})
    curves = {}
    for kind, kept in rows.items():
        names = dict.fromkeys(name for row in kept for name, value in row.items() if value is not None)
        curves[kind] = {name: [row.get(name) for row in kept] for name in names}
    state = "failed" if trial.failure() else "finished" if last.get("done") else "unfinished"
    return {"name": trial.path.name, "seed": trial.seed, "state": state, "failure": trial.failure()} | {
        "iterations": count,
        "steps": steps_of(last),
        "seconds": last.get("time_total_s"),
        "best_score": sign * best if best > -math.inf else None,
        "fast_path": last.get("fast_path"),
        "curves": curves,
    }


def _tune_folder(folder: Path, trials: list[Trial], strides: dict[str, int]) -> Record:
    groups: list[Record] = []
    for trial in trials:
        settings = (
            _flat(json.loads(path.read_bytes())) if (path := trial.path / "params.json").is_file() else {}
        )
        groups.append({"label": trial.path.name, "settings": settings, "trials": [_curves(trial, strides)]})
    begun = [each for group in groups for each in group["trials"] if each["iterations"]]
    if begun and not any(
        each["best_score"] is not None or each["curves"]["others"].keys() - {"steps"} for each in begun
    ):
        raise InputError(
            f"{folder} holds Tune results with nothing to draw: no score, episode_return_mean or episode_reward_mean"
        )
    task = Task(env := str(groups[0]["settings"].get("env", "")), {}, env)
    return {
        "env": env,
        "task": task,
        "labels": [],
        "meanings": {},
        "amounts": (),
        "groups": groups,
        "kept": kept_by(trials[0], task),
        "kept_by": trials[0].path.name,
    }


def _run(folder: Path, trials: list[Trial], strides: dict[str, int]) -> Record:
    run = open_run(folder)
    experiment, spec, evaluation, episodes = (
        run.experiment,
        run.spec,
        stored_evaluation(run),
        run.read("episodes"),
    )
    varies_env = any(key.lower().startswith("env_config") for key in experiment.search.space)
    task = Task(experiment.env, experiment.env_config, run.episodes_id)
    if experiment.live_env:
        task = Task(experiment.live_env, experiment.live_env_config, run.episodes_id)
    played = task._replace(arguments=evaluation["env_config"]) if evaluation else task
    shown = next(
        (t for t in trials if t.path.name == (episodes or {}).get("trial")), trials[0] if trials else None
    )
    installed = registry.find_spec(task.env) or spec
    return {
        "env": experiment.env,
        "task": task,
        "role": next(iter(installed.roles), None),
        "meanings": {**spec.meanings, **installed.meanings},
        "amounts": installed.amounts,
        "description": experiment.description,
        "algorithm": ", ".join(experiment.search.algorithms) or experiment.algorithm,
        "lineage": _lineage(run),
        "headline": spec.headline,
        "labels": [dataclasses.asdict(metric) for metric in spec.metrics],
        "validated": experiment.evaluation.interval > 0,
        "groups": _groups(run, trials, strides, evaluation),
        "reference": None if varies_env else run.read("reference"),
        **(_for_the_page(evaluation, folder) if evaluation else {}),
        "details": episodes
        and episodes | {"episodes": {k: short(v, played) for k, v in episodes["episodes"].items()}},
        "kept": kept_by(shown, played) if shown else [],
        "kept_by": shown and shown.path.name,
        "cross_play": run.read("cross_play"),
        "exploitability": run.read("exploitability"),
    }


def _for_the_page(evaluation: Evaluation, source: Path) -> Record:
    """Evaluations with one `table` can stand side by side. One that lacks some episodes has a table to itself."""
    alone = source if evaluation["unscored_episodes"] else None
    notes = [f"{lacking(evaluation)}."] if alone else []
    notes += protocol_notes(evaluation)
    if evaluation.get("best_variant", 0) is None:
        notes.append(NO_WINNER)
    table = digest(evaluation["episodes_id"], evaluation["episodes"], evaluation["headline"], alone)
    return {"evaluation": evaluation, "table": table, "notes": notes}


def _groups(
    run: Run, trials: list[Trial], strides: dict[str, int], evaluation: Evaluation | None
) -> list[Record]:
    """A group is a variant's trials, which differ only in their seeds."""
    rows = {row["trial"]: row for row in evaluation["trials"]} if evaluation else {}
    fields = run.experiment.model_dump(mode="json", exclude=_NOT_SETTINGS)
    variants = dict(enumerate(run.variants()))

    def group(
        label: str, members: list[Trial], chosen: Record, varied: Record, evaluated: list[Row]
    ) -> Record:
        curves, tuned = [_curves(trial, strides, run.spec) for trial in members], {}
        for each in curves:
            if evaluation and (row := rows.get(each["name"])):
                key = evaluation["headline"]
                each["final"] = {"mean": row["metrics"].get(key), "interval": row["intervals"].get(key)}
        for name in (name for key, name in chosen.items() if key.lower() == "algorithm"):
            tuned = run.experiment.by_algorithm.get(algorithm_name(name), {})
        replaced = tuple(f"{key}." for key in varied)
        settings = {
            key: value for key, value in _flat(fields | tuned).items() if not f"{key}.".startswith(replaced)
        }
        about = {"label": label, "chosen": chosen, "settings": settings | chosen}
        return about | {"trials": curves, "rows": evaluated, "final": _final(evaluated, evaluation)}

    if run.is_population:  # each member stands alone, since they are not seeds of one another
        best = [group("each population's best", [], {}, {}, [*rows.values()])] if rows else []
        return best + [group(trial.path.name, [trial], {}, variants[0], []) for trial in trials]
    order = [each["variant"] for each in by_validation(evaluation.get("variants", []))] if evaluation else []
    groups = []
    for number, members in (
        (number, [*each]) for number, each in itertools.groupby(trials, lambda trial: trial.variant)
    ):
        chosen, evaluated = (
            variants.get(number or 0, {}),
            [rows[t.path.name] for t in members if t.path.name in rows],
        )
        groups.append(
            group("" if number is None else f"variant {number}", members, chosen, chosen, evaluated)
        )
        groups[-1]["stopped_at"] = run.stopped_at(number or 0)
        if evaluation and order:
            rank = order.index(number) if number in order else len(order)
            groups[-1] |= {"rank": rank, "is_winner": number == evaluation["best_variant"]}
    return groups


def _final(rows: list[Row], evaluation: Evaluation | None) -> Scores | None:
    if not rows or not evaluation:
        return None
    return over_seeds(rows, evaluation["ranges"]) if len(rows) > 1 else Row({**rows[0], "seeds": 1})


def _lineage(run: Run) -> list[Record]:
    """For each member, every generation: whose weights it began with, its settings, and its score at the end."""
    if not run.is_population:
        return []
    generations, variants, rows = run.lineage(), run.variants(), []
    for trial in trials_in(run.path):
        begun = {"steps": 0, "parent": None, "settings": variants[trial.variant or 0]}
        ends = [generation["members"][trial.path.name] for generation in generations]
        *_, last = {}, *trial.results()
        now = {"steps": steps_of(last), "score": score_of(last)}
        for number, (start, end) in enumerate(zip([begun, *ends], [*ends, now], strict=True), 1):
            rows.append(
                {"seed": trial.seed, "generation": number, "member": trial.path.name}
                | {key: start[key] for key in ("parent", "settings")}
                | {"steps": end["steps"], "score": end["score"] and end["score"] * run.spec.metrics[0].sign}
            )
    return sorted(rows, key=lambda row: (row["seed"], row["generation"]))


def _compare(runs: list[Record]) -> None:
    """Gives each evaluated group its difference from the first that played the same episodes, and a search's
    best its margin over the runner-up."""
    firsts: dict[tuple[str, str], tuple[str, list[Row]]] = {}
    for run in runs:
        ranked = sorted(run["groups"], key=lambda group: group["rank"])
        best, *others = ranked or [{}]
        if "is_winner" in best and others and best["rows"] and others[0]["rows"]:
            ours, theirs = best["rows"], others[0]["rows"]
            if ours[0]["episodes_id"] == theirs[0]["episodes_id"]:
                gap = seed_difference(ours, theirs, run["evaluation"]["headline"])
                best["runner_up"] = {"label": others[0]["label"], "gap": gap}
        for group in ranked:
            if rows := group.pop("rows", None):
                headline = run["evaluation"]["headline"]
                name = group["label"] if len(runs) == 1 else f"{run['name']} {group['label']}".strip()
                group["scores"] = [row["metrics"].get(headline) for row in rows]
                first, its_rows = firsts.setdefault((run["table"], rows[0]["episodes_id"]), (name, rows))
                if its_rows is not rows:
                    group["against"] = {**seed_difference(rows, its_rows, headline), "name": first}


def _transcripts_file(path: Path, played_baselines: PlayedBaselines) -> Record:
    transcripts = list(read_transcripts(path))
    try:
        evaluation, results, spec = evaluation_in(path, transcripts, played_baselines)
        scores = np.array(
            [each["outcome"].get(spec.headline, each.get("return")) for each in transcripts], np.float64
        )
    except (KeyError, IndexError, TypeError):
        raise InputError(f"{path} holds no transcripts") from None
    (row,), task = (
        evaluation["trials"],
        Task(evaluation["env"], evaluation["env_config"], evaluation["episodes_id"]),
    )
    scored = results.only(np.delete(np.arange(len(results)), list(results.unscored)))
    policies = metrics_by_policy({**evaluation, "algorithm": row["policy"] or "policy"})
    return {
        "env": task.env,
        "task": task,
        "role": next(iter(spec.roles), None),
        "meanings": spec.meanings,
        "amounts": spec.amounts,
        "labels": evaluation["labels"],
        "usage": row["usage"],
        "groups": [
            {"label": row["policy"], "settings": {}, "trials": [], "final": _final([row], evaluation)}
        ],
        # The `Transcripts` callback keeps the best episodes, whose mean would flatter the policy.
        **({} if "kept_as" in transcripts[0] else _for_the_page(evaluation, path)),
        "details": {
            "count": len(transcripts),
            "charts": charts_of(spec, ChartData(scored.typed_columns(), policies)),
            "episodes": {
                rank: short(transcripts[at], task) for rank, at in extremes(scores, spec.metrics[0]).items()
            },
        },
    }


def _results_file(path: Path) -> Record:
    """Reads what `report_played` wrote."""
    if not (record := read_record(path, FORMAT)).keys() >= {"evaluation", "charts"}:
        raise InputError(f"{path} holds no results")
    evaluation = record["evaluation"]
    group = {"label": evaluation["algorithm"], "settings": {}, "trials": []}
    return {
        "env": evaluation["env"],
        "task": Task(evaluation["env"], evaluation["env_config"], evaluation["episodes_id"]),
        "description": record["description"],
        "meanings": record["meanings"],
        "amounts": record["amounts"],
        "labels": evaluation["labels"],
        "groups": [group | {"final": _final(evaluation["trials"], evaluation)}],
        "usage": None,
        **_for_the_page(evaluation, path),
        "notes": record["notes"],
        "details": {"count": evaluation["episodes"], "charts": record["charts"], "episodes": {}},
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
