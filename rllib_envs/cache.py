"""Where results that are slow to compute, and safe to delete, are kept."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from rllib_envs.validation import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("RLLIB_ENVS_CACHE") or platformdirs.user_cache_path("rllib-envs"))


def built_once(name: str, build: Callable[[Path], None]) -> Path:
    """A folder in the cache. It appears whole or not at all, and of several processes only one builds it."""
    folder = cache_folder() / name
    if folder.is_dir():
        return folder
    unfinished = folder.with_name(f"{name}.unfinished")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                shutil.rmtree(unfinished, ignore_errors=True)  # a killed build's
                unfinished.mkdir()
                try:
                    build(unfinished)
                    unfinished.rename(folder)
                finally:
                    shutil.rmtree(unfinished, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"cannot write {folder}: {error.strerror or error}; set RLLIB_ENVS_CACHE elsewhere"
        ) from None
    return folder
