"""A batch of observations as one array. A `Dict` space's fields become those of a record."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rllib_envs.core.compiled import Array

_FIELDS = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


def fits_an_array(space: Any) -> bool:
    if not isinstance(space, gym.spaces.Dict):
        return type(space) in _FIELDS
    return all(isinstance(key, str) and fits_an_array(part) for key, part in space.spaces.items())


def as_rows(observations: Any) -> Array:
    """Always a copy, since an env may reuse its buffer. Whole numbers stay whole, as in RLlib."""
    if not isinstance(observations, Mapping):
        return np.array(observations, np.float32 if np.asarray(observations).dtype.kind == "f" else None)
    fields = {key: as_rows(part) for key, part in observations.items()}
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
