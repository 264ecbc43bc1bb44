"""A user's env with several agents: PettingZoo's two kinds, or RLlib's `MultiAgentEnv`."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tree
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rllib_envs import registry
from rllib_envs.adapters.space_maps import maps_from_data, mask_in
from rllib_envs.adapters.user_env import EnvSource, RandomLegal, checked_env
from rllib_envs.adapters.wrappers import Spaces
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.lifecycle import is_past_limit
from rllib_envs.core.outcomes import check_outcome, joint_outcome, outcomes_in, schema_declared_by
from rllib_envs.core.policy import Agent, MultiAgentPolicy, Policy
from rllib_envs.core.task import AGAINST_RANDOM, return_of
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite

PerAgent: TypeAlias = dict[Any, Any]
Step: TypeAlias = tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]
ALL, COMMON = "__all__", "__common__"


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
        ends = {**terminated, ALL: is_over and not is_cut}, {**truncated, ALL: is_over and is_cut}
        return observations, rewards, *ends, infos

    def views(self) -> PerAgent:
        """What the agents that are not due to move would see now, where the env can tell."""
        return {}

    def _step(self, actions: PerAgent) -> Any:
        return self.env.step(actions)


class _InTurn(_Parallel):
    def reset(self, **options: Any) -> Any:
        self.env.reset(**options)
        observations, *_, infos = self._until_a_move()
        return observations, infos

    def views(self) -> PerAgent:
        return {agent: self.env.observe(agent) for agent in self.env.agents}

    def _step(self, actions: PerAgent) -> Any:
        self.env.step(actions[self.env.agent_selection])
        # `last()` would hold an agent's reward back until its next turn, which a time limit may never let come.
        rewards = dict(self.env.rewards)
        observations, terminated, truncated, infos = self._until_a_move()
        return observations, rewards, terminated, truncated, infos

    def _until_a_move(self) -> list[PerAgent]:
        results: list[PerAgent] = [{}, {}, {}, {}]
        while self.env.agents:
            agent, (observation, _, terminated, truncated, info) = self.env.agent_selection, self.env.last()
            for result, value in zip(results, (observation, terminated, truncated, info), strict=True):
                result[agent] = value
            if not (terminated or truncated):
                break
            self.env.step(None)
        return results


class CheckedMultiAgentEnv(MultiAgentEnv):
    """With the env's own spaces. The last step's outcome has each agent's return and outcomes."""

    def __init__(self, env: Any, source: EnvSource) -> None:
        self._name, self._limit = source["name"], source.get("max_episode_steps")
        self._schema = schema_declared_by(env)
        self.env, self._state = env, getattr(env.unwrapped, "state", None)
        if isinstance(about := env.unwrapped, MultiAgentEnv):
            agents = about.possible_agents or about.agents or list(env.reset()[0])
            self.game = getattr(about, "game", None)
        else:
            self.env = about = (_InTurn if hasattr(env, "agent_iter") else _Parallel)(env)
            agents = about.possible_agents
        self._names = {agent: agent_name(agent) for agent in agents}
        self._ids = {name: agent for agent, name in self._names.items()}
        if len(self._ids) < len(self._names):
            raise InputError(f"{self._name}'s agents must differ in their letters or digits: {list(agents)}")
        self.possible_agents, self.agents = list(self._ids), list(self._ids)
        self.observation_spaces = {name: about.get_observation_space(id_) for name, id_ in self._ids.items()}
        self.action_spaces = {name: about.get_action_space(id_) for name, id_ in self._ids.items()}
        super().__init__()

    def spaces_of(self, agent: str) -> Spaces:
        return self.observation_spaces[agent], self.action_spaces[agent]

    def mask_of(self, agent: str) -> Any:
        return mask_in(self._latest.get(agent), self._infos.get(agent))

    def state(self) -> Array | None:
        """The env's own account of everything in it, if it gives one, as flat numbers."""
        try:
            state = self._state() if callable(self._state) else None
        except NotImplementedError:  # PettingZoo's way to say that it has none
            return None
        if state is None:
            return None
        require_finite(state, self._name, "a state")
        return np.concatenate(tree.flatten(state), axis=None, dtype=np.float32, casting="unsafe")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[PerAgent, PerAgent]:
        self._steps, self._returns = 0, dict.fromkeys(self._ids, 0.0)
        self._latest: PerAgent = {}  # the observation of each agent that has had one
        self._infos: PerAgent = {}
        self._outcomes: PerAgent = {}
        self._ended: set[str] = set()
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
        self._steps += 1
        leaving = {agent for agent in self._ids if terminated.get(agent) or truncated.get(agent)}
        truncated[ALL] = bool(truncated.get(ALL))
        is_empty = len(self._ended | leaving) == len(self._ids)
        terminated[ALL] = bool(terminated.get(ALL)) or (is_empty and not truncated[ALL])
        if not (terminated[ALL] or truncated[ALL]) and is_past_limit(self._steps, self._limit):
            truncated[ALL] = True
            observations = (self.env.views() if isinstance(self.env, _Parallel) else {}) | observations
        observations, infos = self._observe(observations, infos)
        if terminated[ALL] or truncated[ALL]:
            last = {"outcome": self._outcome(terminated[ALL])}
            observations = {agent: seen for agent, seen in self._latest.items() if agent not in self._ended}
            infos = {agent: infos.get(agent, {}) | last for agent in observations} | {COMMON: last}
        self._ended |= leaving
        return observations, rewards, terminated, truncated, infos

    def close(self) -> None:
        self.env.close()

    def _observe(self, observations: PerAgent, infos: PerAgent) -> tuple[PerAgent, PerAgent]:
        present = {
            name: seen for name, seen in self._renamed(observations).items() if name not in self._ended
        }
        require_finite(present, self._name, "an observation")
        infos = {name: dict(infos.get(self._ids[name]) or {}) for name in present}
        self._latest, self._infos = self._latest | present, self._infos | infos
        return present, infos

    def _renamed(self, values: Mapping[Any, Any]) -> PerAgent:
        if strangers := values.keys() - self._names.keys() - {ALL}:
            raise InputError(
                f"{self._name} gave a value for {strangers.pop()!r}, which possible_agents lacks"
            )
        return {self._names.get(agent, agent): value for agent, value in values.items()}

    def _outcome(self, is_terminated: bool) -> dict[str, Any]:
        if registry.find_spec(self._name):  # a task's outcome is one for all already
            return dict(next(iter(self._outcomes.values()), {}))
        if self._schema and (is_terminated or self._outcomes):
            check_outcome(collections.ChainMap(*self._outcomes.values()), self._schema)
        returns = {return_of(agent): total for agent, total in self._returns.items()}
        return returns | joint_outcome(self._outcomes)


