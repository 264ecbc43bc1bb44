"""Policies, the episodes that they play, and statistics."""

from rllib_envs._moved import older_names

__getattr__ = older_names(__name__)
