"""How an env says that an episode has not begun, or has failed."""

import time

import gymnasium as gym

from rllib_envs.utils.errors import InputError

# A key of the last `info`, with the cause, when a failure outside the game cut the episode short.
ENV_FAILURE = "env_failure"
MAX_EPISODE_STEPS = 100_000


class Stepping:
    """When the step that an env is taking began, so that a progress line can tell of one that hangs."""

    since: float | None = None

    def __enter__(self) -> None:
        Stepping.since = time.monotonic()

    def __exit__(self, *_: object) -> None:
        Stepping.since = None


def no_episode() -> Exception:
    return gym.error.ResetNeeded("no episode is running; call reset() first")


class NoRoom(Exception):
    """An env cannot start an episode while so many of its copies are running."""


class Endless(InputError):
    """An episode reached `MAX_EPISODE_STEPS`."""


class EmptyMask(InputError):
    def __init__(self, *_: object) -> None:  # unpickling passes the message back
        super().__init__(
            "the action mask allows nothing, in at least one part of the action, and the episode has not ended; "
            "end it there, or allow a move that does nothing"
        )


def endless_episode() -> Endless:
    return Endless(
        f"an episode ran for {MAX_EPISODE_STEPS:,} steps; give the env a time limit, or set max_episode_steps"
    )


def is_past_limit(steps: int, limit: int | None) -> bool:
    """Whether to cut an episode that is still running."""
    if limit is None and steps >= MAX_EPISODE_STEPS:
        raise endless_episode()
    return steps == limit
