"""The final evaluations as CSV, Markdown or LaTeX. Names that users chose stay text in each."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from rllib_envs.experiments.evaluation.printing import limits_in
from rllib_envs.experiments.reports.across import across_table
from rllib_envs.experiments.reports.blocks import Record, Table
from rllib_envs.experiments.reports.results import Results
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import printable

_ALL_TASKS = "all tasks"
_TEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_TEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


def _results(data: Record) -> list[Results]:
    if unfinished := [run["name"] for run in data["runs"] if not run.get("evaluation")]:
        raise InputError(
            f"{', '.join(unfinished)} has no final evaluation to put in a table; resume it, or draw its curves alone"
        )
    return Results.of(data["runs"])


def as_csv(data: Record) -> str:
    """A row for each number."""
    rows: list[list[Any]] = [["task", "policy", "seeds", "metric", "mean", "low", "high"]]
    for results in _results(data):
        task, evaluation, trained = (
            results.task,
            results.evaluation,
            ", ".join(each["name"] for each in results.groups),
        )
        for policy, scores in results.policies():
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
            rows.append([task, trained, None, name, evaluation.get(name), None, None])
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


def _tables(data: Record) -> Iterator[tuple[str, list[list[str]], str]]:
    """Yields each one's title, its rows under their headings, and its note."""
    tables: list[tuple[str, Table]] = [(results.task, results.table()) for results in _results(data)]
    if data["across"]:
        tables.append(("Across tasks", across_table(data["across"])))
    for title, table in tables:
        rows = [[cell.text for cell in row.cells] for row in table.rows]
        filled = [[*row, *("" for _ in table.headings[len(row) :])] for row in rows]
        yield title, filled and [[*table.headings], *filled], " ".join(table.notes)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def as_markdown(data: Record) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~#!@:]", r"\\\g<0>", _one_line(text))

    parts = []
    for title, rows, note in _tables(data):
        lines = [f"| {' | '.join(map(plain, row))} |" for row in rows]
        lines[1:1] = ["|---|" + "--:|" * (len(row) - 1) for row in rows[:1]]
        parts += [f"## {plain(title)}", "\n".join(lines), plain(note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(data: Record) -> str:
    def plain(text: str) -> str:
        return re.sub("-(?=-)", "-{}", "".join(_TEX.get(char, char) for char in _one_line(text)))

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for title, rows, note in _tables(data):
        if not rows:
            lines.append(f"% {_one_line(note)}")
            continue
        head, *body = (" & ".join(map(plain, row)) + r" \\" for row in rows)
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{plain(title)}. {plain(note)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"