def against_random(
    play: Callable[[Policy], EpisodeResults], policy: Policy, agents: Sequence[Agent]
) -> dict[str, Array]:
    """Seats the policy as each agent in turn, with random moves for the rest, and gives its returns and their mean."""
    columns, random = {}, RandomLegal()
    for place, agent in enumerate(agents):
        results = play(MultiAgentPolicy(dict.fromkeys(agents, random) | {agent: policy}))
        columns[f"{agent}_{AGAINST_RANDOM}"] = np.asarray(results.returns)[:, place]
    return {AGAINST_RANDOM: np.mean(list(columns.values()), axis=0), **columns}


def agent_name(agent: object) -> str:
    """Gives a name that can also name a module's folder and a metric."""
    return re.sub(r"\W+", "_", agent if isinstance(agent, str) else f"agent_{agent}")


class FlatMultiAgentEnv(MultiAgentEnv):
    """What RLlib trains on: the env behind each agent's space map."""

    def __init__(self, source: EnvSource) -> None:
        self.env, self._maps = checked_env(source), maps_from_data(source["maps"])
        self.possible_agents, self.agents = list(self._maps), list(self._maps)
        self.observation_spaces = {agent: each.observation_space for agent, each in self._maps.items()}
        self.action_spaces = {agent: each.action_space for agent, each in self._maps.items()}
        self._state_size = next(iter(self._maps.values())).state_size
        super().__init__()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[PerAgent, PerAgent]:
        self._frames, self._gone = dict[str, Array](), set[str]()
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._observe(observations, set()), infos

    def step(self, actions: PerAgent) -> Step:
        decoded = {agent: self._maps[agent].actions.decode(action) for agent, action in actions.items()}
        observations, rewards, terminated, truncated, infos = self.env.step(decoded)
        ended = {agent for flags in (terminated, truncated) for agent, flag in flags.items() if flag}
        return self._observe(observations, ended), rewards, terminated, truncated, infos

    def close(self) -> None:
        self.env.close()

    def _observe(self, observations: PerAgent, ended: set[str]) -> PerAgent:
        for agent, observation in observations.items():
            is_last = agent in ended or ALL in ended
            frame = self._maps[agent].features(observation, self.env.mask_of(agent), is_last)
            self._frames[agent] = self._maps[agent].stacked(self._frames.get(agent), frame)
        state = self._state(ended) if self._state_size else None
        return {agent: self._maps[agent].with_state(self._frames[agent], state) for agent in observations}

    def _state(self, ended: set[str]) -> Array:
        """Without one from the env, it is each agent's latest observation, or zeros while the agent is absent."""
        state: Array | None = self.env.state()
        if state is not None:
            return state
        parts = [
            np.zeros(each.observation_space.shape[0] - self._state_size, np.float32)
            if agent in self._gone or agent not in self._frames
            else self._frames[agent]
            for agent, each in self._maps.items()
        ]
        self._gone |= ended
        return np.concatenate(parts)
