"""Numba compilation that keeps a function's annotations."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numpy.typing import NDArray

from rllib_envs.utils.cache import cache_folder

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one row of a structured array, whose fields compiled code reads as attributes

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Every game's slot begins with the same fields, so Numba rightly reuses a function that reads only those.
warnings.filterwarnings("ignore", "(?s).*considered a subtype", numba.errors.NumbaExperimentalFeatureWarning)


def _cached(function: _Function, **options: Any) -> _Function:
    """Kept beside the source or in Numba's own folder, and where neither can be written, in our cache."""
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if dispatcher is function:  # compiling is switched off
        return function
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder() / "compiled")
        with contextlib.suppress(RuntimeError):  # it is then compiled in every process
            dispatcher.enable_caching()
        numba.config.CACHE_DIR = before
    # Numba would compile it again for each constant that another compiled function calls it with.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, keywords: template(tuple(map(_as_variable, given)), keywords)
    return cast(_Function, dispatcher)


def _as_variable(kind: Any) -> Any:
    is_number = isinstance(kind, numba.types.IntegerLiteral | numba.types.BooleanLiteral)
    return kind.literal_type if is_number else kind


def compiled(function: _Function) -> _Function:
    return _cached(function, forceinline=True)


def borrowing(function: _Function) -> _Function:
    """Like `compiled`, for a function that neither makes nor returns an array, so it need not count references."""
    return _cached(function, forceinline=True, _nrt=False)


def recursive(function: _Function) -> _Function:
    """Like `compiled`, for a function that calls itself and so cannot be inlined."""
    return _cached(function)


def vectorised(function: _Function) -> _Function:
    """Like `compiled`, but free to reorder sums so that loops use SIMD. NaN and infinity still propagate."""
    return _cached(function, fastmath={"reassoc", "contract", "nsz"})
