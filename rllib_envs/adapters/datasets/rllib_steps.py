"""RLlib's recordings with one row per step. They hold no spaces, and row order is the only order."""

import base64
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lz4.frame
import numpy as np
from gymnasium import Space, spaces

from rllib_envs.adapters.datasets import columns, pickles
from rllib_envs.adapters.datasets.dataset import Dataset, Episode, naming
from rllib_envs.adapters.datasets.parquet import Rows, values
from rllib_envs.utils.errors import InputError

NAMES = ("obs", "new_obs", "actions", "rewards", "terminateds", "truncateds")


def _unpacked(value: Any) -> Any:
    if isinstance(value, str):
        return pickles.load(io.BytesIO(lz4.frame.decompress(base64.b64decode(value))))
    return value


class RLlibSteps(Dataset):
    reads_arguments = ("normalized_actions",)

    def __init__(
        self, path: Path, rows: Rows, action_space: Space[Any] | None, normalized_actions: bool
    ) -> None:
        super().__init__(path)
        self._rows, self._normalized, self.size = rows, normalized_actions, rows.count
        self.require_episodes()
        with naming(path):
            numbers: dict[str, int] = {}
            owners, ends = [], []
            for batch in rows.batches(["eps_id", "terminateds", "truncateds"]):
                ids = batch["eps_id"].dictionary_encode()
                known = np.array(
                    [numbers.setdefault(name, len(numbers)) for name in ids.dictionary.to_pylist()], np.int32
                )
                owners.append(known[ids.indices.to_numpy()])
                ends.append(values(batch, "terminateds") | values(batch, "truncateds"))
            self._owners, self.size = np.concatenate(owners), len(numbers)
            # Rows after an episode's end are RLlib writing it again.
            ending_rows = np.flatnonzero(np.concatenate(ends))
            self._last_rows = np.full(self.size, rows.count)
            np.minimum.at(self._last_rows, self._owners[ending_rows], ending_rows)
            first = next(rows.batches(["obs"], np.array([0]), size=1))
            self.observation_space = columns.space_like(_unpacked(values(first, "obs")[0]))
            self.action_space = action_space or columns.action_space_for(self._all_actions())
            # A Box's actions are stored unclipped, and perhaps on another scale.
            if (
                isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete)
                and (wrong := columns.outside(action_space, self._all_actions())).any()
            ):
                raise InputError(
                    f"{path}, row {wrong.argmax() + 1}: the action is not in action_space, {action_space}"
                )

    def _all_actions(self) -> Any:
        (actions,) = self._rows.columns(["actions"])
        return np.array([_unpacked(action) for action in actions]) if actions.dtype == object else actions

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        wanted = np.flatnonzero(np.isin(self._owners, indices, kind="table"))
        wanted = wanted[wanted <= self._last_rows[self._owners[wanted]]]
        with naming(self.path):
            table = self._rows.columns(list(NAMES), wanted)
        owners = self._owners[wanted]
        by_episode = np.split(
            np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners)[list(indices)])[:-1]
        )
        for index, rows in zip(indices, by_episode, strict=True):
            with naming(f"episode {index} of {self.path}"):
                seen, following, actions, rewards, terminated, truncated = (column[rows] for column in table)
                observations = columns.stack(
                    self.observation_space, [*map(_unpacked, seen), _unpacked(following[-1])]
                )
                taken = columns.stack(self.action_space, [*map(_unpacked, actions)])
                if self._normalized:
                    taken = columns.map_leaves(self.action_space, columns.denormalised, taken)
                track = self.track(observations, taken, rewards, terminated[-1], truncated[-1])
            yield (track,)
