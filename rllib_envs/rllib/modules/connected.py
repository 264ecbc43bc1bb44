"""A module that needs episodes, because it was trained behind connectors of its own or on nested spaces."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.numpy import convert_to_numpy

from rllib_envs.adapters.space_maps import inside
from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch
from rllib_envs.rllib.compat.filters import filters_in, freeze
from rllib_envs.rllib.compat.private import has_connectors
from rllib_envs.rllib.fast.pipeline import custom_connectors
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.utils.finite import require_finite


class ConnectedPolicy:
    """Acts through a checkpoint's own pipelines, as RLlib's runner would."""

    def __init__(self, module: Any, before: Any, after: Any, explore: bool = False) -> None:
        self.module, self._before, self._after, self._explore = module, before, after, explore
        freeze(before)
        self.observation_space, self.action_space = before.input_observation_space, before.input_action_space
        self.agent: Any = None  # its id in the pipelines
        self._modules = module
        self._episodes: dict[int, Any] = {}
        self._last: dict[int, tuple[Any, dict[str, Any], float]] = {}  # action, other outputs, return so far

    @property
    def connectors(self) -> list[Any]:
        return [*self._before.connectors, *self._after.connectors]

    def reset(self, slots: Array) -> None:
        for slot in slots.tolist():
            self._episodes.pop(slot, None)

    def act(self, batch: Batch) -> list[Any]:
        slots = batch.slots.tolist()
        for slot, observation, earned in zip(slots, batch.observations, batch.returns, strict=True):
            if slot in self._episodes:
                action, outputs, before = self._last[slot]
                self._add_step(self._episodes[slot], observation, action, earned - before, outputs)
            else:
                self._episodes[slot] = self._new_episode(observation)
        shared = {"episodes": [self._episodes[slot] for slot in slots], "rl_module": self._modules}
        shared |= {"explore": self._explore, "shared_data": {}}
        forward = self._modules.forward_exploration if self._explore else self._modules.forward_inference
        inputs = self._before(batch={}, **shared)
        require_finite(convert_to_numpy(inputs), "the connectors", "an observation")
        answer = self._after(batch=forward(inputs), **shared)
        columns = {name: self._rows_of(column) for name, column in answer.items()}
        batch.note(np.nan if self._explore else 0.0)
        actions = columns.pop(Columns.ACTIONS)
        for_env = columns.pop(Columns.ACTIONS_FOR_ENV, actions)
        for row, slot in enumerate(slots):
            outputs = {name: column[row] for name, column in columns.items()}
            self._last[slot] = actions[row], outputs, batch.returns[row]
        return [inside(self.action_space, action) for action in for_env]

    def _new_episode(self, observation: Any) -> Any:
        episode = SingleAgentEpisode(observation_space=self.observation_space, action_space=self.action_space)
        episode.add_env_reset(observation)
        return episode

    def _add_step(self, episode: Any, observation: Any, action: Any, reward: float, outputs: Any) -> None:
        episode.add_env_step(observation, action, reward, extra_model_outputs=outputs)

    def _rows_of(self, column: Any) -> Any:
        return column


class ConnectedAgent(ConnectedPolicy):
    """One agent of a multi-agent checkpoint. The pipelines see episodes in which it is alone."""

    def __init__(
        self, module: Any, before: Any, after: Any, explore: bool, agent: Any, module_id: str
    ) -> None:
        super().__init__(module, before, after, explore)
        self.agent, self._module_id, self._modules = agent, module_id, MultiRLModule()
        self._modules.add_module(module_id, module)
        self.observation_space, self.action_space = self.observation_space[agent], self.action_space[agent]

    def _new_episode(self, observation: Any) -> Any:
        episode = MultiAgentEpisode(
            observation_space={self.agent: self.observation_space},
            action_space={self.agent: self.action_space},
            agent_to_module_mapping_fn=lambda *_, **__: self._module_id,
        )
        episode.add_env_reset(observations={self.agent: observation})
        return episode

    def _add_step(self, episode: Any, observation: Any, action: Any, reward: float, outputs: Any) -> None:
        step = ({self.agent: each} for each in (observation, action, reward))
        episode.add_env_step(*step, extra_model_outputs={self.agent: outputs})

    def _rows_of(self, column: Any) -> Any:
        return [row[self.agent] for row in column]


Network: TypeAlias = ModulePolicy | ConnectedPolicy


def network_of(
    module: Any,
    config: Mapping[str, Any],
    pipelines: Callable[[], Any],
    seat: Callable[[], tuple[Any, str]],
    explore: bool = False,
) -> Network:
    """The module with its connectors. `seat` gives the agent that they know it as, if any, and its id."""
    is_box = isinstance(module.observation_space, gym.spaces.Box)
    if is_box and not has_connectors(config):
        return ModulePolicy(module, explore, config)
    (before, after), (agent, module_id) = pipelines(), seat()
    if (
        is_box
        and custom_connectors(before) == filters_in(before)
        and not config.get("_module_to_env_connector")
    ):
        return ModulePolicy(module, explore, config, filters_in(before), agent)
    if agent is None:
        return ConnectedPolicy(module, before, after, explore)
    return ConnectedAgent(module, before, after, explore, agent, module_id)
