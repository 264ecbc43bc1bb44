"""The numbers that someone else's object holds, such as running statistics, as plain data that can be put back."""

import collections
import copy
import functools
import inspect
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rllib_envs.utils.errors import InputError

_MAX_DEPTH = 8
_TYPE = "__type__"  # the key of a container's or an object's class, as `module:name`
_VALUES = (bool, int, float, str, np.generic, np.ndarray)
_SEQUENCES = (list, tuple, collections.deque)


def snapshot(value: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """A copy of a number, a string or an array; a dictionary of parts for what holds any; and otherwise None.

    Envs and their specs, spaces, classes and modules that an object refers to are not part of it.
    """
    if isinstance(value, _VALUES):
        is_plain = type(value).__module__ in ("builtins", "numpy") and getattr(value, "dtype", "") != "O"
        return copy.copy(value) if is_plain else None
    if _is_tensor(value):
        return value.detach().cpu().numpy().copy()
    is_apart = isinstance(value, gym.Env | gym.Space | EnvSpec | type) or inspect.ismodule(value)
    if (ancestors and is_apart) or id(value) in ancestors or len(ancestors) > _MAX_DEPTH:
        return None
    parts = {key: snapshot(part, (*ancestors, id(value))) for key, part in _parts(value).items()}
    kept = {key: part for key, part in parts.items() if part is not None}
    if not kept and not (isinstance(value, (dict, *_SEQUENCES)) and not value):
        return None
    return {_TYPE: f"{type(value).__module__}:{type(value).__qualname__}", **kept}


def restored(target: Any, saved: Any, may_create: bool) -> Any:
    """Puts a snapshot back into the object that it was taken of, or a fresh one like it, and returns that.

    With `may_create`, an object that the fresh one has not made yet is made from a class that is already imported.
    """
    if not isinstance(saved, dict):
        if _is_tensor(target):
            target.data = target.new_tensor(saved)
            return target
        return copy.copy(saved)
    parts = {key: part for key, part in saved.items() if key != _TYPE}
    target = _created(saved[_TYPE], may_create) if target is None else target
    present = _parts(target)
    # A queue of observations may hold one dictionary many times, so those are made anew.
    fresh = {
        key for key, item in present.items() if isinstance(target, _SEQUENCES) and isinstance(item, dict)
    }
    new = {
        key: restored(None if key in fresh else present.get(key), part, may_create)
        for key, part in parts.items()
    }
    if isinstance(target, _SEQUENCES):
        # An item that is not data, such as an env, keeps its place.
        others = {place: item for place, item in present.items() if snapshot(item, (0,)) is None}
        items = [item for _, item in sorted((others | new).items())]
        if isinstance(target, tuple):
            return tuple.__new__(type(target), items)
        target.clear()
        target.extend(items)
    elif isinstance(target, dict):
        for key in [key for key, item in present.items() if snapshot(item, (0,)) is not None]:
            del target[key]
        target.update(new)
    elif inspect.isfunction(target):
        cells = dict(zip(target.__code__.co_freevars, target.__closure__ or (), strict=True))
        for name in new.keys() & cells.keys():
            cells[name].cell_contents = new[name]
    elif not (inspect.ismethod(target) or isinstance(target, functools.partial)):  # whose parts are fixed
        vars(target).update(new)
    return target


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return {key: part for key, part in value.items() if isinstance(key, int | float | str | tuple)}
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    if inspect.isfunction(value):
        return dict(inspect.getclosurevars(value).nonlocals) if value.__closure__ else {}
    if inspect.ismethod(value):
        return {"self": value.__self__}
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
    is_shared = type(value).__module__.partition(".")[0] in ("logging", "threading")
    return {} if is_shared else dict(getattr(value, "__dict__", {}))


def _created(name: str, may_create: bool) -> Any:
    module, _, qualified = name.partition(":")
    if module in ("builtins", "collections") and qualified in (
        "list",
        "tuple",
        "dict",
        "deque",
        "OrderedDict",
    ):
        return getattr(sys.modules[module], qualified)()
    kind = getattr(sys.modules.get(module), qualified, None) if may_create else None
    if not isinstance(kind, type):
        raise InputError(f"a saved {name} cannot be made again; create it in __init__")
    return kind.__new__(kind)  # type: ignore[call-overload]
