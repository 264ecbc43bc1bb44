"""OpenEnv in both directions: `OpenEnv-v0` brings an environment in, and `serve` offers ours."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rllib_envs.openenv.serving import serve
    from rllib_envs.openenv.sessions import ServerUnavailable

# Loaded on first use, since `import rllib_envs` reads this package's task.
_HOMES = {"serve": "serving", "ServerUnavailable": "sessions"}

__all__ = ["ServerUnavailable", "serve"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
