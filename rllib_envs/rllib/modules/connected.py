"""A module that needs episodes, because it was trained behind connectors of its own or on nested spaces."""

from pathlib import Path
from typing import Any

import numpy as np
from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch
from rllib_envs.rllib.compat.private import stop_learning_statistics


class ConnectedPolicy:
    """Through the checkpoint's own pipelines, as RLlib's runner would act."""

    def __init__(self, module: Any, checkpoint: Path, explore: bool = False) -> None:
        home = checkpoint / "env_runner" if (checkpoint / "env_runner").is_dir() else checkpoint
        self.module, self._explore = module, explore
        self._before = EnvToModulePipeline.from_checkpoint(home / "env_to_module_connector")
        self._after = ModuleToEnvPipeline.from_checkpoint(home / "module_to_env_connector")
        stop_learning_statistics(self._before)
        self.observation_space = self._before.input_observation_space
        self.action_space = self._before.input_action_space
        self._episodes: dict[int, SingleAgentEpisode] = {}
        self._last: dict[int, tuple[Any, dict[str, Any], float]] = {}  # action, other outputs, return so far

    @property
    def connectors(self) -> list[Any]:
        return [*self._before.connectors, *self._after.connectors]

    def reset(self, slots: Array) -> None:
        for slot in slots.tolist():
            self._episodes.pop(slot, None)

    def act(self, batch: Batch) -> Any:
        slots = batch.slots.tolist()
        for slot, seen, earned in zip(slots, batch.observations, batch.returns, strict=True):
            self._observe(slot, seen, earned)
        shared = {"episodes": [self._episodes[slot] for slot in slots], "rl_module": self.module}
        shared |= {"explore": self._explore, "shared_data": {}}
        forward = self.module.forward_exploration if self._explore else self.module.forward_inference
        outputs = self._after(batch=forward(self._before(batch={}, **shared)), **shared)
        batch.note(np.nan if self._explore else 0.0)
        actions = outputs.pop(Columns.ACTIONS)
        for_env = outputs.pop(Columns.ACTIONS_FOR_ENV, actions)
        for row, slot in enumerate(slots):
            self._last[slot] = (
                actions[row],
                {name: each[row] for name, each in outputs.items()},
                batch.returns[row],
            )
        return list(for_env)

    def _observe(self, slot: int, observation: Any, earned: float) -> None:
        if slot in self._episodes:
            action, outputs, before = self._last[slot]
            self._episodes[slot].add_env_step(
                observation, action, earned - before, extra_model_outputs=outputs
            )
        else:
            self._episodes[slot] = SingleAgentEpisode(
                observation_space=self.observation_space, action_space=self.action_space
            )
            self._episodes[slot].add_env_reset(observation)
