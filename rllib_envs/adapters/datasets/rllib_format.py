"""How RLlib's recordings hold arrays and spaces. Its own decoders unpickle, so these are used instead."""

import base64
import io
import zlib
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
from gymnasium import Space, spaces

from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError


def _decode_array(fields: dict[object, Any]) -> object:
    if b"nd" not in fields:
        return fields
    if fields.get(b"kind") == b"O":
        raise InputError("refusing an array of pickled objects, which could name code to run")
    array = np.frombuffer(fields[b"data"], fields[b"type"])
    return array.reshape(fields[b"shape"]) if fields[b"nd"] else array[0]


def _encode_array(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        layout = {b"kind": b"", b"shape": value.shape} if isinstance(value, np.ndarray) else {}
        return {b"nd": bool(layout), b"type": value.dtype.str, **layout, b"data": value.tobytes()}
    return value.tolist() if isinstance(value, np.ndarray) else repr(value)


def unpack(item: pa.Buffer) -> Any:
    return msgpack.unpackb(item, object_hook=_decode_array, strict_map_key=False)


def pack(state: object) -> bytes:
    return bytes(msgpack.packb(state, default=_encode_array))


def episode_id(item: pa.Buffer) -> str:
    """RLlib writes the id first, so the rest need not be unpacked."""
    head = msgpack.Unpacker()
    head.feed(item[:512])
    head.read_map_header()
    return str(head.unpack() if head.unpack() == "id_" else unpack(item)["id_"])


def _bounds(text: str) -> Array:
    return np.asarray(np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), allow_pickle=False))


def _bounds_text(array: Array) -> str:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return base64.b64encode(zlib.compress(buffer.getvalue())).decode()


def decode_space(stored: Mapping[str, Any]) -> Space[object]:
    kind = stored["space"]
    if kind == "box":
        return spaces.Box(_bounds(stored["low"]), _bounds(stored["high"]), dtype=stored["dtype"])
    if kind == "discrete":
        return spaces.Discrete(stored["n"], start=stored.get("start", 0))
    if kind == "multi-discrete":
        start = _bounds(stored["start"]) if "start" in stored else None
        return spaces.MultiDiscrete(_bounds(stored["nvec"]), stored["dtype"], start=start)
    if kind == "multi-binary":
        return spaces.MultiBinary(stored["n"])
    if kind == "tuple":
        return spaces.Tuple(map(decode_space, stored["spaces"]))
    if kind == "dict":
        return spaces.Dict({key: decode_space(part) for key, part in stored["spaces"].items()})
    if kind == "text":
        return spaces.Text(stored["max_length"], min_length=stored["min_length"], charset=stored["charset"])
    raise InputError(f"recordings with a {kind} space cannot be read")


def encode_space(space: Space[object]) -> dict[str, object]:
    dtype = np.dtype(space.dtype).str
    if isinstance(space, spaces.Box):
        return {
            "space": "box",
            "low": _bounds_text(space.low),
            "high": _bounds_text(space.high),
            "shape": space.shape,
            "dtype": dtype,
        }
    if isinstance(space, spaces.Discrete):
        return {"space": "discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        start = {"start": _bounds_text(space.start)} if space.start.any() else {}
        return {"space": "multi-discrete", "nvec": _bounds_text(space.nvec), "dtype": dtype, **start}
    if isinstance(space, spaces.MultiBinary):
        return {"space": "multi-binary", "n": space.n}
    if isinstance(space, spaces.Tuple):
        return {"space": "tuple", "spaces": [encode_space(part) for part in space]}
    if isinstance(space, spaces.Dict):
        return {"space": "dict", "spaces": {key: encode_space(part) for key, part in space.spaces.items()}}
    if isinstance(space, spaces.Text):
        return {
            "space": "text",
            "min_length": space.min_length,
            "max_length": space.max_length,
            "charset": space.characters,
        }
    raise InputError(f"episodes with a {type(space).__name__} space cannot be recorded")
