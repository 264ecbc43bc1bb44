"""Reading pickles of arrays and spaces without running anything that they name."""

import collections
import pickle
from typing import IO, Any, Literal

import numpy as np
from gymnasium import Space, spaces

from rllib_envs.utils.errors import InputError

_SPACES = (
    "box.Box",
    "discrete.Discrete",
    "multi_discrete.MultiDiscrete",
    "multi_binary.MultiBinary",
    "dict.Dict",
    "tuple.Tuple",
    "text.Text",
)
_INERT = {
    "numpy.ndarray",
    *(f"gymnasium.spaces.{name}" for name in _SPACES),
    # A seeded space carries its generator.
    *(
        f"numpy.random.{name}"
        for name in ("_pickle.__generator_ctor", "_pickle.__bit_generator_ctor", "_pcg64.PCG64")
    ),
    *(f"numpy.random.bit_generator.{name}" for name in ("SeedSequence", "__pyx_unpickle_SeedSequence")),
}


class _Stored:
    """This takes the place of a class, and only keeps what it is given."""

    state: Any = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def _from_bytes(
    data: bytes,
    dtype: np.dtype[np.generic],
    shape: tuple[int, ...] | None = None,
    order: Literal["C", "F"] = "C",
    axes: tuple[int, ...] | None = None,
) -> object:
    array = np.frombuffer(data, dtype)  # refuses objects
    if shape is None:
        return array[0]
    return array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        full_name = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if full_name in _INERT:
            return type(name, (_Stored,), {})
        # New functions each time, since a pickle can set attributes on whatever it is given.
        makers = {
            "numpy.dtype": lambda code, *_: np.dtype(code, copy=True),
            "collections.OrderedDict": lambda *items: collections.OrderedDict(*items),
            "numpy.core.multiarray.scalar": lambda dtype, data: _from_bytes(data, dtype),
            "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
            "numpy.core.numeric._frombuffer": lambda data, dtype, *layout: _from_bytes(data, dtype, *layout),
        }
        if full_name not in makers:
            raise InputError(
                f"refusing a pickle that names the code {module}.{name}; only arrays and spaces are read"
            )
        return makers[full_name]


def load(file: IO[bytes]) -> Any:
    return _Unpickler(file).load()


def rebuilt_space(stored: _Stored) -> Space[object]:
    kind, state = type(stored).__name__, stored.state
    if kind == "Box":
        return spaces.Box(state["low"], state["high"], dtype=state["dtype"])
    if kind == "Discrete":
        return spaces.Discrete(int(state["n"]), start=int(state.get("start", 0)))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(state["nvec"], state["dtype"], start=state.get("start"))
    if kind == "MultiBinary":
        return spaces.MultiBinary(state["n"])
    if kind == "Dict":
        return spaces.Dict([(key, rebuilt_space(part)) for key, part in state["spaces"].items()])
    if kind == "Tuple":
        return spaces.Tuple(map(rebuilt_space, state["spaces"]))
    return spaces.Text(state["max_length"], min_length=state["min_length"], charset=state["_char_set"])
