"""Small envs drawn from a seed, which keep their own accounts of what they have paid."""

import gymnasium as gym
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from support import Countdown

SPACE = gym.spaces.Box(0, 1, (1,))
ACCOUNTS = []  # of each episode that has ended in this process: every agent's return, and its outcome


def mixed(random):
    """An outcome whose type differs from one episode to the next."""
    return [0, 0.9, True, np.float32(0.25), np.int64(3)][random.integers(5)]


class Solo(gym.Env):
    observation_space, action_space = SPACE, gym.spaces.Discrete(2)

    def __init__(self, config):
        self.limit, self.ending = config["rules"] % 4 + 2, 0.1 + 0.2 * (config["rules"] % 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.paid = 0, 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = float(self.np_random.integers(-2, 3) + action)
        self.steps, self.paid = self.steps + 1, self.paid + reward
        terminated, truncated, info = (
            bool(self.np_random.random() < self.ending),
            self.steps == self.limit,
            {},
        )
        if terminated or truncated:
            info = {"outcome": {"mark": mixed(self.np_random)}}
            ACCOUNTS.append(({None: self.paid}, info["outcome"]))
        return np.zeros(1, np.float32), reward, terminated, truncated, info


class Crowd(MultiAgentEnv):
    """Agents join, leave, sit out turns and are paid at random, whether or not they have moved yet."""

    def __init__(self, config):
        rules = np.random.default_rng(config["rules"])
        self.possible_agents = [f"agent{letter}" for letter in "ABCD"[: rules.integers(2, 5)]]
        self.observation_spaces = dict.fromkeys(self.possible_agents, SPACE)
        self.action_spaces = dict.fromkeys(self.possible_agents, gym.spaces.Discrete(2))
        self.joining, self.leaving, self.moving, self.paying = rules.uniform(0.1, 0.9, 4)
        self.limit, self.random = rules.integers(2, 9), rules
        super().__init__()

    def reset(self, *, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.waiting = self.possible_agents[:1], self.possible_agents[1:]
        self.steps, self.paid = 0, dict.fromkeys(self.possible_agents, 0.0)
        self.join()
        return self.due(), {}

    def some(self, agents, chance):
        return [agent for agent in agents if self.random.random() < chance]

    def join(self):
        self.agents = self.agents + self.some(self.waiting, self.joining)
        self.waiting = [agent for agent in self.waiting if agent not in self.agents]

    def due(self):
        self.movers = self.some(self.agents, self.moving) or self.agents[:1]
        return dict.fromkeys(self.movers, np.zeros(1, np.float32))

    def step(self, actions):
        assert sorted(actions) == sorted(self.movers)
        rewards = {agent: float(self.random.integers(-2, 3)) for agent in self.some(self.agents, self.paying)}
        for agent, reward in rewards.items():
            self.paid[agent] += reward
        gone, self.steps = self.some(self.movers, self.leaving), self.steps + 1
        self.agents = [agent for agent in self.agents if agent not in gone]
        self.join()
        terminated = dict.fromkeys(gone, True) | {"__all__": not self.agents}
        truncated, infos = {"__all__": bool(self.agents and self.steps == self.limit)}, {}
        if terminated["__all__"] or truncated["__all__"]:
            infos = {"__common__": {"outcome": {"mark": mixed(self.random)}}}
            ACCOUNTS.append((self.paid, infos["__common__"]["outcome"]))
        return (
            self.due() | dict.fromkeys(gone, np.zeros(1, np.float32)),
            rewards,
            terminated,
            truncated,
            infos,
        )


class Orders(Countdown):
    """Its step refuses an action outside this space."""

    def __init__(self, config=None):
        self.action_space = gym.spaces.Box(np.float32([0, -np.inf, 2]), np.float32([np.inf, -1, 3]))
