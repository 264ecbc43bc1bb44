"""Choosing a reader from a path."""

import dataclasses
import hashlib
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from gymnasium import spaces

from rllib_envs.adapters.datasets import columns
from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.dataset import Dataset, Episode, Track
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import visible_files
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.terminal import say_once

_PARQUET, _PICKLE, _TEXT = (".parquet", ".pq"), (".pkl", ".pickle"), (".csv", ".tsv", ".txt")
_FINGERPRINTED_AT_ONCE = 100_000  # episodes

_open: weakref.WeakValueDictionary[object, Dataset] = weakref.WeakValueDictionary()


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"the dataset {path} does not exist")
    return list(visible_files(path)) if path.is_dir() else [path]


def fingerprint(dataset: "Flattened") -> str:
    """A digest of the episodes as they are read, so that how a file is named or saved makes no difference."""
    digest = hashlib.sha256()
    for start in range(0, dataset.size, _FINGERPRINTED_AT_ONCE):
        for (track,) in dataset.read(range(start, min(start + _FINGERPRINTED_AT_ONCE, dataset.size))):
            digest.update(repr((len(track.rewards), track.terminated)).encode())
            for column in (track.observations, track.actions, track.rewards):
                digest.update(column.tobytes())
    return digest.hexdigest()[:32]


def open_dataset(arguments: DatasetArguments) -> Dataset:
    """Envs in one process share it, until its files change."""
    path = arguments.dataset_path
    if path is None:
        raise InputError("give dataset_path: an OpenRL pickle, a Minari dataset, RLlib's Parquet or a table")
    minari = next((folder for folder in (path / "data", path) if (folder / "metadata.json").is_file()), None)
    files = [minari / "metadata.json", *minari.glob("*.hdf5")] if minari else _files(path)
    stamps = tuple((file, status.st_size, status.st_ctime_ns) for file in files for status in [file.stat()])
    key = (
        stamps,
        arguments.columns.model_dump_json(exclude_unset=True),
        repr(arguments.given_space),
        arguments.normalized_actions,
    )
    dataset = _open.get(key)
    if dataset is None:
        dataset = _open[key] = _reader(path, minari, files, arguments)
    for name in {"columns", "normalized_actions"} - {*dataset.reads_arguments}:
        if getattr(arguments, name) != DatasetArguments.model_fields[name].default:
            raise InputError(f"{name} has no effect on the format of {path}")
    if arguments.given_space not in (None, dataset.action_space):
        raise InputError(
            f"action_space is {arguments.given_space}, but {path} has its own, {dataset.action_space}"
        )
    return Flattened(dataset) if arguments.flatten else dataset


def _reader(path: Path, minari: Path | None, files: list[Path], arguments: DatasetArguments) -> Dataset:
    # Each reader is imported on use, with the libraries that only it needs.
    if minari:
        from rllib_envs.adapters.datasets.minari import MinariDataset

        return MinariDataset(minari)
    if path.suffix.lower() in _PICKLE:
        from rllib_envs.adapters.datasets.openrl import OpenRLDataset

        return OpenRLDataset(path)
    from rllib_envs.adapters.datasets import parquet, rllib_episodes, rllib_steps

    rows = None
    if path.suffix.lower() not in _TEXT:
        others = [file for file in files if file.suffix.lower() in (".csv", ".tsv", *_PICKLE)]
        files = [file for file in files if file.suffix.lower() in _PARQUET]
        if not files:
            raise InputError(
                f"{path} is empty, or not a dataset: expected .pkl, .csv, .parquet or a Minari folder"
            )
        if others:
            say_once(
                f"only Parquet files are read from a folder, so {others[0]} and any like it are left out"
            )
        rows = parquet.Rows(files)
        if "item" in rows.schema.names and "columns" not in arguments.model_fields_set:
            return rllib_episodes.RLlibEpisodes(path, rows, arguments.normalized_actions)
        if {"eps_id", *rllib_steps.NAMES} <= set(rows.schema.names):
            return rllib_steps.RLlibSteps(path, rows, arguments.given_space, arguments.normalized_actions)
    from rllib_envs.adapters.datasets.plain_table import TableDataset

    return TableDataset(path, rows, arguments.columns, arguments.given_space)


class Flattened(Dataset):
    def __init__(self, inner: Dataset) -> None:
        super().__init__(inner.path)
        self._inner, self.size, self.recorded_in = inner, inner.size * inner.agents, inner.recorded_in
        self.episodes_per_group = inner.agents
        self.own_spaces = observed, chosen = inner.observation_space, inner.action_space
        has_text = any(isinstance(leaf, spaces.Text) for (leaf,) in columns.leaves(observed))
        if has_text or not isinstance(chosen, spaces.Discrete | spaces.MultiDiscrete | spaces.Box):
            raise InputError(
                f"RLlib's modules cannot learn from {inner.path}: observations must be numbers, and actions "
                "Discrete, MultiDiscrete or a Box"
            )
        flat = cast(spaces.Box, spaces.flatten_space(observed))
        with np.errstate(over="ignore"):
            low, high = flat.low.astype(np.float32), flat.high.astype(np.float32)
        self.observation_space = spaces.Box(low, high)
        self._first_action = getattr(chosen, "start", None)
        if isinstance(chosen, spaces.Box):
            self.action_space = chosen
        else:
            self.action_space = (
                spaces.Discrete(int(chosen.n))
                if isinstance(chosen, spaces.Discrete)
                else spaces.MultiDiscrete(chosen.nvec)
            )

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        agents, wanted = self._inner.agents, set(indices)
        episodes = sorted({index // agents for index in indices})
        for number, episode in zip(episodes, self._inner.read(episodes), strict=True):
            yield from (
                (self._flat(track),)
                for agent, track in enumerate(episode)
                if number * agents + agent in wanted
            )

    def _flat(self, track: Track) -> Track:
        space, rows = self._inner.observation_space, track.observations
        require_finite(rows, self.path, "an observation")
        require_finite(track.actions, self.path, "an action")
        if not isinstance(space, spaces.Box):
            rows = np.array([spaces.flatten(space, row) for row in columns.copied_rows(space, rows)])
        actions = track.actions if self._first_action is None else track.actions - self._first_action
        return dataclasses.replace(
            track, observations=rows.reshape(len(rows), -1).astype(np.float32), actions=actions
        )
