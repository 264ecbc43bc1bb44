"""WebShop's speed and memory. Each metric comes from a fresh process."""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from rich.console import Console

from rllib_envs import make
from rllib_envs.experiments.bench import alone, peak_mib


def _peak() -> str:
    return f"peak {peak_mib():,.0f} MiB"


def _steps(data: Path | None) -> str:
    env = make("WebShopText-v0", data=data, split="all")
    env.reset(seed=0)
    order, rates = list(range(env.goals.size)), []
    random.Random(0).shuffle(order)
    order *= 9000 // len(order) + 1
    for goals in (order[:3000], order[3000:6000], order[6000:9000]):
        steps, started = 0, time.process_time()
        for goal in goals:
            instruction = env.reset(options={"goal": goal})[1]["observation"]["instruction"]
            clickables = env.step(f"search[{instruction}]")[4]["available_actions"]["clickables"]
            clickables = env.step(f"click[{clickables[min(2, len(clickables) - 1)]}]")[4][
                "available_actions"
            ]["clickables"]
            if len(clickables) > 6:
                env.step(f"click[{clickables[6]}]")
            env.step("click[buy now]")
            steps += env.session.steps
        rates.append(steps / (time.process_time() - started))
    return f"steps per CPU-second: {rates[0]:,.0f} over the first 3,000 goals; then {rates[1]:,.0f} and {rates[2]:,.0f}"


def _many_envs(data: Path | None) -> str:
    started = time.perf_counter()
    from rllib_envs.webshop import build_webshop_envs

    envs = build_webshop_envs(0, 32, 8, env_kwargs={"data": data})
    envs.step([f"search[{info['observation']['instruction']}]" for info in envs.reset()[1]])
    return (
        f"256 envs, imported, built, reset and stepped once: {time.perf_counter() - started:.2f} s, {_peak()}"
    )


def _open(data: Path | None) -> str:
    started = time.perf_counter()
    env = make("WebShopText-v0", data=data)
    env.reset(seed=0)
    opened, seconds = time.perf_counter() - started, []
    for _ in range(100):
        action = f"search[{env.reset()[1]['observation']['instruction']}]"
        started = time.perf_counter()
        env.step(action)
        seconds.append(time.perf_counter() - started)
    return f"{opened:.2f} s, {_peak()}, {env.goals.size:,} goals, median search {1000 * statistics.median(seconds):.1f} ms"


def _generate(folder: Path, size: int) -> str:
    from rllib_envs.tasks.webshop.generated import write_catalogue

    write_catalogue(folder, size)
    return f"{size:,} generated products, {sum(path.stat().st_size for path in folder.iterdir()) / 2**20:,.0f} MiB"


def run_benchmark(console: Console, data: Path | None, products: list[int]) -> None:
    alone(_open, data)  # builds the index
    console.print(alone(_steps, data))
    console.print(alone(_many_envs, data))
    for size in products:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["RLLIB_ENVS_CACHE"] = str(Path(folder, "cache"))
            console.print(alone(_generate, Path(folder), size))
            console.print(f"  building: {alone(_open, Path(folder))}")
            console.print(f"  reopening: {alone(_open, Path(folder))}")
