"""A space's values over time: an array, a list of strings, or a dict or tuple of such columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from gymnasium import Space, spaces

from rllib_envs.core.compiled import Array

Column: TypeAlias = Any


def map_leaves(space: Space[object], function: Callable[..., object], *columns: Column) -> Column:
    if isinstance(space, spaces.Dict):
        return {
            key: map_leaves(part, function, *(c[key] for c in columns)) for key, part in space.spaces.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(
            map_leaves(part, function, *(c[index] for c in columns)) for index, part in enumerate(space)
        )
    return function(space, *columns)


def leaves(space: Space[object], *columns: Column) -> list[tuple[Any, ...]]:
    """Each simple space, with its part of every column."""
    found: list[tuple[Any, ...]] = []
    map_leaves(space, lambda *leaf: found.append(leaf), *columns)
    return found


def cast(space: Space[object], column: Column, steps: int) -> Column:
    """In the space's types. Raises ValueError unless it holds this many values of the space's shape."""

    def cast_leaf(leaf: Space[object], values: Column) -> Column:
        if len(values) != steps:
            raise ValueError(f"{len(values)} values where {steps} were expected")
        if isinstance(leaf, spaces.Text):
            return list(values)
        given = np.asarray(values)
        if given.dtype.kind == "f" and np.dtype(leaf.dtype).kind in "iub" and (given != np.rint(given)).any():
            raise ValueError("some are not whole numbers")
        return given.astype(leaf.dtype, copy=False).reshape(steps, *(leaf.shape or ()))

    return map_leaves(space, cast_leaf, column)


def stack(space: Space[object], rows: Sequence[object]) -> Column:
    return cast(space, map_leaves(space, lambda _, *values: values, *rows), len(rows))


def copied_rows(space: Space[object], column: Column) -> list[object]:
    if isinstance(column, np.ndarray):
        return list(column.copy())
    if isinstance(space, spaces.Dict):
        parts = [copied_rows(part, column[key]) for key, part in space.spaces.items()]
        return [dict(zip(space.spaces, row, strict=True)) for row in zip(*parts, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(copied_rows, space, column), strict=True))
    return list(column)


def space_like(value: object) -> Space[object]:
    """For observations whose file gives no space: the same shapes, with no bounds."""
    if isinstance(value, Mapping):
        return spaces.Dict({key: space_like(part) for key, part in value.items()})
    if isinstance(value, tuple):
        return spaces.Tuple(map(space_like, value))
    array = np.asarray(value)
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape, np.float32 if array.dtype == np.float32 else np.float64)


def action_space_for(actions: Array) -> Space[object]:
    """For actions whose file gives no space. Integers are choices, up to the greatest that was taken."""
    if actions.dtype.kind == "f":
        return space_like(actions[0])
    low, high = np.minimum(actions.min(axis=0), 0).astype(np.int64), actions.max(axis=0).astype(np.int64)
    if actions.ndim == 1:
        return spaces.Discrete(int(high - low) + 1, start=int(low))
    return spaces.MultiDiscrete(high - low + 1, start=low)


def outside(space: Space[object], actions: Array) -> Array:
    """For each row of numbers, whether the space lacks it."""
    size = int(np.prod(space.shape or ()))
    if (rows := actions.reshape(len(actions), -1)).shape[1] != size:
        return np.ones(len(rows), np.bool_)
    if isinstance(space, spaces.Box):
        low, high, slack = space.low.ravel(), space.high.ravel(), 1e-6 * np.abs(rows)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low, slack = np.ravel(space.start), np.zeros(size)
        high = low + np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high, slack = np.zeros(size), np.ones(size), np.zeros(size)
    else:
        return np.ones(len(rows), np.bool_)
    is_fraction = (rows != np.rint(rows)) & np.issubdtype(space.dtype, np.integer)
    return np.asarray(((rows < low - slack) | (rows > high + slack) | is_fraction).any(axis=1))


def widened(space: Space[object], *recorded: Column) -> Space[object]:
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


def _is_bounded(space: Space[object]) -> TypeGuard[spaces.Box]:
    return (
        isinstance(space, spaces.Box) and space.is_bounded() and np.issubdtype(space.low.dtype, np.floating)
    )


def normalised(space: Space[object], actions: Column) -> Column:
    """RLlib's modules, and so its recordings, hold a bounded Box's actions on [-1, 1]."""
    if not _is_bounded(space):
        return actions
    return (
        2 * (actions - space.low) / np.where(space.high > space.low, space.high - space.low, 1) - 1
    ).astype(space.dtype)


def denormalised(space: Space[object], actions: Column) -> Column:
    if not _is_bounded(space):
        return actions
    return (
        (space.low + (actions + 1) * (space.high - space.low) / 2)
        .clip(space.low, space.high)
        .astype(space.dtype)
    )
