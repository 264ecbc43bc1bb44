"""The page: our script and the plotting library's, around the data."""

import importlib.resources
import string
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rllib_envs.experiments.dashboard.data import page_data
from rllib_envs.experiments.runs.store import as_paths
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import replace_file, to_json, writing

_HERE = Path(__file__).parent
_SCRIPTS = ("elements.js", "charts.js", "curves.js", "results.js", "inside.js", "main.js")


def html(data: dict[str, Any]) -> str:
    return string.Template((_HERE / "page.html").read_text("utf-8")).substitute(
        style=(_HERE / "page.css").read_text("utf-8"),
        data=to_json(data, None).replace("<", "\\u003c"),  # so that no text can end the element
        plotly=(importlib.resources.files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
        script="\n".join((_HERE / name).read_text("utf-8") for name in _SCRIPTS),
    )


def report(runs: Source | Iterable[Source], out: Source | None = None) -> Path:
    """Write the dashboard for runs, Tune experiments or files of transcripts, and return its path.

    Args:
        runs: One source or several, which the page compares.
        out: The HTML file. By default, `report.html` in the one folder given, or else in the working directory.
    """
    sources = as_paths(runs)
    default = sources[0] if len(sources) == 1 and sources[0].is_dir() else Path()
    path = (default / "report.html").resolve() if out is None else storage.place_of(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is one HTML file, so {path} should end in .html")
    page = html(page_data(sources))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, page)
    storage.publish(path)
    return path
