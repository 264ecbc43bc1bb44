"""The final evaluations as CSV, Markdown or LaTeX. Names that users chose stay text in each."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rllib_envs.experiments.evaluation.printing import (
    heading,
    headline_text,
    limits_in,
    metric_text,
    number,
    with_margin,
)
from rllib_envs.experiments.evaluation.result import Evaluation, Scores, metrics_in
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


def _evaluations(
    data: Record,
) -> Iterator[tuple[str, Evaluation, dict[str, Scores], dict[str, Scores], list[str]]]:
    """Yields, for each set of runs that played the same episodes: its task, evaluation, policies, baselines and notes."""
    if unfinished := [run["name"] for run in data["runs"] if not run.get("evaluation")]:
        raise InputError(
            f"{', '.join(unfinished)} has no final evaluation to put in a table; resume it, or draw its curves alone"
        )
    alike: dict[str, list[Record]] = {}
    for run in data["runs"]:
        alike.setdefault(run["evaluation"]["table"], []).append(run)
    for runs in alike.values():
        groups = sorted((g for run in runs for g in run["groups"] if g.get("final")), key=lambda g: g["rank"])
        trained = {g["name"] + (" (winner)" if g.get("is_winner") else ""): g["final"] for g in groups}
        baselines = {name: each for run in runs for name, each in run["evaluation"]["baselines"].items()}
        notes = list(dict.fromkeys(note for run in runs for note in run["evaluation"]["notes"]))
        yield (
            runs[0]["task"],
            runs[0]["evaluation"],
            trained,
            baselines | runs[0]["evaluation"]["baselines"],
            notes,
        )


def as_csv(data: Record) -> str:
    """A row for each number."""
    rows: list[list[Any]] = [["task", "policy", "seeds", "metric", "mean", "low", "high"]]
    for task, evaluation, trained, baselines, _ in _evaluations(data):
        for policy, scores in (*trained.items(), *baselines.items()):
            about = [task, policy, scores.get("seeds")]
            rows += (
                [*about, name, scores["metrics"][name], *ends] for name, ends in scores["intervals"].items()
            )
            for rival, gap in scores.get("differences", {}).items():
                rows.append(
                    [*about, f"{evaluation['headline']} minus {rival}", gap["mean"], *gap["interval"]]
                )
        for name, limit in limits_in(evaluation).items():
            rows.append([task, name, None, evaluation["headline"], limit, None, None])
        for name in ("episodes", "unscored_episodes") if evaluation["unscored_episodes"] else ():
            rows.append([task, ", ".join(trained), None, name, evaluation.get(name), None, None])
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
    for task, evaluation, trained, baselines, notes in _evaluations(data):
        metrics = metrics_in(evaluation)
        rows = [["policy", "seeds", *map(heading, metrics), *(f"minus {name}" for name in baselines)]]
        for policy, scores in (*trained.items(), *baselines.items()):
            gaps = scores.get("differences", {})
            cells = [
                headline_text(scores, evaluation),
                *(metric_text(scores["metrics"], each) for each in metrics[1:]),
            ]
            cells += [with_margin(gaps[name], signed=True) if name in gaps else "" for name in baselines]
            rows.append([policy, str(scores.get("seeds", "")), *cells])
        rows += (
            [name, "", number(value), *[""] * (len(rows[0]) - 3)]
            for name, value in limits_in(evaluation).items()
        )
        sample = (
            f"{evaluation['episodes']:,} fresh episodes"
            if evaluation["episodes"]
            else "Held-out recorded episodes"
        )
        method = f"{sample}. Intervals are at 95%, over episodes and seeds. Differences are paired."
        yield _Table(task, rows, " ".join([method, *notes]))
    if across := data["across"]:
        rows = [[each["name"], str(each["seeds"]), with_margin(each)] for each in across["methods"]]
        yield _Table(
            "Across tasks", rows and [["method", "seeds", "interquartile mean"], *rows], across["note"]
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
