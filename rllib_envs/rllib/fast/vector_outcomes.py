"""Outcomes from Gymnasium's vector infos, where `_name` says which envs gave `name`."""

from typing import Any

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.outcomes import OutcomeSchema, check_outcome


def rows_with_outcomes(info: dict[str, Any], finished: Array) -> Array:
    if not isinstance(info.get("outcome"), dict):
        return finished[:0]
    return finished[info["_outcome"][finished]] if "_outcome" in info else finished


def check_vector_outcomes(
    info: dict[str, Any], finished: Array, terminated: Array, schema: OutcomeSchema
) -> None:
    given, outcome = rows_with_outcomes(info, finished), info.get("outcome", {})
    if terminated[np.setdiff1d(finished, given)].any():
        check_outcome({}, schema)
    names = [name for name in outcome if not name.startswith("_")]
    for row in given:
        check_outcome(
            {n: outcome[n][row] for n in names if f"_{n}" not in outcome or outcome[f"_{n}"][row]}, schema
        )


def copied_outcomes(outcome: dict[str, Any], rows: Array) -> dict[str, Array]:
    """At once, since an env may fill the same arrays again."""
    columns, checked = {}, None
    for name, values in outcome.items():
        if not name.startswith("_"):
            columns[name], given = np.asarray(values)[rows], outcome.get(f"_{name}")
            if given is None or given is checked or given[rows].all():
                checked = given
            else:
                columns[name] = np.where(given[rows], columns[name].astype(object), np.nan)
    return columns


def joined_outcomes(steps: list[tuple[int, dict[str, Array]]]) -> dict[str, Array]:
    columns = {}
    for name in dict.fromkeys(name for _, outcome in steps for name in outcome):
        parts = [outcome[name] if name in outcome else np.full(count, np.nan) for count, outcome in steps]
        # Joining booleans to floats would lose what they were.
        mixed = len({part.dtype for part in parts}) > 1
        columns[name] = np.concatenate([part.astype(object) for part in parts] if mixed else parts)
    return columns
