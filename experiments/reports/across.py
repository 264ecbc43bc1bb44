"""The part of a report that compares methods over all of its tasks."""

import collections
import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from rllib_envs.core.charts import Chart, Series
from rllib_envs.core.compiled import Array
from rllib_envs.core.task import Metric
from rllib_envs.experiments.evaluation.across_tasks import (
    interquartile_interval,
    interquartile_mean,
    profile,
    seeds_needed,
)
from rllib_envs.experiments.reports.blocks import Cell, Row, Table, count_cell, estimate_cell, number_cell
from rllib_envs.experiments.spec.sections import algorithm_name

FLOOR = "random"

Record = dict[str, Any]
_Entry = tuple[str, Path, list[float]]  # an algorithm, its run, and each seed's normalised score


def across_tasks(runs: list[Record], sources: list[Path]) -> Record | None:
    """None for a single task. A method is an algorithm or, where a task has it twice, the folder that holds its runs."""
    tasks: dict[str, list[_Entry]] = {}
    unscaled = {}
    for run, source in zip(runs, sources, strict=True):
        if entries := _entries(run, source):
            tasks.setdefault(run["task"], []).extend(entries)
        elif run.get("evaluation"):
            unscaled[run["name"]] = run["task"]
    if len({run["task"] for run in runs}) < 2:
        return None
    notes = []
    if unfinished := [run["name"] for run in runs if not run.get("evaluation")]:
        notes.append(f"Left out, since they have no final evaluation: {', '.join(unfinished)}.")
    if unscaled:
        notes.append(
            f"Left out, since they lack seeds, a bound or a {FLOOR} baseline short of it: {', '.join(unscaled)}."
        )
    is_twice = any(len({entry[0] for entry in entries}) < len(entries) for entries in tasks.values())
    methods = collections.defaultdict[str, dict[str, list[list[float]]]](dict)
    for task, entries in tasks.items():
        for algorithm, source, scores in entries:
            name = f"{algorithm} in {source.parent.name}" if is_twice else algorithm
            methods[name].setdefault(task, []).append(scores)
    whole = {
        name: [by_task[task][0] for task in tasks]
        for name, by_task in methods.items()
        if len(by_task) == len(tasks) > 1 and all(len(each) == 1 for each in by_task.values())
    }
    if partial := [name for name in methods if name not in whole and len(tasks) > 1]:
        notes.append(
            f"Left out, since they do not have exactly one run on each task: {', '.join(partial)}. "
            "To compare two settings of one algorithm, keep each one's runs in a folder of its own."
        )
    if not whole:
        return {"tasks": [], "methods": [], "profile": None, "note": " ".join(notes)}
    if any(len({*map(len, rows)}) > 1 for rows in whole.values()):
        notes.append(
            "So that tasks weigh equally, each gives its first seeds, as many as the one with the fewest."
        )
    method = (
        f"Scores on {len(tasks)} tasks are normalised so that {FLOOR} is 0 and the bound is 1. The interquartile mean "
        "is the mean of their middle half. Its interval is at 95%, "
        f"and needs {seeds_needed(len(tasks))} seeds of each task. Under a task is its mean score."
    )
    tables = {name: np.array([each[: min(map(len, rows))] for each in rows]) for name, rows in whole.items()}
    return _compared(tables) | {"tasks": [*tasks], "note": " ".join([method, *notes])}


def across_table(across: Record) -> Table:
    rows = [
        Row(
            [
                Cell(method["name"]),
                estimate_cell(method),
                count_cell(method["seeds"]),
                *map(number_cell, method["by_task"]),
            ]
        )
        for method in across["methods"]
    ]
    headings = ["method", "interquartile mean", "seeds for each task", *across["tasks"]]
    return Table("Normalised scores", headings if rows else [], rows, [across["note"]])


def _entries(run: Record, source: Path) -> list[_Entry]:
    """Of a search, each algorithm's best variant, if it played the episodes that the baselines did."""
    evaluation = run.get("evaluation") or {}
    floor = evaluation.get("baselines", {}).get(FLOOR, {}).get("metrics", {}).get(evaluation.get("headline"))
    if floor is None or (bound := evaluation.get("bound")) is None:
        return []
    if Metric(**evaluation["labels"][0]).sign * (bound - floor) <= 0:
        return []
    best: dict[str, _Entry] = {}
    for group in sorted(run["groups"], key=lambda group: group["rank"]):
        chosen = {key.lower(): value for key, value in group.get("chosen", {}).items()}
        if (
            group.get("scores")
            and None not in group["scores"]
            and not any(k.startswith("env_config") for k in chosen)
        ):
            name = algorithm_name(chosen["algorithm"]) if "algorithm" in chosen else run["algorithm"]
            best.setdefault(
                name, (name, source, [(score - floor) / (bound - floor) for score in group["scores"]])
            )
    return list(best.values())


def _compared(scores: dict[str, Array]) -> Record:
    least = min(0, math.floor(10 * min(table.min() for table in scores.values())) / 10)
    thresholds = np.linspace(least, 1, 101).round(6)
    methods, series = list[Record](), []
    for name, table in scores.items():
        seeds = table.shape[1]
        methods.append(
            {
                "name": name,
                "seeds": seeds,
                "mean": interquartile_mean(table),
                "interval": interquartile_interval(table),
                "by_task": table.mean(axis=1).tolist(),
            }
        )
        shares, *band = profile(table, thresholds)
        series.append(Series(name, thresholds, shares, "line", *(band if seeds > 1 else ())))
    chart = Chart("Performance profile", series, "normalised score", "share of trials above it", y_unit="%")
    return {"methods": sorted(methods, key=lambda each: -each["mean"]), "profile": dataclasses.asdict(chart)}
