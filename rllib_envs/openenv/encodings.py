"""Between JSON values and samples of Gymnasium spaces."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from rllib_envs.core.compiled import Array
from rllib_envs.text.space import UnicodeText
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import say_once


class Codec(ABC):
    """Raises ValueError, TypeError or LookupError on what does not fit. A missing value encodes as zeros."""

    space: spaces.Space[object]

    @abstractmethod
    def encode(self, value: object) -> object: ...

    @abstractmethod
    def decode(self, sample: Any) -> object: ...


class Choice(Codec):
    def __init__(self, values: Sequence[object]) -> None:
        self._values, self._start = values, values.start if isinstance(values, range) else 0
        self.space = spaces.Discrete(len(values), start=self._start)

    def encode(self, value: object) -> np.int64:
        if value is not None and value not in self._values:
            raise ValueError(f"{value!r} is not among the declared values")
        return np.int64(self._start + (self._values.index(value) if value in self._values else 0))

    def decode(self, sample: int) -> object:
        if sample != int(sample) or not 0 <= sample - self._start < len(self._values):
            raise ValueError(f"{sample} is outside {self.space}")
        return self._values[int(sample) - self._start]


class Numbers(Codec):
    """A number, or nested lists of them. `padded` lists may be shorter than the shape."""

    def __init__(self, low: float, high: float, shape: tuple[int, ...], padded: bool = False) -> None:
        self._bounds, self._shape, self._padded = (low, high), shape, padded
        self.space = spaces.Box(np.float32(low), np.float32(high), shape or (1,))

    def encode(self, value: object) -> Array:
        array = np.zeros(self._shape, np.float32)
        given = array if value is None else np.array(value, np.float32)
        low, high = map(np.float32, self._bounds)
        if (
            value is not None
            and (wrong := given[~(np.isfinite(given) & (low <= given) & (given <= high))]).size
        ):
            raise ValueError(f"{wrong[0]:g} is not a finite number from {low:g} to {high:g}")
        if self._padded and given.size and len(given) < len(array) and given.shape[1:] == array.shape[1:]:
            array[: len(given)] = given
        elif given.shape == self._shape:
            array = given
        elif given.size:
            raise ValueError(f"its shape is {list(given.shape)}, and not {list(self._shape)}")
        return array.clip(*self._bounds).reshape(self.space.shape or ())

    def decode(self, sample: Array) -> object:
        array = np.array(sample, np.float64).reshape(self._shape)
        if not np.isfinite(array).all():
            raise ValueError("a number is not finite")
        return array.clip(*self._bounds).tolist()


class Padded(Codec):
    """A list of varying length, with that length."""

    def __init__(self, numbers: Numbers, longest: int) -> None:
        self._numbers = numbers
        self.space = spaces.Dict({"length": spaces.Box(0, longest, (1,)), "values": numbers.space})

    def encode(self, value: object) -> dict[str, Array]:
        length = len(_as_list(value))
        return {"length": np.array([length], np.float32), "values": self._numbers.encode(value)}

    def decode(self, sample: Mapping[str, Array]) -> object:
        return _as_list(self._numbers.decode(sample["values"]))[: round(float(sample["length"][0]))]


class Words(Codec):
    def __init__(self, max_length: int) -> None:
        self.space = UnicodeText(max_length)

    def encode(self, value: object) -> object:
        return value or ""

    def decode(self, sample: str) -> object:
        return sample


class Nullable(Codec):
    def __init__(self, inner: Codec) -> None:
        self._inner = inner
        self.space = spaces.Dict({"present": spaces.Discrete(2), "value": inner.space})

    def encode(self, value: object) -> dict[str, object]:
        return {"present": np.int64(value is not None), "value": self._inner.encode(value)}

    def decode(self, sample: Mapping[str, object]) -> object:
        return self._inner.decode(sample["value"]) if sample["present"] else None


class Items(Codec):
    def __init__(self, items: Sequence[Codec]) -> None:
        self._items, self.space = items, spaces.Tuple(item.space for item in items)

    def encode(self, value: object) -> tuple[object, ...]:
        values = _as_list(value) or [None] * len(self._items)
        return tuple(item.encode(each) for item, each in zip(self._items, values, strict=True))

    def decode(self, sample: Sequence[object]) -> list[object]:
        return [item.decode(each) for item, each in zip(self._items, sample, strict=True)]


class Fields(Codec):
    """An object. Its `constants` are no part of the space, and are filled in on the way out."""

    def __init__(self, fields: Mapping[str, Codec], constants: Mapping[str, object]) -> None:
        self._fields, self._constants = fields, constants
        self.space = spaces.Dict([(name, codec.space) for name, codec in fields.items()])

    def encode(self, value: object) -> dict[str, object]:
        if not isinstance(value, Mapping | None):
            raise ValueError(f"{value!r} is not an object")
        sample = {}
        for name, codec in self._fields.items():
            if value is not None and name not in value:
                say_once(f"an observation lacks the field {name}, which reads as zeros")
            try:
                sample[name] = codec.encode((value or {}).get(name))
            except (ValueError, TypeError, AttributeError) as error:
                raise ValueError(f"{name}: {error}") from None
        return sample

    def decode(self, sample: Mapping[str, object]) -> object:
        return {
            **self._constants,
            **{name: codec.decode(sample[name]) for name, codec in self._fields.items()},
        }


def field_at(value: object, path: str) -> object:
    """The field with this dotted name, or None if there is none."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def _as_list(value: object) -> list[object]:
    if not isinstance(value, list | None):
        raise ValueError(f"{value!r} is not a list")
    return value or []


