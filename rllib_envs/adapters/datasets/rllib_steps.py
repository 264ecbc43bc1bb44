"""RLlib's recordings with one row per step. They hold no spaces, and row order is the only order."""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import lz4.frame
import numpy as np
import tree
from gymnasium import Space, spaces

from rllib_envs.adapters.datasets import columns, pickles
from rllib_envs.adapters.datasets.dataset import Dataset, Episode, Track, naming
from rllib_envs.adapters.datasets.parquet import Rows, values
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError

NAMES = ("obs", "new_obs", "actions", "rewards", "terminateds", "truncateds")


def _unpacked(value: object) -> object:
    if isinstance(value, str):
        return pickles.load(io.BytesIO(lz4.frame.decompress(base64.b64decode(value))))
    return value


class RLlibSteps(Dataset):
    reads_arguments = ("normalized_actions",)

    def __init__(
        self, path: Path, rows: Rows, action_space: Space[object] | None, normalized_actions: bool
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
            self._is_kept = ~_written_again(rows, self._owners, np.concatenate(ends))
            first = next(rows.batches(["obs"], np.array([0]), size=1))
            self.observation_space = columns.space_like(_unpacked(values(first, "obs")[0]))
            self.action_space = action_space or columns.action_space_for(self._all_actions())
            if normalized_actions and not action_space and isinstance(self.action_space, spaces.Box):
                raise InputError(
                    f"{path} holds actions on RLlib's scale of -1 to 1, and not their bounds. Give those, as "
                    "action_space={low=-2, high=2}, or set normalized_actions=false to take them as they are"
                )
            # A Box's actions are stored unclipped, and perhaps on another scale.
            if (
                isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete)
                and (wrong := columns.outside(action_space, self._all_actions())).any()
            ):
                raise InputError(
                    f"{path}, row {wrong.argmax() + 1}: the action is not in action_space, {action_space}"
                )

    def _all_actions(self) -> Array:
        (actions,) = self._rows.columns(["actions"])
        return np.array([_unpacked(action) for action in actions]) if actions.dtype == object else actions

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        wanted = np.flatnonzero(np.isin(self._owners, indices, kind="table") & self._is_kept)
        with naming(self.path):
            table = self._rows.columns(list(NAMES), wanted)
        owners = self._owners[wanted]
        by_episode = np.split(
            np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners)[list(indices)])[:-1]
        )
        for index, rows in zip(indices, by_episode, strict=True):
            with naming(f"episode {index} of {self.path}"):
                stored = [column[rows] for column in table]
                track = self._track(*self._first_copy(index, stored))
            yield (track,)

    def _first_copy(self, index: int, stored: list[Array]) -> list[Array]:
        """An episode's rows must be its steps in order, and any after its end must only repeat them."""
        observations, following, *_, terminated, truncated = stored
        ends = np.flatnonzero(terminated | truncated)
        steps = ends[0] + 1 if len(ends) else len(observations)
        repeated = np.arange(steps, len(observations)) % steps
        if not (
            _same(following[: steps - 1], observations[1:steps])
            and all(_same(column[steps:], column[repeated]) for column in stored)
        ):
            raise InputError(
                f"episode {index} of {self.path}: its rows do not follow on from each other. Are they shuffled, "
                "is one missing, or do several episodes or agents share its eps_id?"
            )
        return [column[:steps] for column in stored]

    def _track(
        self,
        observations: Array,
        following: Array,
        actions: Array,
        rewards: Array,
        terminated: Array,
        truncated: Array,
    ) -> Track:
        stacked = columns.stack(
            self.observation_space, [*map(_unpacked, observations), _unpacked(following[-1])]
        )
        taken = columns.stack(self.action_space, [*map(_unpacked, actions)])
        if self._normalized:
            taken = columns.map_leaves(self.action_space, columns.denormalised, taken)
        return self.track(stacked, taken, rewards, terminated[-1], truncated[-1])


def _same(first: Array, second: Array) -> bool:
    if first.dtype != object:
        return np.array_equal(first, second, equal_nan=True)
    return all(
        np.array_equal(*leaves)
        for one, other in zip(first, second, strict=True)
        if not (isinstance(one, str) and one == other)
        for leaves in zip(tree.flatten(_unpacked(one)), tree.flatten(_unpacked(other)), strict=True)
    )


def _written_again(rows: Rows, owners: Array, ends: Array) -> Array:
    """By default RLlib writes all that it has sampled so far, each time to a new folder. This marks the stale rows."""
    by_folder = itertools.groupby(zip(rows.files, rows.counts, strict=True), lambda each: each[0].parent)
    edges = np.cumsum([0, *(sum(count for _, count in files) for _, files in by_folder)])
    is_stale = np.zeros(rows.count, np.bool_)
    for start, end, stop in zip(edges, edges[1:], edges[2:], strict=False):
        # Two writes of one size, with no ending in them, can also be successive parts of the same episodes.
        is_longer = stop - end > end - start or ends[start:end].any()
        is_stale[start:end] = is_longer and all(
            np.array_equal(column[start:end], column[end:stop][: end - start]) for column in (owners, ends)
        )
    return is_stale
