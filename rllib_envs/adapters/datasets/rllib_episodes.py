"""RLlib's recordings with one row per episode, which is also the form that `record` writes."""

import dataclasses
import json
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import Space

from rllib_envs.adapters.datasets import columns, rllib_format
from rllib_envs.adapters.datasets.dataset import LOG_PROB, Dataset, Episode, Track, naming
from rllib_envs.adapters.datasets.parquet import Rows
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import replace_file

FORMAT_VERSION = 1
_NOTE = b"rllib-envs"
_GROUP_BYTES = 32 << 10  # small, so that a shard reads little besides its own episodes
_FILE_BYTES = 2 << 20  # the most that a killed recording loses


class RLlibEpisodes(Dataset):
    reads_arguments = ("normalized_actions",)

    def __init__(self, path: Path, rows: Rows, normalized_actions: bool) -> None:
        super().__init__(path)
        self._rows, self._normalized = rows, normalized_actions
        with naming(path):
            notes = [json.loads(note[_NOTE]) for note in rows.notes if _NOTE in note]
            if any(note["version"] > FORMAT_VERSION for note in notes):
                raise InputError(f"{path} was recorded by a newer rllib-envs; upgrade")
            if len({note["file"] for note in notes}) == len(rows.notes):  # ours, and no file is a copy
                self._positions = np.arange(rows.count)
                self.recorded_in = notes[0]["recorded_in"]
            else:  # each of RLlib's writes repeats the episodes before it
                self._positions = _first_copies(path, rows)
            self.size = len(self._positions)
            self.require_episodes()
            first = rllib_format.unpack(next(self._items([0])))
            self._find_spaces(first)

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        for index, item in zip(indices, self._items(indices), strict=True):
            with naming(f"episode {index} of {self.path}"):
                track = self._track(rllib_format.unpack(item))
            yield (track,)

    def _items(self, indices: Sequence[int]) -> Iterator[pa.Buffer]:
        return self._rows.blobs("item", self._positions[list(indices)])

    def _find_spaces(self, state: dict[str, Any]) -> None:
        stored = state["_action_space"] or state["actions"]["space"]
        if not stored:
            raise InputError(f"{self.path} does not record its action space")
        self.action_space = rllib_format.decode_space(stored)
        observations, steps = state["observations"], state["t"] - state["t_started"]
        try:
            self.observation_space = rllib_format.decode_space(
                state["_observation_space"] or observations["space"]
            )
            columns.cast(self.observation_space, _column(self.observation_space, observations), steps + 1)
        except (ValueError, TypeError, LookupError):
            # Observations are recorded after connectors, which may reshape them.
            self.observation_space = columns.space_like(observations["data"][0])

    def _track(self, state: dict[str, Any]) -> Track:
        exact = (state.get("custom_data") or {}).get("exact_actions")
        actions = _column(self.action_space, state["actions"]) if exact is None else exact
        if self._normalized and exact is None:
            actions = columns.map_leaves(self.action_space, columns.denormalised, actions)
        rewards, infos = (state[key]["data"][state[key]["lookback"] :] for key in ("rewards", "infos"))
        observations = _column(self.observation_space, state["observations"])
        infos = [info or {} for info in infos]
        track = self.track(
            observations, actions, rewards, state["is_terminated"], state["is_truncated"], infos
        )
        if noted := (state.get("extra_model_outputs") or {}).get(LOG_PROB):
            return dataclasses.replace(track, log_probs=np.asarray(noted["data"][noted["lookback"] :]))
        return track


def _first_copies(path: Path, rows: Rows) -> Array:
    first: dict[str, tuple[int, int]] = {}
    for row, item in enumerate(rows.blobs("item")):
        name, checksum = rllib_format.episode_id(item), zlib.crc32(item)
        if first.setdefault(name, (row, checksum))[1] != checksum:
            raise InputError(
                f"{path}, row {row + 1}: the episode {name} is stored in pieces, or shares its id with another; "
                'record with batch_mode="complete_episodes"'
            )
    return np.array([row for row, _ in first.values()], np.int64)


def _column(space: Space[object], buffer: Mapping[str, Any]) -> columns.Column:
    if buffer["finalized"]:
        return columns.map_leaves(space, lambda _, values: values[buffer["lookback"] :], buffer["data"])
    return columns.stack(space, buffer["data"][buffer["lookback"] :])


def write_episodes(
    folder: Path,
    spaces: tuple[Space[object], Space[object]],
    tracks: Iterable[Track],
    recorded_in: Mapping[str, object] | None,
) -> int:
    """Each file appears whole or not at all."""
    encoded, recording = [rllib_format.encode_space(space) for space in spaces], uuid.uuid4().hex[:16]
    items, size, written = list[bytes](), 0, 0

    def flush() -> None:
        note = {"version": FORMAT_VERSION, "file": f"{recording}-{written}", "recorded_in": recorded_in}
        table = pa.table({"item": items}, metadata={_NOTE: json.dumps(note)})
        per_group = max(_GROUP_BYTES * len(items) // size, 1)
        pq.write_table(
            table, content := pa.BufferOutputStream(), per_group, use_dictionary=False, write_statistics=False
        )
        try:
            replace_file(folder / f"episodes-{written:010}.parquet", content.getvalue().to_pybytes())
        except InputError as error:
            raise InputError(f"{error}. The first {written:,} episodes are kept") from None

    for track in tracks:
        items.append(
            rllib_format.pack(_state(f"{recording}{written + len(items):016x}", track, spaces[1], encoded))
        )
        size += len(items[-1])
        if size >= _FILE_BYTES:
            flush()
            items, size, written = [], 0, written + len(items)
    if items:
        flush()
    return written + len(items)


def _state(
    name: str, track: Track, action_space: Space[object], encoded: list[dict[str, object]]
) -> dict[str, object]:
    """This has the form that `SingleAgentEpisode.get_state` gives."""

    def buffer(data: object, finalized: bool = True) -> dict[str, object]:
        return {"data": data, "lookback": 0, "finalized": finalized, "space": None}

    steps, actions = len(track.rewards), columns.map_leaves(action_space, columns.normalised, track.actions)
    rescaled = any(
        ours is not theirs for _, ours, theirs in columns.leaves(action_space, track.actions, actions)
    )
    return {
        "id_": name,
        **dict.fromkeys(("agent_id", "module_id", "multi_agent_episode_id")),
        "extra_model_outputs": None
        if track.log_probs is None
        else {LOG_PROB: buffer(track.log_probs), "action_prob": buffer(np.exp(track.log_probs))},
        **dict.fromkeys(("_start_time", "_last_step_time")),
        "observations": buffer(track.observations),
        "actions": buffer(actions),
        "rewards": buffer(track.rewards),
        "infos": buffer(track.infos or [{}] * (steps + 1), finalized=False),
        "is_terminated": track.terminated,
        "is_truncated": track.truncated,
        "t_started": 0,
        "t": steps,
        "_observation_space": encoded[0],
        "_action_space": encoded[1],
        "custom_data": {"exact_actions": track.actions} if rescaled else {},  # rescaling rounds
    }
