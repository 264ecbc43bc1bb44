"""Tasks for Ray RLlib. Importing this registers them with Gymnasium, and loads neither Ray nor torch."""

from rllib_envs.registry import ENV_IDS, make, register, register_with_gymnasium
from rllib_envs.utils.errors import InputError

__all__ = ["ENV_IDS", "InputError", "make", "register"]

register_with_gymnasium()
