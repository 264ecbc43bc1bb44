"""A NegMAS outcome space and utility function, as the numbered outcomes that our tactics play on."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError

MAX_OUTCOMES = 500_000
_GRID_OUTCOMES, _FEWEST_POINTS, _MOST_POINTS = 50_000, 3, 101


class Agenda:
    """Every outcome of a space. A range that is continuous or long is played on an even grid."""

    def __init__(self, space: Any) -> None:
        if not (issues := getattr(space, "issues", None)):
            raise InputError(f"the outcome space must be made of issues, and a {type(space).__name__} is not")
        self._space, self._is_range = space, [_is_range(issue) for issue in issues]
        listed = math.prod(issue.cardinality for issue in issues if not _is_range(issue))
        points = int((_GRID_OUTCOMES / listed) ** (1 / max(sum(self._is_range), 1)))
        points = min(max(points, _FEWEST_POINTS), _MOST_POINTS)
        sizes = [
            min(issue.cardinality, points) if _is_range(issue) else issue.cardinality for issue in issues
        ]
        if (count := math.prod(sizes)) > MAX_OUTCOMES:
            raise InputError(
                f"the outcome space is too large: {count:,} outcomes, and the limit is {MAX_OUTCOMES:,}"
            )
        self._values = [
            _grid(issue, size) if _is_range(issue) else list(issue.all)
            for issue, size in zip(issues, sizes, strict=True)
        ]
        self.sizes = np.array(sizes, np.int64)
        self.outcomes: list[tuple[Any, ...]] = list(itertools.product(*self._values))

    def number_of(self, offer: object) -> int | None:
        """The nearest listed outcome, or None for anything that is not in the space."""
        if not isinstance(offer, Sequence) or len(offer) != len(self._values):
            return None
        number = 0
        for value, values, is_range, issue in zip(
            offer, self._values, self._is_range, self._space.issues, strict=True
        ):
            if value in values:
                place = values.index(value)
            elif is_range and isinstance(value, int | float | np.number) and _holds(issue, float(value)):
                place = int(np.abs(np.subtract(values, value)).argmin())
            else:
                return None
            number = number * len(values) + place
        return number

    def utilities(self, ufun: Any) -> Array:
        """With NaN where the function gives nothing."""
        return np.array([ufun(outcome) for outcome in self.outcomes], np.float64)


def _is_range(issue: Any) -> bool:
    """NegMAS keeps a range's values as its two ends."""
    is_range = isinstance(issue.values, tuple) and issue.is_numeric()
    if not math.isfinite(issue.max_value - issue.min_value if issue.is_continuous() else issue.cardinality):
        raise InputError(f"the issue {issue.name!r} has no end to its values; give it a range or a list")
    return bool(is_range)


def _grid(issue: Any, size: int) -> list[Any]:
    points = np.linspace(issue.min_value, issue.max_value, size)
    return list((points if issue.is_continuous() else np.rint(points).astype(np.int64)).tolist())


def _holds(issue: Any, value: float) -> bool:
    return bool(issue.min_value <= value <= issue.max_value and (issue.is_continuous() or value.is_integer()))
