"""Small envs of the kinds that users bring. Each has a known best return of 1."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from support import Countdown


class Cue(gym.Env):
    """One step: answer with the number that is shown."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        return self.shown(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.shown(), float(self.is_right(action)), True, False, self.info()

    def shown(self):
        return self.cue

    def info(self):
        return {}

    def is_right(self, action):
        return action == self.cue


class Shifted(Cue):
    action_space = spaces.Discrete(3, start=-1)

    def is_right(self, action):
        return action == self.cue - 1


class Nested(Cue):
    observation_space = spaces.Dict([("position", spaces.Discrete(3)), ("goal", spaces.Box(0, 1, (2,)))])
    action_space = spaces.Dict(move=spaces.Discrete(3, start=5), keys=spaces.MultiBinary(2))

    def shown(self):
        return {"goal": np.zeros(2, np.float32), "position": self.cue}

    def is_right(self, action):
        return action["move"] == self.cue + 5 and action["keys"].tolist() == [1, 0]


class Reach(Nested):
    action_space = spaces.Discrete(3)
    is_right = Cue.is_right


class Picture(Cue):
    observation_space = spaces.Dict(image=spaces.Box(0, 255, (3, 6, 6), np.uint8), note=gym.Space())

    def shown(self):
        image = np.zeros((3, 6, 6), np.uint8)
        image[(self.cue, *self.np_random.integers(6, size=2))] = 255
        return {"image": image, "note": "find the colour"}


class Recall(Cue):
    """The number is shown a step before it is asked for."""

    observation_space = spaces.Discrete(4)

    def reset(self, **options):
        self.is_asked = False
        return super().reset(**options)

    def step(self, action):
        was_asked, self.is_asked = self.is_asked, True
        return 3, float(was_asked and action == self.cue), was_asked, False, {}


class Masked(gym.Env):
    """The highest legal action pays. An illegal one raises, so any would end a run."""

    action_space = spaces.Discrete(6)

    def __init__(self, config):
        self.style, self.place = config["style"], (config.worker_index, config.vector_index)
        box = spaces.Box(0, 1, (1,))
        self.observation_space = box
        if self.style.startswith("observation"):
            self.observation_space = spaces.Dict({self.style: box, "action_mask": spaces.MultiBinary(6)})
        if self.style == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = self.np_random.permutation([1, 1, 1, 0, 0, 0]).astype(np.int8)
        return self.shown()

    def step(self, action):
        assert self.mask[action], "an illegal move"
        reward, self.mask = float(action == np.flatnonzero(self.mask)[-1]), np.zeros(6, np.int8)
        seen, info = self.shown()
        return seen, reward, True, False, info

    def shown(self):
        seen = np.ones(1, np.float32)
        if self.style.startswith("observation"):
            return {self.style: seen, "action_mask": self.mask}, {}
        return seen, {"action_mask": self.mask} if self.style == "info" else {}


class MaskedCountdown(gym.ObservationWrapper):
    def __init__(self, config=None):
        super().__init__(Countdown())
        mask = gym.spaces.Box(0, 1, (3,))
        self.observation_space = gym.spaces.Dict(observations=self.env.observation_space, action_mask=mask)

    def observation(self, seen):
        return {"observations": seen, "action_mask": np.float32(np.arange(3) != seen[0] % 3)}


class Aim(Cue):
    """Pays for an action near 10, 12 or 14, by the cue."""

    action_space = spaces.Box(8, 16, (1,))

    def is_right(self, action):
        return 1 - abs(action[0] - 10 - 2 * self.cue) / 4


class Pair(MultiAgentEnv):
    """`left` is paid for a 0 and `right` for a 1, each with an outcome of its own."""

    def __init__(self, config=None):
        self.agents = self.possible_agents = ["left", "right"]
        self.observation_spaces = dict.fromkeys(self.agents, spaces.Box(0, 1, (1,)))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))
        super().__init__()

    def reset(self, *, seed=None, options=None):
        return {agent: np.ones(1, np.float32) for agent in self.agents}, {}

    def step(self, actions):
        rewards = {"left": 0.5 * (actions["left"] == 0), "right": 0.5 * (actions["right"] == 1)}
        infos = {agent: {"outcome": {"first": agent == "left"}} for agent in self.agents}
        infos["__common__"] = {"outcome": {"rounds": 1.0}}
        return self.reset()[0], rewards, {"__all__": True}, {"__all__": False}, infos
