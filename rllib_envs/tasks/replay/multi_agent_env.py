"""`ReplayMultiAgent-v0`: recorded episodes in which every agent acts at every step."""

import copy
from collections.abc import Mapping

import gymnasium as gym
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rllib_envs.adapters.datasets import agreement
from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.shards import Shard
from rllib_envs.adapters.multi_agent import PerAgent
from rllib_envs.core.lifecycle import no_episode
from rllib_envs.tasks.replay.env import ReplayEnv, Step, kept, playback, rendered
from rllib_envs.utils.errors import refuse_unknown


class ReplayMultiAgentEnv(MultiAgentEnv):
    metadata = ReplayEnv.metadata

    def __init__(self, arguments: DatasetArguments) -> None:
        self.shard = Shard(arguments)
        dataset = self.shard.dataset
        self.possible_agents = [f"agent_{number}" for number in range(dataset.agents)]
        self.agents = list(self.possible_agents)
        self.observation_spaces = {agent: copy.deepcopy(dataset.observation_space) for agent in self.agents}
        self.action_spaces = {agent: copy.deepcopy(dataset.action_space) for agent in self.agents}
        self.observation_space = gym.spaces.Dict(self.observation_spaces)
        self.action_space = gym.spaces.Dict(self.action_spaces)
        self.outcome_schema = agreement.outcome_schema(dataset.action_space)
        self.episode_index: int | None = None
        self._steps: list[tuple[Step, ...]] = []
        super().__init__()

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[PerAgent, ...]:
        refuse_unknown("reset option", options or {}, [])
        if seed is not None:
            super().reset(seed=seed)
            self.shard.rewind(seed)
        self.episode_index, self._tracks = self.shard.next_episode()
        openings, steps = zip(*(playback(self.shard.dataset, track) for track in self._tracks), strict=True)
        self._steps, self._actions = list(zip(*steps, strict=True)), [list[object]() for _ in self.agents]
        return self._by_agent(openings)

    def step(self, actions: PerAgent) -> tuple[PerAgent, ...]:
        if not self._steps:
            raise no_episode()
        for agent, given in zip(self.agents, self._actions, strict=True):
            given.append(kept(actions.get(agent)) if isinstance(actions, Mapping) else None)
        observations, rewards, terminated, truncated, infos = self._by_agent(self._steps.pop())
        if not self._steps:
            outcome = agreement.outcome(self.shard.dataset.action_space, list(self._tracks), self._actions)
            for info in infos.values():
                info["outcome"] = dict(outcome)
        terminated["__all__"], truncated["__all__"] = all(terminated.values()), any(truncated.values())
        return observations, rewards, terminated, truncated, infos

    def render(self) -> str | None:
        if not self.render_mode or self.episode_index is None:
            return None
        return rendered(self.episode_index, len(self._actions[0]), self._steps[-1] if self._steps else ())

    def _by_agent(self, results: tuple[tuple[object, ...], ...]) -> tuple[PerAgent, ...]:
        return tuple(dict(zip(self.agents, part, strict=True)) for part in zip(*results, strict=True))
