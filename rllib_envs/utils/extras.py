"""Libraries that only some features need."""

import importlib
from typing import Any

from rllib_envs.utils.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}; in your copy of rllib-envs, run: pip install '.[{extra}]'"
        ) from None
