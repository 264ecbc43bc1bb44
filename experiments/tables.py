"""Figures as terminal text."""

import math
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_HEADINGS = {
    "deal": "deals",
    "compression_ratio": "compression ratio",
    "beat_any_baseline": "beats any baseline",
    "beat_best_baseline": "beats best baseline",
}


def plain_console(*, stderr: bool = False) -> Console:
    """Prints text as it is: no markup, and no wrapping that would break a path."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.file = console.file  # stays on this stream when Ray's output is redirected
    if not console.is_terminal:
        console.width = 140
    return console


def heading(name: str) -> str:
    return _HEADINGS.get(name, name.replace("_", " "))


def number(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 10 else f"{value:.3f}"


def figure(figures: Mapping[str, Any], name: str) -> str:
    value = figures.get(f"{name}_rate", figures.get(f"{name}_mean", math.nan))
    if math.isnan(value):
        return "-"
    if f"{name}_rate" in figures:
        return f"{value:.1%}"
    return f"${value:,.{0 if value >= 100 else 2}f}" if name == "deal_price" else number(value)


def _margin(interval: tuple[float, float]) -> str:
    return "" if math.isnan(interval[0]) else f" ± {number((interval[1] - interval[0]) / 2)}"


def print_evaluation(console: Console, summary: Mapping[str, Any]) -> None:
    shown, headline, trials = summary["shown"], summary["headline"], summary["trials"]
    algorithm = summary.get("algorithm", "PPO")
    table = Table("policy", box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].no_wrap = True
    for name in shown:
        table.add_column(heading(name), justify="right", no_wrap=name == shown[0])

    def add(label: str, row: Mapping[str, Any], style: str = "") -> None:
        cells = [figure(row["metrics"], name) for name in shown]
        table.add_row(label, cells[0] + _margin(row["intervals"][headline]), *cells[1:], style=style)

    for trial in trials:
        add(trial.get("policy") or f"{algorithm}, seed {trial['seed']}", trial, "bold")
    if len(trials) > 1:
        add(f"{algorithm}, {len(trials)} seeds", summary["over_seeds"], "bold")
    for name, row in summary["baselines"].items():
        add(name, row)
    if summary["bound"] is not None:
        table.add_row("bound", number(summary["bound"]))
    console.print(table, soft_wrap=False)

    rivals = {
        name: row["metrics"][headline] for name, row in summary["baselines"].items() if name != "oracle"
    }
    if rivals:
        best = max(rivals, key=rivals.__getitem__)
        for trial in trials:
            gap = trial["differences"][best]
            size = ("+" if gap["mean"] >= 0 else "") + number(gap["mean"]) + _margin(gap["interval"])
            console.print(f"Seed {trial['seed']} minus {best}, paired: {size}")
    split, held_out = summary["env_config"].get("split"), trials[0].get("held_out_episodes")
    samples = [
        f"{summary['episodes']:,} fresh episodes" + (f" of the {split} split" if split else "")
    ] * bool(summary["episodes"])
    samples += [f"{held_out:,} held-out recorded episodes"] if held_out else []
    console.print(f"{' and '.join(samples)}; ± is a 95% interval.")
