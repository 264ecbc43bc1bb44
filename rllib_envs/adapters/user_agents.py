"""A user's env with several agents: PettingZoo's two kinds, or RLlib's `MultiAgentEnv`."""

import collections
import re
from collections.abc import Mapping
from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rllib_envs.adapters.space_maps import SpaceMap, mask_in
from rllib_envs.adapters.user_env import own_env
from rllib_envs.core.compiled import Array
from rllib_envs.core.lifecycle import is_past_limit
from rllib_envs.core.outcomes import check_outcome, joint_outcome, outcomes_in
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite

PerAgent = dict[Any, Any]
Step = tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]

_ALL = "__all__"


class _Parallel:
    """A PettingZoo env behind RLlib's methods. RLlib's own wrappers lose the first `info`, and so its mask."""

    def __init__(self, env: Any) -> None:
        self.env, self.possible_agents, self.close = env, env.possible_agents, env.close
        self.get_observation_space, self.get_action_space = env.observation_space, env.action_space

    def reset(self, **options: Any) -> Any:
        return self.env.reset(**options)

    def step(self, actions: PerAgent) -> Step:
        observations, rewards, terminated, truncated, infos = self._step(actions)
        is_over, is_cut = not self.env.agents, any(truncated.values())
        ends = {**terminated, _ALL: is_over and not is_cut}, {**truncated, _ALL: is_over and is_cut}
        return observations, rewards, *ends, infos

    def _step(self, actions: PerAgent) -> Any:
        return self.env.step(actions)


class _InTurn(_Parallel):
    def reset(self, **options: Any) -> Any:
        self.env.reset(**options)
        observations, *_, infos = self._until_a_move()
        return observations, infos

    def _step(self, actions: PerAgent) -> Any:
        self.env.step(actions[self.env.agent_selection])
        return self._until_a_move()

    def _until_a_move(self) -> list[PerAgent]:
        results: list[PerAgent] = [{}, {}, {}, {}, {}]
        while self.env.agents:
            agent, last = self.env.agent_selection, self.env.last()
            for result, value in zip(results, last, strict=True):
                result[agent] = value
            if not (last[2] or last[3]):
                break
            self.env.step(None)
        return results


