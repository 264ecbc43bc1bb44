"""Replay's speed, and what one shard of eight costs to load. Each load is in a fresh process."""

import base64
import importlib.util
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces
from rich.console import Console

from rllib_envs import make
from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.adapters.datasets.minari import write_minari
from rllib_envs.adapters.datasets.rllib_episodes import write_episodes
from rllib_envs.experiments.bench import alone, peak_mib

_SPACES: tuple[spaces.Box, spaces.Discrete[np.int64]] = spaces.Box(-np.inf, np.inf, (25,)), spaces.Discrete(4)
_LENGTH = 100


def _tracks(episodes: int) -> Iterator[Track]:
    rng = np.random.default_rng(0)
    for _ in range(episodes):
        yield Track(
            rng.random((_LENGTH + 1, 25), np.float32),
            rng.integers(4, size=_LENGTH),
            rng.random(_LENGTH),
            True,
            False,
        )


def _load(warm_up: Path, path: Path, shards: int) -> tuple[float, float]:
    make("Replay-v0", dataset_path=warm_up, env_num=2).reset()  # imports the reader
    Path("/proc/self/clear_refs").write_text("5")  # restarts the record of peak memory
    started, before = time.process_time(), peak_mib()
    make("Replay-v0", dataset_path=path, env_num=shards).reset()
    return time.process_time() - started, peak_mib() - before


def _steps_per_second(path: Path) -> float:
    env = make("Replay-v0", dataset_path=path)
    env.reset()
    started = time.process_time()
    for _ in range(1_000_000):
        if env.step(1)[2]:
            env.reset()
    return 1_000_000 / (time.process_time() - started)


def _write_steps(folder: Path, episodes: int, as_rllib: bool) -> None:
    tracks = list(_tracks(episodes))
    rows: dict[str, Any] = {
        "eps_id": np.repeat(np.arange(episodes), _LENGTH),
        "obs": [row for track in tracks for row in track.observations[:-1]],
        "actions": np.concatenate([track.actions for track in tracks]),
        "rewards": np.concatenate([track.rewards for track in tracks]),
        "terminateds": np.arange(episodes * _LENGTH) % _LENGTH == _LENGTH - 1,
    }
    if as_rllib:
        rows["new_obs"] = [row for track in tracks for row in track.observations[1:]]
        for name in ("obs", "new_obs"):
            rows[name] = [
                base64.b64encode(lz4.frame.compress(pickle.dumps(r, 5))).decode() for r in rows[name]
            ]
        rows["truncateds"] = np.zeros_like(rows["terminateds"])
    names = list(rows) if as_rllib else ["episode", "observation", "action", "reward", "terminated"]
    pq.write_table(pa.table(list(rows.values()), names), folder / "steps.parquet", row_group_size=50_000)


def run_benchmark(console: Console) -> None:
    writers: dict[str, Callable[[Path, int], object]] = {
        "RLlib episodes": lambda folder, episodes: write_episodes(folder, _SPACES, _tracks(episodes), None),
        "RLlib columns": lambda folder, episodes: _write_steps(folder, episodes, as_rllib=True),
        "Parquet table": lambda folder, episodes: _write_steps(folder, episodes, as_rllib=False),
    }
    if importlib.util.find_spec("minari"):
        writers["Minari"] = lambda folder, episodes: write_minari(folder, _SPACES, _tracks(episodes))
    with tempfile.TemporaryDirectory() as scratch:
        for name, write in writers.items():
            small, large = Path(scratch, f"{name}, small"), Path(scratch, name)
            for folder, episodes in ((small, 8), (large, 1_000_000 // _LENGTH)):
                folder.mkdir()
                write(folder, episodes)
            whole, shard = (alone(_load, small, large, shards) for shards in (1, 8))
            console.print(
                f"{name}, a million steps: {whole[0]:.2f} s and {whole[1]:.0f} MiB; one shard of eight takes "
                f"{shard[0] / whole[0]:.2f} of the time and {shard[1] / whole[1]:.2f} of the memory"
            )
        console.print(
            f"replay: {alone(_steps_per_second, Path(scratch, 'RLlib episodes')):,.0f} steps per CPU-second"
        )
