"""Exact metrics over episodes' outcomes, from counts and sums that merge across runners."""

import difflib
import json
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rllib_envs.utils.errors import InputError

# An outcome's names, each with `bool`, `float` or the strings that a label can be.
OutcomeSchema: TypeAlias = Mapping[str, type | Sequence[str]]
Ranges: TypeAlias = Mapping[str, tuple[Any, Any]]  # each numeric outcome's least and most
Columns: TypeAlias = Mapping[str, NDArray[Any]]

NO_SCORE = -1e30  # until an episode has ended; finite, because NaN wins Tune's rankings
MAX_LABEL_VALUES = 100
OTHER_LABEL = "other"

_Group: TypeAlias = tuple[str, str]
_Totals: TypeAlias = tuple[float, float, float, float]  # count, sum, least, greatest
_ALL: _Group = ("", "")
_NO_VALUES: _Totals = (0, 0.0, math.inf, -math.inf)
# What an outcome's values have shown it to be. Each overrules those before it, and only a flag is a rate.
_ZERO_OR_ONE, _FLAG, _NUMBER = range(3)


class WrongOutcome(InputError, TypeError):
    """An env's outcome is not what it declares, or cannot be counted."""


class Share(float):
    """The share of agents for which a flag is set. It is reported as the flag would be."""


def outcomes_in(infos: Mapping[Any, Any]) -> dict[Any, Mapping[str, Any]]:
    """Each agent's, from a multi-agent step. One that is given for all is under `__common__`."""
    infos = {**infos, "__common__": infos} if "outcome" in infos else infos
    return {
        agent: info["outcome"]
        for agent, info in infos.items()
        if isinstance(info, Mapping) and isinstance(info.get("outcome"), Mapping)
    }


def joint_outcome(outcomes: Mapping[Any, Mapping[str, Any]]) -> dict[str, Any]:
    """Each agent's values as `AGENT_NAME`, and their mean as `NAME`. What is under None is for all."""
    by_agent = {agent: outcome for agent, outcome in outcomes.items() if agent is not None}
    joint = {f"{agent}_{name}": value for agent, each in by_agent.items() for name, value in each.items()}
    for name, column in as_columns(list(by_agent.values())).items():
        values = [value for value in column.tolist() if value is not None and value == value]
        if not values or any(isinstance(value, str) for value in values):
            joint |= {name: values[0]} if len(set(values)) == 1 else {}
        else:
            mean = float(as_floats(name, np.array(values, object)).mean())
            is_flag = all(isinstance(value, bool | np.bool_) for value in values)
            joint[name] = values[0] if len(set(values)) == 1 else Share(mean) if is_flag else mean
    return joint | dict(outcomes.get(None, {}))


def outcome_text(outcome: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {v:.6g}" if isinstance(v, float) else f"{name} {v}" for name, v in outcome.items()
    )


def schema_of(fields: DTypeLike) -> dict[str, type]:
    record = np.dtype(fields)
    return {name: bool if record[name] == np.bool_ else float for name in record.names or ()}


def schema_declared_by(env: Any) -> OutcomeSchema | None:
    """The one that the outermost wrapper declares, or else the env's own."""
    layer = env
    while layer is not None and not hasattr(layer, "outcome_schema"):
        layer = getattr(layer, "__dict__", {}).get("env")  # the innermost may be a C++ object
    return getattr(env.unwrapped if layer is None else layer, "outcome_schema", None)


def check_outcome(outcome: Mapping[str, Any], schema: OutcomeSchema) -> None:
    """Every declared name has to be there, and of its kind. NaN or None means that it does not apply."""
    for name, kind in schema.items():
        if name not in outcome:
            close = difflib.get_close_matches(name, map(str, outcome.keys() - schema.keys()), n=1)
            raise WrongOutcome(
                f'outcome_schema declares {name!r}, and info["outcome"] lacks it'
                + "".join(f"; it has {each!r}" for each in close)
            )
        value = outcome[name]
        if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
            continue
        is_flag = isinstance(value, bool | np.bool_)
        if kind is bool:
            fits, wanted = is_flag, "a boolean"
        elif isinstance(kind, type) and kind is not str:
            fits, wanted = isinstance(value, numbers.Real) and not is_flag, "a number"
        else:
            fits, wanted = isinstance(value, str), "a string"
        if not fits:
            raise WrongOutcome(
                f'outcome_schema declares {name!r} as {wanted}, and info["outcome"] has {value!r}'
            )


def as_columns(outcomes: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[Any]]:
    names = dict.fromkeys(name for outcome in outcomes for name in outcome)
    return {name: as_objects(_scalar(outcome.get(name)) for outcome in outcomes) for name in names}


def as_objects(items: Iterable[object]) -> NDArray[Any]:
    return np.fromiter(items, object)


