"""Where results that are slow to compute, and safe to delete, are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("RLLIB_ENVS_CACHE") or platformdirs.user_cache_path("rllib-envs"))
