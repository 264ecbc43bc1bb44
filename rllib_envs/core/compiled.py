"""Numba compilation that keeps a function's annotations."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one row of a structured array, whose fields compiled code reads as attributes

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    return cast(_Function, numba.njit(cache=True, error_model="numpy", forceinline=True)(function))


def borrowing(function: _Function) -> _Function:
    """Like `compiled`, for a function that neither makes nor returns an array, so it need not count references."""
    return cast(
        _Function, numba.njit(cache=True, error_model="numpy", forceinline=True, _nrt=False)(function)
    )


def recursive(function: _Function) -> _Function:
    """Like `compiled`, for a function that calls itself and so cannot be inlined."""
    return cast(_Function, numba.njit(cache=True, error_model="numpy")(function))


def vectorised(function: _Function) -> _Function:
    """Like `compiled`, but free to reorder sums so that loops use SIMD. NaN and infinity still propagate."""
    options = {"reassoc", "contract", "nsz"}
    return cast(_Function, numba.njit(cache=True, error_model="numpy", fastmath=options)(function))
