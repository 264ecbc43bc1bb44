"""An observation's list of legal actions, as a mask over the action space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rllib_envs.core.compiled import Array
from rllib_envs.openenv.encodings import Codec
from rllib_envs.utils.errors import InputError


class Masked(Codec):
    """Observations that end with the mask. `path` names the field, which lists values or has a flag for each."""

    def __init__(self, path: str, observation: Codec | None, action: Codec | None) -> None:
        if not (observation and action and isinstance(observation.space, spaces.Box)):
            raise InputError("action_mask needs flat numeric spaces, so neither json nor flatten=false")
        count = int(action.space.n) if isinstance(action.space, spaces.Discrete) else 0
        options = [action.decode(choice) for choice in range(count)]
        varying = [name for name in options[0] if options[0][name] != options[-1][name]] if options else []
        if len(varying) != 1:
            raise InputError(f"action_mask needs an action that is one choice, and this is {action.space}")
        self._path, self._inner, self._values = path, observation, [option[varying[0]] for option in options]
        low, high = (
            np.append(observation.space.low, [0] * count),
            np.append(observation.space.high, [1] * count),
        )
        self.size, self.space = count, spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def encode(self, value: Any) -> Array:
        return np.append(self._inner.encode(value), self.mask(value)).astype(np.float32)

    def decode(self, sample: Any) -> Any:
        return self._inner.decode(sample[: -self.size])

    def mask(self, fields: Any) -> Array:
        for name in self._path.split("."):
            fields = fields.get(name) if isinstance(fields, Mapping) else None
        if not isinstance(fields, list):
            raise ValueError(f"{self._path}: action_mask must name a list, and this is {fields!r}")
        is_flags = len(fields) == self.size and all(flag in (0, 1) for flag in fields)
        if is_flags and (self.size > 2 or isinstance(fields[0], bool)):  # else [0, 1] would be two values
            return np.array(fields, np.int8)
        if unknown := [value for value in fields if value not in self._values]:
            raise ValueError(f"{self._path}: {unknown[0]!r} is not an action")
        return np.array([value in fields for value in self._values], np.int8)
