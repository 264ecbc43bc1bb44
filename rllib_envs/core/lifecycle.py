"""How an env says that an episode has not begun, or has failed."""

import gymnasium as gym

from rllib_envs.utils.errors import InputError

# A key of the last `info`, with the cause, when a failure outside the game cut the episode short.
ENV_FAILURE = "env_failure"
MAX_EPISODE_STEPS = 100_000


def no_episode() -> Exception:
    return gym.error.ResetNeeded("no episode is running; call reset() first")


class NoRoom(Exception):
    """An env cannot start an episode while so many of its copies are running."""


class Endless(InputError):
    """An episode reached `MAX_EPISODE_STEPS`."""


def endless_episode() -> Endless:
    return Endless(
        f"an episode ran for {MAX_EPISODE_STEPS:,} steps; give the env a time limit, or set max_episode_steps"
    )


def is_past_limit(steps: int, limit: int | None) -> bool:
    """Whether to cut an episode that is still running."""
    if limit is None and steps >= MAX_EPISODE_STEPS:
        raise endless_episode()
    return steps == limit
