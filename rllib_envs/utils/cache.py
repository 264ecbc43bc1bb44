"""Where results that are slow to compute, and safe to delete, are kept."""

import os
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import appearing_whole

_USER_CACHE = platformdirs.user_cache_path(
    "rllib-envs"
)  # read now, since `local_ray` changes HOME for a moment


def cache_folder() -> Path:
    return Path(os.environ.get("RLLIB_ENVS_CACHE") or _USER_CACHE)


def built_once(name: str, build: Callable[[Path], None]) -> Path:
    """A folder in the cache. It appears whole or not at all, and of several processes only one builds it."""
    folder = cache_folder() / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                with appearing_whole(folder) as unfinished:
                    build(unfinished)
    except OSError as error:
        raise InputError(
            f"cannot write {folder}: {error.strerror or error}; set RLLIB_ENVS_CACHE elsewhere"
        ) from None
    return folder
