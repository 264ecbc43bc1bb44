"""Loading code that a user names."""

import sys
from pkgutil import resolve_name
from typing import Any

from rllib_envs.utils.errors import InputError


def add_to_path(folder: object) -> None:
    if folder is not None and str(folder) not in sys.path:
        sys.path.append(str(folder))


def import_named(name: str, folder: object = None) -> Any:
    """The object called `module:name`, with the module looked for in `folder` too."""
    add_to_path(folder)
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load {name!r}: {error}") from None
