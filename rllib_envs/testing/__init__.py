"""Checks for your own test suite. Each raises `AssertionError`, with the cause, and none starts Ray."""

from rllib_envs.testing.envs import check_env
from rllib_envs.testing.scores import assert_score
from rllib_envs.testing.tasks import check_task

__all__ = ["assert_score", "check_env", "check_task"]
