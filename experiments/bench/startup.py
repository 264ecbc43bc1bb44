"""How long the commands keep a user waiting, beside a bare start of RLlib."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

_BARE = """
from ray.rllib.algorithms.ppo import PPOConfig
from rllib_envs.experiments import local_ray
with local_ray():
    print("started", flush=True)
"""
_MISTAKE = 'env = "Negotiation-v0"\n[training]\nnum_epocs = 2\n'
_PROGRAM = ("-m", "rllib_envs.experiments.cli")
_FLOOR = "importing PPO and starting Ray"

_Lines = list[tuple[float, str]]  # each with the seconds since its command began; the last is its exit


def _timed(*arguments: object, status: int = 0, cache: Path | None = None) -> _Lines:
    caches = {"NUMBA_CACHE_DIR": str(cache / "compiled"), "RLLIB_ENVS_CACHE": str(cache)} if cache else {}
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | caches
    ) as process:
        lines = [(time.perf_counter() - started, line) for line in process.stdout or ()]
    if process.returncode != status:
        raise RuntimeError(f"{' '.join(command)} failed:\n{''.join(line for _, line in lines)}")
    return [*lines, (time.perf_counter() - started, "")]


def _first(lines: _Lines, words: str) -> float:
    return next(seconds for seconds, line in lines if words in line)


def _round(folder: Path) -> dict[str, float]:
    (mistake := folder / "mistake.toml").write_text(_MISTAKE)
    bare = _timed("-c", _BARE)
    demo = _timed(*_PROGRAM, "demo", "--out", folder / "demo", cache=folder / "cache")
    warm = _timed(
        *_PROGRAM,
        "train",
        "negotiation-single",
        "--steps=20000",
        "--out",
        folder / "run",
        cache=folder / "cache",
    )
    times = [0.0, *(seconds for seconds, _ in demo)]
    return {
        _FLOOR: _first(bare, "started"),
        "the same, until its process has ended": bare[-1][0],
        "a warm run of 20,000 steps, until its process has ended": warm[-1][0],
        "the cold demo, to its first metric": _first(demo, " steps  "),
        "the cold demo, in all": demo[-1][0],
        "the cold demo's longest silence": max(later - at for at, later in itertools.pairwise(times)),
        "refusing a misspelt setting": _timed(*_PROGRAM, "train", mistake, status=2, cache=folder / "none")[
            -1
        ][0],
    }


def run_benchmark(console: Console, rounds: int) -> None:
    _timed("-c", _BARE)  # so that Python's own files are read and compiled for every side alike
    readings = []
    for done in range(rounds):
        with tempfile.TemporaryDirectory(prefix="rllib-envs-") as folder:
            readings.append(_round(Path(folder)))
        console.print(f"round {done + 1} of {rounds}")
    table = Table("wait", "seconds", "times the first", box=box.SIMPLE_HEAD)
    for name in readings[0]:
        ratio = statistics.median(each[name] / each[_FLOOR] for each in readings)
        table.add_row(name, f"{statistics.median(each[name] for each in readings):.1f}", f"{ratio:.2f}x")
    console.print(table, soft_wrap=False)
