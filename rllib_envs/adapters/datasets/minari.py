"""Minari's datasets, through its own library."""

import itertools
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tree
from gymnasium import Space

from rllib_envs.adapters.datasets.dataset import LOG_PROB, Dataset, Episode, Track, naming
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.files import appearing_whole
from rllib_envs.utils.terminal import say_once

_WRITTEN_AT_ONCE = 100  # episodes
_BYTES_PER_ARRAY = 8192  # more than HDF5's own records take


class MinariDataset(Dataset):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with naming(path):
            metadata = json.loads((path / "metadata.json").read_bytes())
            if not all(metadata.get(key) for key in ("observation_space", "action_space")):
                raise InputError(
                    f"refusing {path}: its metadata lacks a space, so Minari would import the code in env_spec"
                )
            self._stored = require("minari", "minari").MinariDataset(path)
            self._is_hdf5 = metadata["data_format"] == "hdf5"
            self.size = len(self._stored)
            self.observation_space = self._stored.observation_space
            self.action_space = self._stored.action_space
        self.require_episodes()

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        stored = (
            iter(self._stored.storage.get_episodes(indices))
            if self._is_hdf5
            else map(self._from_arrow, indices)
        )
        for index in indices:
            with naming(f"episode {index} of {self.path}"):
                episode = next(stored)
                if np.any(episode["terminations"][:-1]):
                    raise InputError(
                        f"episode {index} of {self.path} goes on after a step that terminates it"
                    )
                ends = episode["terminations"][-1], episode["truncations"][-1]
                infos = _info_rows(episode["infos"], len(episode["rewards"]) + 1)
                track = self.track(
                    episode["observations"], episode["actions"], episode["rewards"], *ends, infos
                )
            yield (track,)

    def _from_arrow(self, index: int) -> dict[str, Any]:
        """Each is read alone, because Minari 0.5 takes each batch of a long episode for another episode."""
        storage = self._stored.storage
        episode: dict[str, Any] = next(iter(storage.get_episodes([index])))
        expected = next(iter(storage.get_episode_metadata([index])))["total_steps"]
        if len(episode["rewards"]) != expected:
            raise InputError(
                f"episode {index} of {self.path} has a length of {expected:,}, but Minari reads "
                f"{len(episode['rewards']):,} steps from its Arrow file; install Minari 0.6 or later"
            )
        return episode


def _info_rows(infos: Mapping[str, object] | None, count: int) -> list[dict[str, object]] | None:
    """Minari stores a column for each key. One that `reset` did not give is a step shorter than the rest."""
    if not infos:
        return None
    rows: list[dict[str, object]] = [{} for _ in range(count)]
    for key, stored in infos.items():
        column = _info_rows(stored, count) if isinstance(stored, Mapping) else stored
        if isinstance(column, list | np.ndarray) and len(column) in (count, count - 1):
            for row, value in zip(rows[count - len(column) :], column, strict=True):
                row[key] = value
        elif column is not None:
            say_once(f"the info {key!r} is left out, since it does not have one value for each step")
    return rows


def write_minari(folder: Path, spaces: tuple[Space[object], Space[object]], tracks: Iterable[Track]) -> int:
    """The dataset appears whole or not at all. The caller holds the folder's lock."""
    minari = require("minari", "minari")
    name = re.sub(r"[^\w-]", "-", folder.name)
    with appearing_whole(folder / "data") as unfinished:
        storage = minari.dataset.minari_storage.MinariStorage.new(unfinished, *spaces, jpeg_encoding=False)
        dataset_id = name if re.search(r"-v\d+$", name) else f"{name}-v0"
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
        remaining = iter(tracks)
        while chunk := [_fields(track) for track in itertools.islice(remaining, _WRITTEN_AT_ONCE)]:
            _require_room(unfinished, chunk)
            storage.update_episodes([minari.data_collector.EpisodeBuffer(**fields) for fields in chunk])
        return int(storage.total_episodes)


def _require_room(folder: Path, episodes: list[dict[str, object]]) -> None:
    """HDF5 can crash the process when a write fails, so the space is claimed and given back first."""
    arrays = tree.flatten(episodes)
    size = sum(2 * np.asarray(array).nbytes + _BYTES_PER_ARRAY for array in arrays)
    with tempfile.TemporaryFile(dir=folder) as file:
        for start in range(0, size, 1 << 20):
            file.write(bytes(min(size - start, 1 << 20)))


def _fields(track: Track) -> dict[str, object]:
    last = np.arange(len(track.rewards)) == len(track.rewards) - 1
    infos = track.infos or [{}]
    # Minari's infos are columns, so only numbers that every step has can be kept.
    shared = [
        key
        for key in infos[0]
        if all(isinstance(info.get(key), int | float | np.generic | np.ndarray) for info in infos)
    ]
    if lost := {key for info in infos for key in info} - {*shared}:
        say_once(
            f"Minari keeps only numbers that every step has, so these infos are left out: {sorted(lost)}"
        )
    return {
        "observations": track.observations,
        "actions": track.actions,
        "rewards": track.rewards,
        "terminations": last & track.terminated,
        "truncations": last & track.truncated,
        "infos": {key: np.array([info[key] for info in infos]) for key in shared}
        | ({} if track.log_probs is None else {LOG_PROB: np.append(0.0, track.log_probs)}),
    }
