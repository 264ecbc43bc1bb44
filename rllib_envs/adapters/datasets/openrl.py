"""OpenRL's pickles."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rllib_envs.adapters.datasets import pickles
from rllib_envs.adapters.datasets.columns import Column, map_leaves, widened
from rllib_envs.adapters.datasets.dataset import Dataset, Episode, naming
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError

_COLUMNS = ("obs", "action", "reward", "done", "info")


class OpenRLDataset(Dataset):
    """A pickle can only be read whole."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with naming(path), path.open("rb") as file:
            stored = pickles.load(file)
            if "total_episode" in stored and "episode_lengths" not in stored:
                raise InputError(
                    f"{path} has the layout of OpenRL's GenDataWrapper_v1; record it with GenDataWrapper"
                )
            about, self.size = stored["env_info"], len(stored["episode_lengths"])
            self.agents = int(about["agent_num"])
            self.observation_space = pickles.rebuilt_space(about["observation_space"])
            self.action_space = pickles.rebuilt_space(about["action_space"])
            if any(len(stored[key]) != self.size for key in _COLUMNS):
                raise ValueError("the lengths of its lists of episodes differ")
        self.require_episodes()
        self._episodes = []
        for index, length in enumerate(stored["episode_lengths"]):
            with naming(f"episode {index} of {path}"):
                self._episodes.append(self._episode(length, *(stored[key][index] for key in _COLUMNS)))
        recorded = (track.observations for episode in self._episodes for track in episode)
        self.observation_space = widened(self.observation_space, *recorded)

    def read(self, indices: Sequence[int]) -> list[Episode]:
        return [self._episodes[index] for index in indices]

    def _episode(
        self,
        length: int,
        observations: list[Column],
        actions: list[Column],
        rewards: list[Array],
        dones: list[Array],
        infos: list[Any],
    ) -> Episode:
        if not length == len(rewards) == len(dones):
            raise ValueError(
                f"its length is {length}, but it has {len(rewards)} rewards and {len(dones)} done flags"
            )
        tracks = []
        for agent in range(self.agents):
            seen, taken = (
                map_leaves(space, lambda _, *steps, agent=agent: [step[agent] for step in steps], *column)
                for space, column in ((self.observation_space, observations), (self.action_space, actions))
            )
            agent_infos = [info if isinstance(info, dict) else info[agent] for info in infos]
            truncated = bool(np.any(agent_infos[-1].get("TimeLimit.truncated", False)))
            earned = np.asarray(rewards)[:, agent]
            tracks.append(
                self.track(seen, taken, earned, np.all(dones[-1]) and not truncated, truncated, agent_infos)
            )
        return tuple(tracks)
