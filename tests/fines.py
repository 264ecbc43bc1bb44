"""A plug-in whose headline is a cost."""

import gymnasium as gym
from user_envs import Cue

from rllib_envs import EnvSpec, Metric, Task


class Answer(Cue):
    """A wrong answer costs 10, and a right one 1."""

    def __init__(self, arguments):
        pass

    def step(self, action):
        fine = 1.0 if self.is_right(action) else 10.0
        return self.shown(), -fine / 10, True, False, {"outcome": {"fine": fine}}


class Fine(gym.Wrapper):
    """A task's env may be a wrapper around someone else's."""

    def __init__(self, arguments):
        super().__init__(Answer(arguments))
        self.outcome_schema = {"fine": float}


BASELINES = {
    "right": lambda _: lambda env: env.unwrapped.cue,
    "wrong": lambda _: lambda env: (env.unwrapped.cue + 1) % 3,
}
FINE = EnvSpec(
    id="Fine-v0", env=Fine, metrics=[Metric("fine", lower_is_better=True)], bound=1.0, baselines=BASELINES
)
TASK = Task(name="fines", envs=[FINE])
