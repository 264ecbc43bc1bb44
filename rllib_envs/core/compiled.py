"""Numba compilation that keeps a function's annotations."""

import contextlib
import enum
import functools
import hashlib
import os
import re
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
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
    if index_key := getattr(dispatcher._cache, "_index_key", None):
        # Numba notices a change only in the function's own file, and not in what it takes from others.
        dispatcher._cache._index_key = lambda *arguments: (index_key(*arguments), _digest_of(function))
    # Numba would compile it again for each constant that another compiled function calls it with.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, keywords: template(tuple(map(_as_variable, given)), keywords)
    return cast(_Function, dispatcher)


@functools.cache
def _digest_of(function: Callable[..., object]) -> str:
    """Covers the function, the compiled functions that it calls, and the constants that any of them reads."""
    digest, functions = hashlib.sha256(), [function]
    for each in functions:
        digest.update(_file_digest(each.__code__.co_filename))
        for value in _globals_read_by(each):
            if (called := getattr(value, "py_func", None)) and called not in functions:
                functions.append(called)
            elif isinstance(value, np.ndarray):
                digest.update(value.tobytes())
            elif isinstance(value, int | float | str | tuple | np.generic | np.dtype):
                digest.update(re.sub(" at 0x[0-9a-f]+", "", repr(value)).encode())
            elif isinstance(value, enum.EnumMeta):
                digest.update(repr(dict(value.__members__)).encode())
    return digest.hexdigest()


def _globals_read_by(function: Callable[..., object]) -> list[object]:
    codes, names = [function.__code__], list[str]()
    for code in codes:
        names += code.co_names
        codes += (each for each in code.co_consts if isinstance(each, types.CodeType))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [vars(each) for each in values if isinstance(each, types.ModuleType)]
    values += (module[name] for module in modules for name in names if name in module)
    return [*values, *(cell.cell_contents for cell in function.__closure__ or ())]


@functools.cache
def _file_digest(name: str) -> bytes:
    return hashlib.sha256(Path(name).read_bytes() if os.path.isfile(name) else b"").digest()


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
