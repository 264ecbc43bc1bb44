"""Loading code that a user or a plug-in names."""

import sys
import traceback
from pkgutil import resolve_name
from typing import Any

from rllib_envs.utils.errors import InputError


def add_to_path(folder: object) -> None:
    if folder is not None and str(folder) not in sys.path:
        sys.path.append(str(folder))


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
