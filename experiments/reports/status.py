"""Whether a report's runs are still training, and when their files last changed."""

import collections
import datetime
from collections.abc import Sequence
from pathlib import Path

from rllib_envs.experiments.reports.blocks import Record
from rllib_envs.experiments.runs.store import is_run
from rllib_envs.utils import storage
from rllib_envs.utils.files import is_locked

_PATTERNS = ("*.json", "*/result.json", "*/failure.txt")


def changes(sources: Sequence[Path]) -> dict[Path, float]:
    """The files that a page is made from, each with its time."""
    found = [file for source in sources for pattern in _PATTERNS for file in source.glob(pattern)]
    files = [file for file in (*sources, *found) if file.is_file()]
    return {file: file.stat().st_mtime for file in files if not file.name.startswith("experiment_state")}


def _state(run: Record, source: Path, is_watched: bool) -> str:
    """A writer holds its run's lock until it dies, but only a watcher on its machine can tell that."""
    can_tell = is_watched and not storage.mirror_of(source) and (is_run(source) or source.is_file())
    if can_tell and is_locked(source):
        return "Following live"
    states = {trial["state"] for group in run["groups"] for trial in group["trials"]}
    if "failed" in states:
        return "Failed" if "finished" not in states else "Some trials failed"
    if states <= {"finished"} and (run.get("evaluation") or not is_run(source)):
        return "Finished"
    return "Stopped before the end" if can_tell else "Unfinished"


def status(runs: Sequence[Record], sources: Sequence[Path], is_watched: bool) -> str:
    names = collections.defaultdict[str, list[str]](list)
    for run, source in zip(runs, sources, strict=True):
        names[_state(run, source, is_watched)].append(run["name"])
    states = [state if len(names) == 1 else f"{state}: {', '.join(each)}" for state, each in names.items()]
    latest = datetime.datetime.fromtimestamp(max(changes(sources).values(), default=0)).astimezone()
    return f"{'. '.join(states)}. The files last changed at {latest:%Y-%m-%d %H:%M:%S %Z}."
