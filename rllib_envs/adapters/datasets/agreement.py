"""How close a policy's actions were to the recorded ones."""

import contextlib
import math

import numpy as np
from gymnasium import Space, spaces

from rllib_envs.adapters.datasets import columns
from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.core.compiled import Array

_MALFORMED = (ValueError, TypeError, LookupError, OverflowError)


def outcome_schema(space: Space[object]) -> dict[str, type]:
    metrics = {
        "action_error" if isinstance(leaf, spaces.Box) else "action_agreement"
        for (leaf,) in columns.leaves(space)
    }
    return dict.fromkeys([*sorted(metrics), "recorded_return", "steps", "invalid_actions"], float)


def _stacked(space: Space[object], actions: list[object]) -> columns.Column:
    def stack_leaf(leaf: Space[object], *values: object) -> Array:
        if isinstance(leaf, spaces.Text):
            return np.array([str(value) for value in values], object)
        # As floats, so that 0.5 is not rounded into agreement with 0.
        array = np.array(values, np.float64).reshape(len(values), *(leaf.shape or ()))
        if not np.isfinite(array).all():
            raise ValueError
        return array

    return columns.map_leaves(space, stack_leaf, *actions)


def _well_formed(space: Space[object], actions: list[object]) -> list[tuple[slice, columns.Column]]:
    """Actions are stacked all at once. If any is malformed, the others are taken one by one."""
    with contextlib.suppress(*_MALFORMED):
        return [(slice(None), _stacked(space, actions))]
    parts = []
    for step, action in enumerate(actions):
        with contextlib.suppress(*_MALFORMED):
            parts.append((slice(step, step + 1), _stacked(space, [action])))
    return parts


def outcome(space: Space[object], tracks: list[Track], actions: list[list[object]]) -> dict[str, float]:
    """Agreement is the share of steps whose every choice matches; error is the mean absolute difference."""
    steps = valid = agreed = numbers = 0
    error = 0.0
    for track, given in zip(tracks, actions, strict=True):
        steps += len(given)
        for rows, column in _well_formed(space, given):
            matches = np.ones(len(track.rewards[rows]), np.bool_)
            for leaf, ours, recorded in columns.leaves(space, column, track.actions):
                if isinstance(leaf, spaces.Box):
                    error, numbers = error + float(np.abs(ours - recorded[rows]).sum()), numbers + ours.size
                else:
                    matches &= (ours == recorded[rows]).reshape(len(ours), -1).all(axis=1)
            valid, agreed = valid + len(matches), agreed + int(np.count_nonzero(matches))
    metrics = {
        "action_agreement": agreed / steps,
        "action_error": error / numbers if numbers else math.nan,
        "recorded_return": float(sum(track.rewards.sum() for track in tracks)),
        "steps": float(len(actions[0])),
        "invalid_actions": float(steps - valid),
    }
    return {name: metrics[name] for name in outcome_schema(space)}
