"""A space's values over time: an array, a list of strings, or a dict or tuple of such columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

Column: TypeAlias = Any


def map_leaves(space: Space[Any], function: Callable[..., Any], *columns: Column) -> Column:
    if isinstance(space, spaces.Dict):
        return {
            key: map_leaves(part, function, *(c[key] for c in columns)) for key, part in space.spaces.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(
            map_leaves(part, function, *(c[index] for c in columns)) for index, part in enumerate(space)
        )
    return function(space, *columns)


def leaves(space: Space[Any], *columns: Column) -> list[tuple[Any, ...]]:
    """Each simple space, with its part of every column."""
    found: list[tuple[Any, ...]] = []
    map_leaves(space, lambda *leaf: found.append(leaf), *columns)
    return found


def cast(space: Space[Any], column: Column, steps: int) -> Column:
    """In the space's types. Raises ValueError unless it holds this many values of the space's shape."""

    def cast_leaf(leaf: Space[Any], values: Any) -> Any:
        if len(values) != steps:
            raise ValueError(f"{len(values)} values where {steps} were expected")
        if isinstance(leaf, spaces.Text):
            return list(values)
        return np.asarray(values, leaf.dtype).reshape(steps, *(leaf.shape or ()))

    return map_leaves(space, cast_leaf, column)


def stack(space: Space[Any], rows: Sequence[Any]) -> Column:
    return cast(space, map_leaves(space, lambda _, *values: values, *rows), len(rows))


def copied_rows(space: Space[Any], column: Column) -> list[Any]:
    if isinstance(column, np.ndarray):
        return list(column.copy())
    if isinstance(space, spaces.Dict):
        parts = [copied_rows(part, column[key]) for key, part in space.spaces.items()]
        return [dict(zip(space.spaces, row, strict=True)) for row in zip(*parts, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(copied_rows, space, column), strict=True))
    return list(column)


def space_like(value: Any) -> Space[Any]:
    """For observations whose file gives no space: the same shapes, with no bounds."""
    if isinstance(value, Mapping):
        return spaces.Dict({key: space_like(part) for key, part in value.items()})
    if isinstance(value, tuple):
        return spaces.Tuple(map(space_like, value))
    array = np.asarray(value)
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape, np.float32 if array.dtype == np.float32 else np.float64)


def action_space_for(actions: Any) -> Space[Any]:
    """For actions whose file gives no space. Integers are choices, up to the greatest that was taken."""
    if actions.dtype.kind == "f":
        return space_like(actions[0])
    low, high = np.minimum(actions.min(axis=0), 0).astype(np.int64), actions.max(axis=0).astype(np.int64)
    if actions.ndim == 1:
        return spaces.Discrete(int(high - low) + 1, start=int(low))
    return spaces.MultiDiscrete(high - low + 1, start=low)


def outside(space: Space[Any], actions: Any) -> Any:
    """For each row of numbers, whether the space lacks it."""
    size = int(np.prod(space.shape or ()))
    if (rows := actions.reshape(len(actions), -1)).shape[1] != size:
        return np.ones(len(rows), np.bool_)
    if isinstance(space, spaces.Box):
        low, high, slack = space.low.ravel(), space.high.ravel(), 1e-6 * np.abs(rows)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        low, slack = np.ravel(getattr(space, "start", 0)), 0.0
        high = (
            low
            + np.ravel(
                2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", getattr(space, "n", 0))
            )
            - 1
        )
    else:
        return np.ones(len(rows), np.bool_)
    is_fraction = (rows != np.rint(rows)) & np.issubdtype(space.dtype, np.integer)
    return ((rows < low - slack) | (rows > high + slack) | is_fraction).any(axis=1)


def widened(space: Space[Any], *recorded: Column) -> Space[Any]:
    """Just enough to contain what was recorded: some envs declare a space that their observations leave."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            [(key, widened(part, *(c[key] for c in recorded))) for key, part in space.spaces.items()]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(widened(part, *(c[index] for c in recorded)) for index, part in enumerate(space))
    if isinstance(space, spaces.Discrete):
        values = np.concatenate([*recorded, [space.start, int(space.start) + int(space.n) - 1]])
        return spaces.Discrete(int(np.ptp(values)) + 1, start=int(values.min()))
    if isinstance(space, spaces.Box):
        values = np.concatenate([*recorded, [space.low, space.high]])
        return spaces.Box(
            np.nanmin(values, axis=0), np.nanmax(values, axis=0), space.shape, space.low.dtype.type
        )
    return space


def _is_bounded(space: Space[Any]) -> bool:
    return (
        isinstance(space, spaces.Box) and space.is_bounded() and np.issubdtype(space.low.dtype, np.floating)
    )


def normalised(space: Any, actions: Any) -> Any:
    """RLlib's modules, and so its recordings, hold a bounded Box's actions on [-1, 1]."""
    if not _is_bounded(space):
        return actions
    return (
        2 * (actions - space.low) / np.where(space.high > space.low, space.high - space.low, 1) - 1
    ).astype(space.dtype)


def denormalised(space: Any, actions: Any) -> Any:
    if not _is_bounded(space):
        return actions
    return (
        (space.low + (actions + 1) * (space.high - space.low) / 2)
        .clip(space.low, space.high)
        .astype(space.dtype)
    )
