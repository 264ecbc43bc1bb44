"""What every face raises when it is stepped outside an episode."""

import gymnasium as gym


def no_episode() -> Exception:
    return gym.error.ResetNeeded("no episode is running; call reset() first")