def _leaves(space: spaces.Space[object]) -> Iterator[spaces.Space[object]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(part)
    else:
        yield space


def _rebuilt(space: spaces.Space[object], leaves: Iterator[object]) -> object:
    if isinstance(space, spaces.Dict):
        return {name: _rebuilt(part, leaves) for name, part in space.items()}
    return (
        tuple(_rebuilt(part, leaves) for part in space) if isinstance(space, spaces.Tuple) else next(leaves)
    )


class Flat(Codec):
    """As RLlib's modules want: observations as one row of floats, and actions as choices from 0 and amounts."""

    def __init__(self, inner: Codec, is_action: bool) -> None:
        self._inner, self._leaves = inner, list(_leaves(inner.space))
        counts = [int(leaf.n) for leaf in self._leaves if isinstance(leaf, spaces.Discrete)]
        boxes = [leaf for leaf in self._leaves if isinstance(leaf, spaces.Box)]
        parts: dict[str, spaces.Space[object]] = {}
        if counts and is_action:
            parts["choices"] = (
                spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)
            )
        if boxes or not is_action:
            box = cast(spaces.Box, spaces.flatten_space(spaces.Tuple(boxes) if is_action else inner.space))
            parts["amounts"] = spaces.Box(box.low.astype(np.float32), box.high.astype(np.float32))
        self._parts = list(parts)
        self.space = spaces.Dict(parts) if len(parts) > 1 else parts[self._parts[0]]

    def encode(self, value: object) -> Array:
        return np.asarray(spaces.flatten(self._inner.space, self._inner.encode(value)), np.float32)

    def decode(self, sample: Array | Mapping[str, Array]) -> object:
        given = sample if isinstance(sample, Mapping) else {self._parts[0]: sample}
        choices, amounts = (np.ravel(given.get(part, [])).tolist() for part in ("choices", "amounts"))
        leaves = []
        for leaf in self._leaves:
            if isinstance(leaf, spaces.Discrete):
                leaves.append(choices.pop(0) + int(leaf.start))
            else:
                size = math.prod(leaf.shape or ())
                leaves.append(amounts[:size])
                del amounts[:size]
        if choices or amounts:
            raise ValueError(f"the action has more parts than {self.space}")
        return self._inner.decode(_rebuilt(self._inner.space, iter(leaves)))


class Masked(Codec):
    """Observations that end with the mask. `path` names the field, which lists values or has a flag for each."""

    def __init__(self, path: str, observation: Codec | None, action: Codec | None) -> None:
        if not (observation and action and isinstance(observation.space, spaces.Box)):
            raise InputError("action_mask needs flat numeric spaces, so neither json nor flatten=false")
        count = int(action.space.n) if isinstance(action.space, spaces.Discrete) else 0
        options = [cast(Mapping[str, object], action.decode(choice)) for choice in range(count)]
        varying = [name for name in options[0] if options[0][name] != options[-1][name]] if options else []
        if len(varying) != 1:
            raise InputError(f"action_mask needs an action that is one choice, and this is {action.space}")
        self._path, self._inner, self._values = path, observation, [option[varying[0]] for option in options]
        low = np.append(observation.space.low, [0] * count)
        high = np.append(observation.space.high, [1] * count)
        self.size, self.space = count, spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def encode(self, value: object) -> Array:
        return np.concatenate(
            [np.ravel(cast(Array, self._inner.encode(value))), self.mask(value)], dtype=np.float32
        )

    def decode(self, sample: Array) -> object:
        return self._inner.decode(sample[: -self.size])

    def mask(self, observation: object) -> Array:
        if not isinstance(listed := field_at(observation, self._path), list):
            raise ValueError(f"{self._path}: action_mask must name a list, and this is {listed!r}")
        # With two actions, [0, 1] could be values or flags, so the field's name has to say.
        if (
            len(listed) == self.size
            and all(flag in (0, 1) for flag in listed)
            and (
                self.size > 2
                or isinstance(listed[0], bool)
                or listed[0] == listed[1]
                or "mask" in self._path.lower()
            )
        ):
            return np.array(listed, np.int8)
        if unknown := [value for value in listed if value not in self._values]:
            raise ValueError(f"{self._path}: {unknown[0]!r} is not an action")
        return np.array([value in listed for value in self._values], np.int8)