class OwnAgents(MultiAgentEnv):
    """With the env's own spaces. The last step's outcome has each agent's return and outcomes."""

    def __init__(self, env: Any, config: Mapping[str, Any]) -> None:
        self._name, self._limit = config["name"], config.get("max_episode_steps")
        self._is_task = self._name.startswith("rllib_envs:")  # whose outcome is one for all already
        self._schema = getattr(env.unwrapped, "outcome_schema", None)
        self.env = env
        if isinstance(about := env.unwrapped, MultiAgentEnv):
            agents = about.possible_agents or about.agents or list(env.reset()[0])
            self.game = getattr(about, "game", None)
        else:
            self.env = about = (_InTurn if hasattr(env, "agent_iter") else _Parallel)(env)
            agents = about.possible_agents
        self._names = {agent: _name_of(agent) for agent in agents}
        self._ids = {name: agent for agent, name in self._names.items()}
        if len(self._ids) < len(self._names):
            raise InputError(f"{self._name}'s agents must differ in their letters or digits: {list(agents)}")
        self.possible_agents, self.agents = list(self._ids), list(self._ids)
        self.observation_spaces = {name: about.get_observation_space(own) for name, own in self._ids.items()}
        self.action_spaces = {name: about.get_action_space(own) for name, own in self._ids.items()}
        super().__init__()

    def spaces_of(self, agent: str) -> tuple[Any, Any]:
        return self.observation_spaces[agent], self.action_spaces[agent]

    def mask_of(self, agent: str) -> Any:
        return mask_in(self._seen.get(agent), self._infos.get(agent))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[PerAgent, PerAgent]:
        self._steps, self._returns = 0, dict.fromkeys(self._ids, 0.0)
        self._seen: PerAgent = {}  # the latest of each agent that is still playing
        self._infos: PerAgent = {}
        self._outcomes: PerAgent = {}
        return self._observe(*self.env.reset(seed=seed, options=options))

    def step(self, actions: PerAgent) -> Step:
        observations, *others, infos = self.env.step(
            {self._ids[name]: each for name, each in actions.items()}
        )
        rewards, terminated, truncated = map(self._renamed, others)
        require_finite(rewards, self._name, "a reward")
        for agent, reward in rewards.items():
            self._returns[agent] += float(reward)
        self._outcomes |= {self._names.get(agent): each for agent, each in outcomes_in(infos).items()}
        observations, infos = self._observe(observations, infos)
        self._steps += 1
        terminated[_ALL], truncated[_ALL] = bool(terminated.get(_ALL)), bool(truncated.get(_ALL))
        if not (terminated[_ALL] or truncated[_ALL]):
            truncated[_ALL] = is_past_limit(self._steps, self._limit)
        if terminated[_ALL] or truncated[_ALL]:  # RLlib wants a last observation of every agent
            observations, outcome = dict(self._seen), self._outcome(terminated[_ALL])
            infos = {agent: infos.get(agent, {}) | {"outcome": outcome} for agent in observations}
        for agent in [agent for agent in self._seen if terminated.get(agent) or truncated.get(agent)]:
            observations.setdefault(agent, self._seen.pop(agent))
        return observations, rewards, terminated, truncated, infos

    def close(self) -> None:
        self.env.close()

    def _observe(self, observations: PerAgent, infos: PerAgent) -> tuple[PerAgent, PerAgent]:
        observations = self._renamed(observations)
        require_finite(observations, self._name, "an observation")
        infos = {name: dict(infos.get(self._ids[name]) or {}) for name in observations}
        self._seen, self._infos = self._seen | observations, self._infos | infos
        return observations, infos

    def _renamed(self, values: Mapping[Any, Any]) -> PerAgent:
        if strangers := values.keys() - self._names.keys() - {_ALL}:
            raise InputError(
                f"{self._name} gave a value for {strangers.pop()!r}, which possible_agents lacks"
            )
        return {self._names.get(agent, agent): value for agent, value in values.items()}

    def _outcome(self, is_terminated: bool) -> dict[str, Any]:
        if self._is_task:
            return dict(next(iter(self._outcomes.values()), {}))
        if self._schema and (is_terminated or self._outcomes):
            check_outcome(collections.ChainMap(*self._outcomes.values()), self._schema)
        return {f"{agent}_return": total for agent, total in self._returns.items()} | joint_outcome(
            self._outcomes
        )


def _name_of(agent: object) -> str:
    """One that can name a module's folder and a metric."""
    return re.sub(r"\W+", "_", agent if isinstance(agent, str) else f"agent_{agent}")


class UserAgents(MultiAgentEnv):
    """What RLlib trains on. `config` is `own_env`'s, with each agent's `maps`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.env, self._maps = own_env(config), dict[str, SpaceMap](config["maps"])
        self.possible_agents, self.agents = list(self._maps), list(self._maps)
        self.observation_spaces = {agent: each.observation_space for agent, each in self._maps.items()}
        self.action_spaces = {agent: each.action_space for agent, each in self._maps.items()}
        super().__init__()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[PerAgent, PerAgent]:
        self._seen: dict[str, Array] = {}
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._observe(observations), infos

    def step(self, actions: PerAgent) -> Step:
        own = {agent: self._maps[agent].actions.decode(action) for agent, action in actions.items()}
        observations, rewards, terminated, truncated, infos = self.env.step(own)
        return self._observe(observations), rewards, terminated, truncated, infos

    def close(self) -> None:
        self.env.close()

    def _observe(self, observations: PerAgent) -> PerAgent:
        for agent, observation in observations.items():
            frame = self._maps[agent].features(observation, self.env.mask_of(agent))
            self._seen[agent] = self._maps[agent].stacked(self._seen.get(agent), frame)
        return {agent: self._seen[agent] for agent in observations}
