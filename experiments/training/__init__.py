"""All that drives Tune."""

from rllib_envs._moved import older_names

__getattr__ = older_names(__name__)
