"""Learning curves, and the comparison across tasks, as one picture. This needs no browser and no screen."""

import io
import math
import textwrap
from typing import Any

import numpy as np

from rllib_envs.experiments.evaluation.intervals import seeds_margin
from rllib_envs.experiments.reports.blocks import Record
from rllib_envs.experiments.reports.learning import levels
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.terminal import printable

_COLUMNS, _PANEL_INCHES, _NAMED_CURVES = 3, (4.6, 3.7), 10
_STYLE = {
    "text.parse_math": False,  # a name with two dollar signs is not a formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # journals refuse the default
    "svg.fonttype": "none",
}


def as_picture(data: Record, kind: str) -> bytes:
    matplotlib, tasks = require("matplotlib", "plot"), dict[tuple[str, str], list[Record]]()
    for run in data["runs"]:
        if any(trial["curves"]["score"] for group in run["groups"] for trial in group["trials"]):
            tasks.setdefault((run["task"], run["env"]), []).append(run)
    if not tasks:
        raise InputError("there are no learning curves to draw: nothing here has been trained")
    across = data["across"] if data["across"] and data["across"]["methods"] else None
    count = len(tasks) + (2 if across else 0)
    rows = math.ceil(count / _COLUMNS)
    columns = math.ceil(count / rows)
    with matplotlib.rc_context(_STYLE):
        size = _PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows
        figure = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
        panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        for axes, ((task, _), runs) in zip(panels, tasks.items(), strict=False):
            _curves(axes, task, runs)
        if across:
            _across(panels[-2], panels[-1], across)
        figure.savefig(picture := io.BytesIO(), format=kind, dpi=200)
    return picture.getvalue()


def _text(name: str) -> str:
    return textwrap.fill(printable(name), 48)


def _legend(axes: Any, lines: list[tuple[Any, str]]) -> None:
    """Below the axes, where it hides no curve."""
    names = [_text(name) for _, name in lines]
    columns = 3 if max(map(len, names)) < 16 else 2 if max(map(len, names)) < 26 else 1
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "ncols": columns}
    axes.legend([line for line, _ in lines], names, frameon=False, fontsize=8, **place)


def _over_seeds(trials: list[Record]) -> Any:
    """Steps, means and margins. As in the dashboard, seeds are matched point by point, and the mean needs them all."""
    curves = [trial["curves"]["score"] for trial in trials if trial["curves"]["score"]]
    points = []
    for reached in zip(*(zip(each["steps"], each["score"], strict=True) for each in curves), strict=False):
        steps, scores = np.array(reached, np.float64).T
        if not np.isnan(scores).any():
            points.append((steps.mean(), scores.mean(), seeds_margin(scores) if len(scores) > 1 else 0.0))
    return np.array(points).reshape(-1, 3).T


def _curves(axes: Any, task: str, runs: list[Record]) -> None:
    groups = [
        g for run in runs for g in run["groups"] if any(trial["curves"]["score"] for trial in g["trials"])
    ]
    lines, bands = [], []
    for place, group in enumerate(sorted(groups, key=lambda group: group["rank"])):
        steps, means, margins = _over_seeds(group["trials"])
        if place < _NAMED_CURVES:
            lines.append(
                (*axes.plot(steps, means, f"C{place}", marker="o" if len(steps) == 1 else ""), group["name"])
            )
            bands.append((steps, means - margins, means + margins))
        else:
            axes.plot(steps, means, color="0.8", linewidth=0.7, zorder=1)
    for place, (name, level) in enumerate(levels(runs, "score").items()):
        style = {"color": f"C{9 - place % 5}", "linestyle": (0, (1, 1.5, *(4, 1.5) * (place % 3)))}
        style = {"color": "black", "linestyle": "--"} if name == "bound" else style
        lines.append((axes.axhline(level, linewidth=1, **style), name))
    axes.autoscale_view()
    axes.set_ylim(axes.get_ylim())  # early bands over few seeds are wide, and would flatten everything else
    for place, band in enumerate(bands):
        axes.fill_between(*band, color=f"C{place}", alpha=0.2, linewidth=0)
    axes.xaxis.set_major_formatter(require("matplotlib.ticker", "plot").EngFormatter(sep=""))
    name = next((label["label"] for label in runs[0].get("labels", ())), "score")
    episodes = "validation" if runs[0].get("validated") else "training"
    axes.set(title=_text(task), xlabel="env steps", ylabel=_text(f"{name}, in {episodes}"))
    _legend(axes, lines)


def _across(means: Any, profiles: Any, across: Record) -> None:
    chart, lines = across["profile"], []
    colours = {series["name"]: f"C{place}" for place, series in enumerate(chart["series"])}
    for place, method in enumerate(across["methods"]):
        means.plot(
            np.array(method["interval"], np.float64),
            [place] * 2,
            color=colours[method["name"]],
            linewidth=10,
            alpha=0.4,
            solid_capstyle="butt",
        )
        means.plot(method["mean"], place, "|", color="black", markersize=14)
    means.set_yticks(range(len(colours)), [_text(method["name"]) for method in across["methods"]])
    means.set(
        title="Interquartile mean across tasks", xlabel=chart["x_label"], ylim=(len(colours) - 0.5, -0.5)
    )
    for series in chart["series"]:
        colour = colours[series["name"]]
        lines.append((*profiles.plot(series["x"], series["y"], colour), series["name"]))
        if series["low"]:
            profiles.fill_between(
                series["x"], series["low"], series["high"], color=colour, alpha=0.2, linewidth=0
            )
    profiles.set(title=chart["title"], xlabel=chart["x_label"], ylabel=chart["y_label"])
    means.set_xlim(profiles.get_xlim())
    _legend(profiles, lines)
