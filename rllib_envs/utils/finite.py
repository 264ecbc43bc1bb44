"""Refusing NaN and infinity where they enter, since training on them fails without a word."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rllib_envs.utils.errors import InputError

LARGEST = float(np.finfo(np.float32).max)  # networks compute in 32 bits


class NotFinite(InputError):
    """An env, a dataset or a policy gave NaN or infinity."""


def require_finite(value: Any, source: object, what: str) -> None:
    """Looks into mappings and tuples. Text and whole numbers pass."""
    if type(value) is np.ndarray and value.dtype.kind == "f" and np.vdot(value, value) <= LARGEST:
        return  # in one call, since this is asked at every step
    if isinstance(value, float | int) and abs(value) <= LARGEST:
        return
    if isinstance(value, Mapping | tuple):
        for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            require_finite(part, source, f"{what}[{name!r}]")
        return
    if isinstance(value, str) or (array := np.asarray(value)).dtype.kind != "f" or not array.size:
        return
    if not float(np.abs(array).max()) <= LARGEST:
        wrong = array[~(np.abs(array.astype(np.float64)) <= LARGEST)][0]
        raise NotFinite(f"{source} gave {wrong} in {what}, which must be finite and within float32's range")
