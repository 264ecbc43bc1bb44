"""The final evaluations as CSV, Markdown or LaTeX. Names that users chose stay text in each."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rllib_envs.core.task import Metric
from rllib_envs.experiments.evaluation.printing import heading, margin, metric_text, number, with_margin
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import printable

Record = Mapping[str, Any]

_ALL_TASKS = "all tasks"
_TEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_TEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


@dataclasses.dataclass(frozen=True)
class _Table:
    title: str
    rows: list[list[str]]  # the first has the headings
    note: str


def _evaluations(data: Record) -> Iterator[tuple[str, Record, dict[str, Record], dict[str, Record]]]:
    """For each set of runs that played the same episodes: its task, evaluation, trained policies and baselines."""
    alike: dict[str, list[Record]] = {}
    for run in (run for run in data["runs"] if run.get("evaluation")):
        played = (run["evaluation"].get(key) for key in ("env", "env_config", "episodes", "headline"))
        alike.setdefault(repr([run["task"], *played]), []).append(run)
    if unfinished := [run["name"] for run in data["runs"] if not run.get("evaluation")]:
        raise InputError(
            f"{', '.join(unfinished)} has no final evaluation to put in a table; resume it, or draw its curves alone"
        )
    for runs in alike.values():
        groups = sorted((g for run in runs for g in run["groups"] if g.get("final")), key=lambda g: g["rank"])
        trained = {
            group["name"] + " (winner)" * bool(group.get("is_winner")): group["final"] for group in groups
        }
        yield runs[0]["task"], runs[0]["evaluation"], trained, runs[0]["evaluation"]["baselines"]


def _limits(evaluation: Record) -> dict[str, float]:
    return {name: evaluation[name] for name in ("optimum", "bound") if evaluation.get(name) is not None}


def as_csv(data: Record) -> str:
    """A row for each number."""
    rows: list[list[Any]] = [["task", "policy", "seeds", "metric", "mean", "low", "high"]]
    for task, evaluation, trained, baselines in _evaluations(data):
        for policy, own in (*trained.items(), *baselines.items()):
            about = [task, policy, own.get("seeds")]
            rows += ([*about, name, own["metrics"][name], *ends] for name, ends in own["intervals"].items())
            for rival, gap in own.get("differences", {}).items():
                rows.append(
                    [*about, f"{evaluation['headline']} minus {rival}", gap["mean"], *gap["interval"]]
                )
        rows += (
            [task, name, None, evaluation["headline"], v, None, None]
            for name, v in _limits(evaluation).items()
        )
    methods = {method["name"]: method for method in (data["across"] or {}).get("methods", ())}
    for name, method in methods.items():
        rows.append(
            [_ALL_TASKS, name, method["seeds"], "interquartile mean", method["mean"], *method["interval"]]
        )
    for series in data["across"]["profile"]["series"] if methods else ():
        about, none = (
            [_ALL_TASKS, series["name"], methods[series["name"]]["seeds"]],
            [None] * len(series["x"]),
        )
        points = zip(series["x"], series["y"], series["low"] or none, series["high"] or none, strict=True)
        rows += ([*about, f"share above {x:g}", *values] for x, *values in points)
    text = io.StringIO()
    # A spreadsheet would run text that starts like a formula.
    csv.writer(text).writerows(
        [re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", each) if isinstance(each, str) else each for each in row]
        for row in rows
    )
    return text.getvalue()


def _tables(data: Record) -> Iterator[_Table]:
    for task, evaluation, trained, baselines in _evaluations(data):
        (first, *others), key = [Metric(**label) for label in evaluation["labels"]], evaluation["headline"]
        rows = [
            ["policy", "seeds", *map(heading, [first, *others]), *(f"minus {name}" for name in baselines)]
        ]
        for policy, own in (*trained.items(), *baselines.items()):
            metrics, gaps = own["metrics"], own.get("differences", {})
            spread = margin(metrics[key], own["intervals"][key], key.endswith("_rate"))
            cells = [metric_text(metrics, first) + spread, *(metric_text(metrics, each) for each in others)]
            cells += [with_margin(gaps[name], signed=True) if name in gaps else "" for name in baselines]
            rows.append([policy, str(own.get("seeds", "")), *cells])
        rows += (
            [name, "", number(value), *[""] * (len(rows[0]) - 3)]
            for name, value in _limits(evaluation).items()
        )
        sample = (
            f"{evaluation['episodes']:,} fresh episodes"
            if evaluation["episodes"]
            else "Held-out recorded episodes"
        )
        yield _Table(
            task, rows, f"{sample}. Intervals are at 95%, over episodes and seeds. Differences are paired."
        )
    if across := data["across"]:
        rows = [[each["name"], str(each["seeds"]), with_margin(each)] for each in across["methods"]]
        yield _Table(
            "Across tasks", [["method", "seeds", "interquartile mean"], *rows] * bool(rows), across["note"]
        )


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def as_markdown(data: Record) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~#!@:]", r"\\\g<0>", _one_line(text))

    parts = []
    for table in _tables(data):
        lines = [f"| {' | '.join(map(plain, row))} |" for row in table.rows]
        lines[1:1] = ["|---|" + "--:|" * (len(row) - 1) for row in table.rows[:1]]
        parts += [f"## {plain(table.title)}", "\n".join(lines), plain(table.note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(data: Record) -> str:
    def plain(text: str) -> str:
        return re.sub("-(?=-)", "-{}", "".join(_TEX.get(char, char) for char in _one_line(text)))

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for table in _tables(data):
        if not table.rows:
            lines.append(f"% {_one_line(table.note)}")
            continue
        head, *body = (" & ".join(map(plain, row)) + r" \\" for row in table.rows)
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{plain(table.title)}. {plain(table.note)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"
