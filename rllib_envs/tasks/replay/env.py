"""`Replay-v0`: recorded episodes, played back whatever the action."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_envs.adapters.datasets import agreement
from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.columns import copied_rows
from rllib_envs.adapters.datasets.dataset import Dataset, Track
from rllib_envs.adapters.datasets.shards import Shard
from rllib_envs.core.lifecycle import no_episode
from rllib_envs.utils.errors import InputError, refuse_unknown

Info = dict[str, object]
Step = tuple[object, float, bool, bool, Info]


def playback(dataset: Dataset, track: Track) -> tuple[tuple[object, Info], list[Step]]:
    """What `reset` returns, and then each `step`, last first. It is all copied, so a caller can harm nothing."""
    first, *observations = copied_rows(dataset.observation_space, track.observations)
    actions = copied_rows(dataset.action_space, track.actions)
    if track.infos:
        opening, *stored = (copy.deepcopy(info) if info else {} for info in track.infos)
        infos = [info | {"data_action": action} for info, action in zip(stored, actions, strict=True)]
    else:
        opening, infos = {}, [{"data_action": action} for action in actions]
    running = [False] * (len(actions) - 1)
    ends = [*running, track.terminated], [*running, track.truncated]
    return (first, opening), list(zip(observations, track.rewards.tolist(), *ends, infos, strict=True))[::-1]


def kept(action: object) -> object:
    """A copy, since a caller may reuse its buffer."""
    if isinstance(action, np.ndarray):
        return action.copy()
    return copy.deepcopy(action) if isinstance(action, dict | list | tuple) else action


class ReplayEnv(gym.Env[object, object]):
    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012 - Gymnasium's convention

    def __init__(self, arguments: DatasetArguments) -> None:
        self.shard = Shard(arguments)
        dataset = self.shard.dataset
        if dataset.agents > 1:
            raise InputError(
                f"{dataset.path} has {dataset.agents} agents; use ReplayMultiAgent-v0, or flatten=True"
            )
        self.observation_space, self.action_space = copy.deepcopy(
            (dataset.observation_space, dataset.action_space)
        )
        self.outcome_schema = agreement.outcome_schema(dataset.action_space)
        self.episode_index: int | None = None  # its place in the dataset
        self._steps: list[Step] = []
        self._actions: list[object] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, Info]:
        """A seed starts a new epoch, in an order that it decides. The shard stays the same."""
        refuse_unknown("reset option", options or {}, [])
        if seed is not None:
            super().reset(seed=seed)
            self.shard.rewind(seed)
        self.episode_index, (self._track,) = self.shard.next_episode()
        (opening, self._steps), self._actions = playback(self.shard.dataset, self._track), []
        return opening

    def step(self, action: object) -> Step:
        if not self._steps:
            raise no_episode()
        self._actions.append(action if type(action) is int else kept(action))
        step = self._steps.pop()
        if not self._steps:
            step[4]["outcome"] = agreement.outcome(self.action_space, [self._track], [self._actions])
        return step

    def render(self) -> Any:
        if not self.render_mode or self.episode_index is None:
            return None
        return rendered(self.episode_index, len(self._actions), self._steps[-1:])


def rendered(episode: int, played: int, coming: Sequence[Step]) -> str:
    actions = ", ".join(str(step[4]["data_action"]) for step in coming)
    return f"Episode {episode}, after {played} steps. " + (
        f"Recorded next: {actions}" if coming else "It is over."
    )
