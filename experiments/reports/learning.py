"""How a task's runs trained: their curves, and every trial with its settings."""

import json
from collections.abc import Iterator, Sequence

from rllib_envs.core.task import Metric
from rllib_envs.experiments.evaluation.formats import heading, is_money
from rllib_envs.experiments.evaluation.result import metric_key
from rllib_envs.experiments.reports import blocks
from rllib_envs.experiments.reports.blocks import Block, Cell, Record, Row, Table, words
from rllib_envs.experiments.reports.results import meaning_of, metric_of

_SMALL_CHARTS, _FAILURES_SHOWN = 3, 10


def _headline(run: Record) -> Metric:
    return Metric(**run["labels"][0]) if run["labels"] else Metric("score")


def levels(runs: Sequence[Record], curve: str) -> dict[str, float]:
    """The baselines and the bound. A baseline says nothing about another task, so all the runs must agree."""

    def levels_of(run: Record) -> dict[str, float]:
        if not (reference := run.get("reference")):
            return {}
        baselines = reference["baselines"]
        headline = metric_key(next(iter(baselines.values()), {}), run["headline"])
        key = headline if curve == "score" else curve.removeprefix("validation/")
        found = {name: metrics.get(key) for name, metrics in baselines.items()}
        found["bound"] = reference["bound"] if key == headline else None
        return {name: value for name, value in found.items() if isinstance(value, int | float)}

    first, *others = map(levels_of, runs)
    return first if all(each == first for each in others) else {}


def curves(owner: str, runs: Sequence[Record], strides: Record) -> Block:
    run, groups = runs[0], [group for each in runs for group in each["groups"]]
    trials = [trial for group in groups for trial in group["trials"]]
    keys = dict.fromkeys(key for trial in trials for key in trial["curves"]["others"] if key != "steps")
    if not keys and not any(trial["curves"]["score"] for trial in trials):
        return blocks.text("note", "No results yet.")
    has_seeds = any(len(group["trials"]) > 1 for group in groups)

    def about(key: str) -> Record:
        part = "score" if key == "score" else "others"
        metric = _headline(run) if key == "score" else metric_of(run, key.rpartition("/")[2])
        known, notes = levels(runs, key), [meaning_of(run, metric)]
        if key == "score" and "validated" in run:
            notes.append(
                "This is the greedy policy, on validation episodes."
                if run["validated"]
                else "These are training episodes."
            )
        if has_seeds:
            notes.append("A thick line is the mean of all seeds, with a 95% t band. A thin one is one seed.")
        if strides[part] > 1:
            notes.append(f"One iteration in {strides[part]} is drawn; result.json has them all.")
        unit = "%" if key.endswith("_rate") else metric.unit if is_money(metric.unit) else ""
        values = [*known.values(), *(v for trial in trials for v in trial["curves"][part].get(key, ()))]
        return {"name": words(key), "title": metric.label, "levels": known} | {
            "y": blocks.axis(heading(metric), unit, values),
            "note": " ".join(filter(None, notes)),
        }

    shown = [label["name"] for label in run["labels"][1 : 1 + _SMALL_CHARTS]]
    beside = [f"validation/{name}_{kind}" for name in shown for kind in ("mean", "rate")]
    return {
        "kind": "curves",
        "owner": owner,
        "metrics": {key: about(key) for key in ("score", *keys)},
        "beside": [key for key in beside if key in keys],
        "groups": [
            {"name": group["name"], "colour": group["colour"]}
            | {"trials": [{"seed": each["seed"], **each["curves"]} for each in group["trials"]]}
            for group in groups
        ],
    }


def _fast_path(trial: Record) -> str:
    served = trial["fast_path"]
    return "-" if served is None else "yes" if served["served"] else "no"


def trials(task: str, runs: Sequence[Record], names_runs: bool) -> Iterator[Block]:
    groups = [(run, group) for run in runs for group in run["groups"] if group["trials"]]
    if not groups:
        return
    settings = [group["settings"] for _, group in groups]
    keys = dict.fromkeys(key for each in settings for key in each)
    differing = [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]
    varied = [key for key in differing if not key.startswith(tuple(f"{table}." for table in differing))]
    rows, failures, reasons = [], [], []
    for run, group in groups:
        for trial in group["trials"]:
            cells = [
                Cell(f"{run['name']} / {trial['name']}" if names_runs else trial["name"]),
                blocks.number_cell(trial["best_score"], _headline(run)),
                blocks.estimate_cell(trial.get("final"), _headline(run)),
                Cell(trial["state"]),
                blocks.setting_cell(trial["seed"]),
                *(blocks.count_cell(trial[key]) for key in ("steps", "seconds")),
                Cell(_fast_path(trial)),
                *(blocks.setting_cell(group["settings"].get(key)) for key in varied),
            ]
            rows.append(Row(cells, group["colour"]))
            if trial["failure"]:
                failures.append(f"{trial['name']} failed: {trial['failure']}")
            if _fast_path(trial) == "no":
                reasons.append(f"Not all on the fast path: {trial['fast_path']['reason']}.")
    headings = ["trial", "best validation", "final", "state", "seed", "steps", "seconds", "fast path"]
    notes = [*failures[:_FAILURES_SHOWN], *dict.fromkeys(reasons)]
    yield Table("Trials", [*headings, *varied], rows, notes).block(task)
    shared = [
        f"{key} = {json.dumps(settings[0].get(key), default=str)}" for key in keys if key not in differing
    ]
    summary = "Settings that all share" if len(groups) > 1 else "Settings"
    yield blocks.folded(f"{task}/settings", summary, [blocks.text("code", "\n".join(shared))])
