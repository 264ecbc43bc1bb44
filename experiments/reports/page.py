"""The page: our script and the plotting library's, around the data."""

import functools
import importlib.resources
import json
import string
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rllib_envs.experiments.reports import plots, tables
from rllib_envs.experiments.reports.blocks import Record
from rllib_envs.experiments.reports.data import page_data
from rllib_envs.experiments.reports.layout import layout
from rllib_envs.experiments.reports.status import status
from rllib_envs.experiments.runs.store import as_paths
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import replace_file, to_json, writing

_STATIC = Path(__file__).with_name("static")
_SCRIPTS = ("elements", "tables", "charts", "zoom", "curves", "series", "episodes", "main")


def html(page: Record) -> str:
    return string.Template((_STATIC / "page.html").read_text("utf-8")).substitute(
        style=(_STATIC / "page.css").read_text("utf-8"),
        data=to_json(page, None).replace("<", "\\u003c"),  # so that no text can end the element
        plotly=(importlib.resources.files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
        script="\n".join((_STATIC / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
    )


_WRITERS: dict[str, Callable[[Any], str | bytes]] = {
    ".html": html,
    ".htm": html,
    ".csv": tables.as_csv,
    ".md": tables.as_markdown,
    ".tex": tables.as_latex,
    **{f".{kind}": functools.partial(plots.as_picture, kind=kind) for kind in ("svg", "pdf", "png")},
}


def report(runs: Source | Iterable[Source], out: Source | None = None) -> Path:
    """Write the dashboard, a table or a plot for runs, Tune experiments or files of transcripts, and return its path.

    Args:
        runs: One source or several, which the page compares.
        out: The file, whose ending chooses what to write: `.html` for the dashboard, `.csv`, `.md` or `.tex` for the
            results, and `.svg`, `.pdf` or `.png` for the curves. By default, `report.html` in the one folder given, or
            else in the working directory.
    """
    sources = as_paths(runs)
    default = sources[0] if len(sources) == 1 and sources[0].is_dir() else Path()
    path = (default / "report.html").resolve() if out is None else storage.place_of(out)
    if not (write := _WRITERS.get(path.suffix.lower())):
        raise InputError(f"{path} should end in {', '.join(_WRITERS)}")
    data = page_data(sources)
    if write is html:
        content: str | bytes = html(
            {**layout(data), "status": status(data["runs"], sources, is_watched=False)}
        )
    else:
        content = write(json.loads(to_json(data, None)))  # with None for every NaN
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content)
    storage.publish(path)
    return path
