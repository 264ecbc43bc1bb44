"""The stored format: reading and writing a run folder."""

from rllib_envs._moved import older_names

__getattr__ = older_names(__name__)
