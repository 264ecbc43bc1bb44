"""A taskset for verifiers and prime-rl, whose id is `rllib-envs`."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import verifiers.v1 as vf

from rllib_envs.text.groups import training_arguments
from rllib_envs.trainers.rollout import ROWS, Rollout


class TextTasksetConfig(vf.TasksetConfig):
    env_id: str
    env_kwargs: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies it
    episodes: int = ROWS


class EpisodeData(vf.TaskData):
    env_id: str
    env_kwargs: dict[str, Any]
    seed: int


class EpisodeTask(vf.Task[EpisodeData]):
    pass


class VerifiersTaskset(vf.Taskset[EpisodeTask, TextTasksetConfig]):
    def load(self) -> Iterator[EpisodeTask]:
        config = self.config
        env = {"env_id": config.env_id, "env_kwargs": training_arguments(config.env_id, config.env_kwargs)}
        for seed in range(config.episodes):
            yield EpisodeTask(
                EpisodeData(name=f"{config.env_id}#{seed}", prompt=None, seed=seed, **env), config.task
            )


class PlayerConfig(vf.EnvConfig):
    # By default, verifiers gives the model a shell in a hosted sandbox. This one only chats, on this machine.
    player: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"}, runtime={"type": "subprocess"})


class VerifiersEnv(vf.Env[PlayerConfig]):
    async def run(self, task: EpisodeTask, agents: vf.Agents) -> None:
        rollout = Rollout(task.data.env_id, task.data.env_kwargs)
        with contextlib.closing(rollout.env):
            observation, _ = await asyncio.to_thread(rollout.reset, task.data.seed)
            async with agents.player.interaction(task) as interaction:
                while not rollout.is_over and not (segment := await interaction.turn(observation)).terminated:
                    observation, *_ = await asyncio.to_thread(rollout.step, segment.last_reply)
        interaction.trace.record_reward("episode_return", rollout.total)
        interaction.trace.record_metrics(rollout.metrics())
