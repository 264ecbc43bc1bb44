"""What a confined step of `CompressionCode-v1` costs, against one fresh interpreter, and whether it leaks."""

import dataclasses
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from rich.console import Console

from rllib_envs import make
from rllib_envs.tasks.compression.submissions import SUBMISSIONS
from rllib_envs.utils.extras import require

psutil = require("psutil", "bench")

_ZLIB = SUBMISSIONS["zlib"]
# Like the reference's runner, it takes the job as JSON and prints base64.
_ROUND_TRIP = """
import base64, json, sys
job, names = json.load(sys.stdin), {}
exec(job["compression_code"], names)
exec(job["decompression_code"], names)
data = names["compress"](job["text"])
assert names["decompress"](data) == job["text"]
print(base64.b64encode(data).decode())
"""


def _cpu_seconds() -> float:
    """This process's, its finished children's, the fork server's and that server's finished children's."""
    finished = resource.getrusage(resource.RUSAGE_CHILDREN)
    servers = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children())
    return float(time.process_time() + finished.ru_utime + finished.ru_stime + servers)


def _footprint() -> str:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    memory = sum(process.memory_info().rss for process in processes) / 2**20
    return f"{memory:.1f} MiB, {sum(p.num_fds() for p in processes)} descriptors, {len(processes)} processes"


def run_benchmark(console: Console, rounds: int, soak_steps: int = 10_000) -> None:
    env, action = make("CompressionCode-v1"), dataclasses.asdict(_ZLIB)
    env.reset(seed=0)

    def step() -> None:
        if env.step(action)[2]:
            env.reset()

    def fresh_interpreter(*flags: str) -> None:
        job = json.dumps(action | {"text": env.state["essay_text"]})
        subprocess.run(
            [sys.executable, *flags, "-c", _ROUND_TRIP], input=job, text=True, capture_output=True, check=True
        )

    sides: dict[str, tuple[Callable[[], None], int]] = {
        f"a holdout step under {env.sandbox_tier}": (step, 200),
        "one round trip in a fresh interpreter": (fresh_interpreter, 40),
        "the same, without site-packages": (lambda: fresh_interpreter("-S"), 40),
    }
    readings: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, (work, count) in sides.items():
            started = _cpu_seconds()
            for _ in range(count):
                work()
            readings[name].append(1000 * (_cpu_seconds() - started) / count)
    medians = {name: statistics.median(times) for name, times in readings.items()}
    for name, median in medians.items():
        console.print(
            f"{name}: {median:.1f} ms of CPU; the step costs {next(iter(medians.values())) / median:.2f} of it"
        )
    console.print(f"Before {soak_steps:,} steps: {_footprint()}")
    for _ in range(soak_steps):
        step()
    console.print(f"After: {_footprint()}")
