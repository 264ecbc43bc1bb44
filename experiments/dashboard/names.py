"""Short names that tell a report's runs, variants and tasks apart."""

import collections
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rllib_envs.experiments.evaluation.printing import setting_text
from rllib_envs.utils.storage import as_given

Task = tuple[str, Mapping[str, Any]]  # an env, and its arguments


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
    own = " ".join([group["label"], *chosen]).strip()
    return own if is_alone and own else f"{run} {own}".strip()


def task_names(tasks: Sequence[Task]) -> list[str]:
    """The env, with the arguments that set it apart from the report's other tasks on that env."""

    def text(value: Any) -> str:
        return json.dumps(value, sort_keys=True, default=str)

    names, seen = [], dict[str, list[str]]()
    for env, arguments in tasks:
        others = [theirs for other, theirs in tasks if other == env]
        own = [
            f"{key} {value.get('name', 'of its own') if isinstance(value, dict) else value}"
            for key, value in sorted(arguments.items())
            if any(text(theirs.get(key)) != text(value) for theirs in others)
        ]
        alike = seen.setdefault(name := ", ".join([env or "Results", *own]), [])
        if text(arguments) not in alike:
            alike.append(text(arguments))
        names.append(f"{name} ({place + 1})" if (place := alike.index(text(arguments))) else name)
    return names
