"""Replay's speed, and what one shard of eight costs to load. Each load is in a fresh process."""

import importlib.util
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gymnasium import spaces
from rich.console import Console

from rllib_envs import make
from rllib_envs.experiments.bench import alone
from rllib_envs.replay.dataset import Track
from rllib_envs.replay.minari import write_minari
from rllib_envs.replay.rllib_episodes import write_episodes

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
    make("Replay-v0", dataset_path=warm_up).reset()  # imports the reader
    started = time.process_time()
    make("Replay-v0", dataset_path=path, env_num=shards).reset()
    seconds = time.process_time() - started
    tracemalloc.start()
    make("Replay-v0", dataset_path=path, env_num=shards).reset()
    return seconds, tracemalloc.get_traced_memory()[1] / 2**20


def _steps_per_second(path: Path) -> float:
    env = make("Replay-v0", dataset_path=path)
    env.reset()
    started = time.process_time()
    for _ in range(1_000_000):
        if env.step(1)[2]:
            env.reset()
    return 1_000_000 / (time.process_time() - started)


def run_benchmark(console: Console) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in ["parquet", "minari"] if importlib.util.find_spec("minari") else ["parquet"]:
            small, large = Path(scratch, f"{name}-small"), Path(scratch, name)
            for folder, episodes in ((small, 1), (large, 1_000_000 // _LENGTH)):
                folder.mkdir()
                if name == "minari":
                    write_minari(folder, _SPACES, _tracks(episodes))
                else:
                    write_episodes(folder, _SPACES, _tracks(episodes), None)
            whole, shard = (alone(_load, small, large, shards) for shards in (1, 8))
            console.print(
                f"{name}, a million steps: {whole[0]:.2f} s and {whole[1]:.0f} MiB; one shard of eight takes "
                f"{shard[0] / whole[0]:.2f} of the time and {shard[1] / whole[1]:.2f} of the memory"
            )
        console.print(
            f"replay: {alone(_steps_per_second, Path(scratch, 'parquet')):,.0f} steps per CPU-second"
        )
