"""OpenEnv in both directions: `OpenEnv-v0` brings an environment in, and `serve` offers ours."""

from rllib_envs.openenv.serving import serve
from rllib_envs.openenv.sessions import ServerUnavailable

__all__ = ["ServerUnavailable", "serve"]
