"""Short names that tell a report's runs, variants and tasks apart."""

import collections
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rllib_envs.experiments.evaluation.formats import setting_text
from rllib_envs.utils.storage import as_given


class Task(NamedTuple):
    env: str
    arguments: Mapping[str, Any]
    episodes_id: str  # which alone decides whether two are the same


def run_names(sources: Sequence[Path]) -> list[str]:
    """As many of each path's last parts as it takes."""
    paths = [str(as_given(source)).split("/") for source in sources]
    ends = collections.Counter("/".join(path[start:]) for path in paths for start in range(len(path)))
    return [
        next(
            (end for at in reversed(range(len(path))) if ends[end := "/".join(path[at:])] == 1),
            "/".join(path),
        )
        for path in paths
    ]


def group_name(run: str, group: Mapping[str, Any], is_alone: bool) -> str:
    chosen = [
        f"{key.split('.', 1)[-1]}={setting_text(value)}" for key, value in group.get("chosen", {}).items()
    ]
    name = " ".join([group["label"], *chosen]).strip()
    return name if is_alone and name else f"{run} {name}".strip()


def task_names(tasks: Sequence[Task]) -> list[str]:
    """The env, with the arguments that set it apart from the report's other tasks on that env."""

    def text(value: object) -> str:
        return json.dumps(value, sort_keys=True, default=str)

    distinct = {task.episodes_id: task for task in reversed(tasks)}
    names, counts = {}, collections.Counter[str]()
    for task in (distinct[each] for each in dict.fromkeys(task.episodes_id for task in tasks)):
        others = [other.arguments for other in distinct.values() if other.env == task.env]
        differing = [
            f"{key} {value.get('name', 'of its own') if isinstance(value, dict) else value}"
            for key, value in sorted(task.arguments.items())
            if any(text(theirs.get(key)) != text(value) for theirs in others)
        ]
        counts[name := ", ".join([task.env or "Results", *differing])] += 1
        names[task.episodes_id] = f"{name} ({counts[name]})" if counts[name] > 1 else name
    return [names[task.episodes_id] for task in tasks]
