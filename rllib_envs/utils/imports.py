"""Loading code that a user or a plug-in names."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rllib_envs.utils.errors import InputError

_added: set[str] = set()  # the folders that are on the path because of us


def add_to_path(folder: object) -> None:
    """After what is installed. A module here takes the place of one of its name from another such folder."""
    if folder is None:
        return
    if "://" in str(folder):
        from rllib_envs.utils.storage import local

        folder = local(str(folder), once=True)
    others = [each for each in sys.path if each in _added and each != str(folder)]
    for path in Path(str(folder)).glob("*.py") if others else ():
        loaded = getattr(sys.modules.get(path.stem), "__file__", None)
        if loaded and os.path.dirname(loaded) in others:
            del sys.modules[path.stem]
    if str(folder) not in sys.path:
        _added.add(str(folder))
        sys.path.append(str(folder))
    if others:
        sys.path[:] = [each for each in sys.path if each not in others] + others


def lazy_names(package: str, homes: Mapping[str, Iterable[str]]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports each name from its home in `rllib_envs` on first use."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                return resolve_name(f"rllib_envs.{home}:{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def import_named(name: str, folder: object = None, owner: str = "") -> Any:
    """The object called `module:name`, with the module looked for in `folder` too."""
    add_to_path(folder)
    try:
        return resolve_name(name)
    except Exception as error:  # importing runs someone else's code
        raise InputError(f"cannot load {owner and f'{owner}, '}{name!r}: {cause_of(error)}") from None


def cause_of(error: BaseException) -> str:
    """One line in place of a traceback, which ends with where the error was raised."""
    if isinstance(error, ImportError | InputError | SyntaxError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = "" if place.name == "resolve_name" else f" ({place.filename}, line {place.lineno})"
    return f"{type(error).__name__}: {error}{where}"