def _scalar(value: Any) -> Any:
    """An array or a tensor of one element stands for that element."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


class Tally:
    def __init__(self, schema: OutcomeSchema | None = None) -> None:
        self._kinds: dict[str, int] = {}
        self._episodes: dict[_Group, int] = {_ALL: 0}
        self._totals: dict[_Group, dict[str, _Totals]] = {_ALL: {}}
        for name, kind in (schema or {}).items():
            if isinstance(kind, type):
                self._kinds |= {} if kind is str else {name: _FLAG if kind is bool else _NUMBER}
            else:
                for value in kind:
                    self._add_group((name, value), 0, {})

    def add(self, columns: Columns, episodes: int) -> None:
        """Count `episodes` outcomes. NaN and None are left out of a metric, and a string is counted as a label."""
        numbers: dict[str, NDArray[np.float64]] = {}
        labels: dict[str, NDArray[Any]] = {}
        for name, column in columns.items():
            types = set(map(type, column.tolist())) if column.dtype == object else {column.dtype.type}
            values = as_floats(name, column)
            if any(issubclass(each, str) for each in types):
                labels[name] = column
            if name not in labels or not np.isnan(values).all():
                numbers[name] = values
                self._note_kind(name, _kind_of(types, values))
        table = np.array(list(numbers.values())).reshape(len(numbers), episodes)
        if np.isinf(table).any():
            name = next(name for name, column in numbers.items() if np.isinf(column).any())
            raise WrongOutcome(f'info["outcome"][{name!r}] is infinite; give NaN where it does not apply')
        overall = _totals(numbers, table)
        self._add_group(_ALL, episodes, overall)
        for name, column in labels.items():
            for value in sorted(value for value in set(column.tolist()) if isinstance(value, str)):
                rows = column == value
                totals = overall if rows.all() else _totals(numbers, table[:, rows])
                self._add_group((name, str(value)), int(rows.sum()), totals)

    def dumps(self) -> str:
        groups = [[*group, self._episodes[group], totals] for group, totals in self._totals.items()]
        return json.dumps([self._kinds, groups])

    def merge(self, dumped: str) -> None:
        kinds, groups = json.loads(dumped)
        for name, kind in kinds.items():
            self._note_kind(name, kind)
        for name, value, episodes, totals in groups:
            self._add_group((name, value), episodes, totals)

    def clear(self) -> None:
        """Forget the episodes but keep every key, so that metrics never vanish from results."""
        self._episodes = dict.fromkeys(self._episodes, 0)
        self._totals = {group: {} for group in self._totals}

    def metrics(self) -> dict[str, Any]:
        metrics = self._metrics(_ALL)
        for name, value in self._totals:
            if (name, value) != _ALL:
                metrics.setdefault(f"by_{name}", {})[value] = self._metrics((name, value))
        return metrics

    def _note_kind(self, name: str, kind: int) -> None:
        self._kinds[name] = max(self._kinds.get(name, kind), kind)

    def _metrics(self, group: _Group) -> dict[str, Any]:
        metrics: dict[str, Any] = {"episodes": self._episodes[group]}
        for name, kind in self._kinds.items():
            count, total, least, greatest = self._totals[group].get(name, _NO_VALUES)
            mean, least, greatest = (total / count, least, greatest) if count else (math.nan,) * 3
            if kind == _FLAG:
                metrics[f"{name}_rate"] = mean
            else:
                metrics |= {f"{name}_mean": mean, f"{name}_min": least, f"{name}_max": greatest}
        return metrics

    def _add_group(self, group: _Group, episodes: int, totals: Mapping[str, _Totals]) -> None:
        if group not in self._totals and sum(g[0] == group[0] for g in self._totals) >= MAX_LABEL_VALUES:
            group = (group[0], OTHER_LABEL)
        self._episodes[group] = self._episodes.get(group, 0) + episodes
        known = self._totals.setdefault(group, {})
        for name, new in totals.items():
            old = known.get(name, _NO_VALUES)
            known[name] = (old[0] + new[0], old[1] + new[1], min(old[2], new[2]), max(old[3], new[3]))


def _kind_of(types: set[type], values: NDArray[np.float64]) -> int:
    if types == {np.bool_} or Share in types:
        return _FLAG
    if np.nansum(np.abs(values) * np.abs(values - 1) > 0):
        return _NUMBER
    return _FLAG if types & {bool, np.bool_} else _ZERO_OR_ONE


def as_floats(name: str, column: NDArray[Any]) -> NDArray[np.float64]:
    """With NaN for None and for strings, even those that spell a number."""
    if column.dtype.kind in "OU":
        column = as_objects(None if isinstance(value, str) else value for value in column.tolist())
    try:
        return column.astype(np.float64).reshape(len(column))
    except (TypeError, ValueError):
        raise WrongOutcome(f'info["outcome"][{name!r}] must be a boolean, a number or a string') from None


def _totals(names: Iterable[str], table: NDArray[np.float64]) -> dict[str, _Totals]:
    present = ~np.isnan(table)
    rows = zip(
        present.sum(axis=1).tolist(),
        np.where(present, table, 0.0).sum(axis=1).tolist(),
        np.fmin.reduce(table, axis=1, initial=math.inf).tolist(),
        np.fmax.reduce(table, axis=1, initial=-math.inf).tolist(),
        strict=True,
    )
    return dict(zip(names, rows, strict=True))
