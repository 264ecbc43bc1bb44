"""A batch of observations as one array. A `Dict` space's fields become those of a record."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rllib_envs.core.compiled import Array

_FIELDS = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


def fits_a_record(space: Any) -> bool:
    return isinstance(space, gym.spaces.Dict) and all(
        isinstance(key, str) and (type(part) in _FIELDS or fits_a_record(part))
        for key, part in space.spaces.items()
    )


def as_rows(observations: Any, is_field: bool = False) -> Array:
    """Always a copy, since an env may reuse its buffer. Whole numbers in a field stay whole, as in RLlib."""
    if not isinstance(observations, Mapping):
        is_whole = is_field and np.asarray(observations).dtype.kind != "f"
        return np.array(observations, None if is_whole else np.float32)
    fields = {key: as_rows(part, is_field=True) for key, part in observations.items()}
    rows = np.empty(
        len(next(iter(fields.values()))), [(key, a.dtype, a.shape[1:]) for key, a in fields.items()]
    )
    for key, field in fields.items():
        rows[key] = field
    return rows


def as_tensors(rows: Array, device: torch.device | None = None) -> Any:
    if rows.dtype.names:
        return {name: as_tensors(rows[name].copy(), device) for name in rows.dtype.names}
    # Arrays from Ray's object store are read-only, which torch does not support.
    return torch.from_numpy(np.require(rows, requirements=["C", "W"])).to(device)
