"""RLModules, and acting with them."""

from rllib_envs._moved import older_names

__getattr__ = older_names(__name__)
