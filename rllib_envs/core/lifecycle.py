"""How an env says that an episode has not begun, or has failed."""

import gymnasium as gym

# A key of the last `info`, with the cause, when a failure outside the game cut the episode short.
ENV_FAILURE = "env_failure"


def no_episode() -> Exception:
    return gym.error.ResetNeeded("no episode is running; call reset() first")
