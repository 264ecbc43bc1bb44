"""Between JSON values and samples of Gymnasium spaces."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rllib_envs.text.space import UnicodeText


class Codec(ABC):
    """Raises ValueError, TypeError or LookupError on what does not fit. A missing value encodes as zeros."""

    space: spaces.Space[Any]

    @abstractmethod
    def encode(self, value: Any) -> Any: ...

    @abstractmethod
    def decode(self, sample: Any) -> Any: ...


class Choice(Codec):
    def __init__(self, values: Sequence[Any]) -> None:
        self._values, self._start = values, values.start if isinstance(values, range) else 0
        self.space = spaces.Discrete(len(values), start=self._start)

    def encode(self, value: Any) -> Any:
        if value is not None and value not in self._values:
            raise ValueError(f"{value!r} is not among the declared values")
        return np.int64(self._start + (self._values.index(value) if value in self._values else 0))

    def decode(self, sample: Any) -> Any:
        if sample != int(sample) or not 0 <= sample - self._start < len(self._values):
            raise ValueError(f"{sample} is outside {self.space}")
        return self._values[int(sample) - self._start]


class Numbers(Codec):
    """A number, or nested lists of them. `padded` lists may be shorter than the shape."""

    def __init__(self, low: float, high: float, shape: tuple[int, ...], padded: bool = False) -> None:
        self._bounds, self._shape, self._padded = (low, high), shape, padded
        self.space = spaces.Box(np.float32(low), np.float32(high), shape or (1,))

    def encode(self, value: Any) -> Any:
        array = np.zeros(self._shape, np.float32)
        given = array if value is None else np.nan_to_num(np.array(value, np.float32))
        if self._padded and given.size and len(given) < len(array) and given.shape[1:] == array.shape[1:]:
            array[: len(given)] = given
        elif given.shape == self._shape:
            array = given
        elif given.size:
            raise ValueError(f"its shape is {list(given.shape)}, and not {list(self._shape)}")
        return array.clip(*self._bounds).reshape(self.space.shape or ())

    def decode(self, sample: Any) -> Any:
        array = np.array(sample, np.float64).reshape(self._shape)
        if not np.isfinite(array).all():
            raise ValueError("a number is not finite")
        return array.clip(*self._bounds).tolist()


class Padded(Codec):
    """A list of varying length, with that length."""

    def __init__(self, numbers: Numbers, longest: int) -> None:
        self._numbers = numbers
        self.space = spaces.Dict({"length": spaces.Box(0, longest, (1,)), "values": numbers.space})

    def encode(self, value: Any) -> Any:
        return {"length": np.array([len(value or ())], np.float32), "values": self._numbers.encode(value)}

    def decode(self, sample: Any) -> Any:
        return self._numbers.decode(sample["values"])[: round(float(sample["length"][0]))]


class Words(Codec):
    def __init__(self, max_length: int) -> None:
        self.space = UnicodeText(max_length)

    def encode(self, value: Any) -> Any:
        return value or ""

    def decode(self, sample: Any) -> Any:
        return sample


class Nullable(Codec):
    def __init__(self, inner: Codec) -> None:
        self._inner = inner
        self.space = spaces.Dict({"present": spaces.Discrete(2), "value": inner.space})

    def encode(self, value: Any) -> Any:
        return {"present": np.int64(value is not None), "value": self._inner.encode(value)}

    def decode(self, sample: Any) -> Any:
        return self._inner.decode(sample["value"]) if sample["present"] else None


class Items(Codec):
    def __init__(self, items: Sequence[Codec]) -> None:
        self._items, self.space = items, spaces.Tuple(item.space for item in items)

    def encode(self, value: Any) -> Any:
        values = value or [None] * len(self._items)
        return tuple(item.encode(each) for item, each in zip(self._items, values, strict=True))

    def decode(self, sample: Any) -> Any:
        return [item.decode(each) for item, each in zip(self._items, sample, strict=True)]


class Fields(Codec):
    """An object. Its `constants` are no part of the space, and are filled in on the way out."""

    def __init__(self, fields: Mapping[str, Codec], constants: Mapping[str, Any]) -> None:
        self._fields, self._constants = fields, constants
        self.space = spaces.Dict([(name, codec.space) for name, codec in fields.items()])

    def encode(self, value: Any) -> Any:
        sample = {}
        for name, codec in self._fields.items():
            try:
                sample[name] = codec.encode((value or {}).get(name))
            except (ValueError, TypeError, AttributeError) as error:
                raise ValueError(f"{name}: {error}") from None
        return sample

    def decode(self, sample: Any) -> Any:
        return {
            **self._constants,
            **{name: codec.decode(sample[name]) for name, codec in self._fields.items()},
        }


def _leaves(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(part)
    else:
        yield space


def _rebuilt(space: Any, leaves: Iterator[Any]) -> Any:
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
        parts: dict[str, spaces.Space[Any]] = {}
        if counts and is_action:
            parts["choices"] = (
                spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)
            )
        if boxes or not is_action:
            box: Any = spaces.flatten_space(spaces.Tuple(boxes) if is_action else inner.space)
            parts["amounts"] = spaces.Box(box.low.astype(np.float32), box.high.astype(np.float32))
        self._parts = list(parts)
        self.space = spaces.Dict(parts) if len(parts) > 1 else parts[self._parts[0]]

    def encode(self, value: Any) -> Any:
        return np.asarray(spaces.flatten(self._inner.space, self._inner.encode(value)), np.float32)

    def decode(self, sample: Any) -> Any:
        given = sample if len(self._parts) > 1 else {self._parts[0]: sample}
        choices, amounts = (np.ravel(given.get(part, [])).tolist() for part in ("choices", "amounts"))
        leaves = []
        for leaf in self._leaves:
            if isinstance(leaf, spaces.Discrete):
                leaves.append(choices.pop(0) + int(leaf.start))
            else:
                size = math.prod(leaf.shape)
                leaves.append(amounts[:size])
                del amounts[:size]
        if choices or amounts:
            raise ValueError(f"the action has more parts than {self.space}")
        return self._inner.decode(_rebuilt(self._inner.space, iter(leaves)))
