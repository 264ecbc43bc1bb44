"""Steps per second and latency of `serve`, through the official client on this machine."""

import asyncio
import json
import re
import subprocess
import sys
import time
from typing import Any

import numpy as np
from rich.console import Console

from rllib_envs.tasks.compression.submissions import SUBMISSIONS
from rllib_envs.utils.extras import require

_SECONDS = 5.0
_ACTIONS: dict[str, dict[str, Any]] = {
    "NegotiationText-v1": {"move_type": "make_offer", "terms": {"price": 41_000}},
    "WebShopText-v0": {"action": "search", "argument": "slim fit shoes"},
    "CompressionCode-v1": {"text": json.dumps(vars(SUBMISSIONS["zlib"]))},
}


async def _load(url: str, action: dict[str, Any], clients: int) -> tuple[list[float], float]:
    library = require("openenv.core.generic_client", "openenv")
    latencies: list[float] = []

    async def play() -> None:
        async with library.GenericEnvClient(url) as client:
            result = await client.reset()
            while time.perf_counter() < started + _SECONDS:
                sent = time.perf_counter()
                result = await client.step(action)
                latencies.append(time.perf_counter() - sent)
                if result.done:
                    await client.reset()

    started = time.perf_counter()
    await asyncio.gather(*(play() for _ in range(clients)))
    return latencies, time.perf_counter() - started


def run_benchmark(console: Console) -> None:
    require("openenv", "openenv")
    for env_id, action in _ACTIONS.items():
        command = [sys.executable, "-m", "rllib_envs.experiments.cli", "serve", env_id, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                (url,) = re.findall(r"http://\S+", server.stdout.readline() if server.stdout else "")
                for clients in (1, 64):
                    latencies, seconds = asyncio.run(_load(url, action, clients))
                    median, slow = 1000 * np.percentile(latencies, (50, 99))
                    console.print(
                        f"{env_id}, {clients} client(s): {len(latencies) / seconds:,.0f} steps per second, "
                        f"{median:.1f} ms at the median and {slow:.1f} at the 99th percentile"
                    )
            finally:
                server.terminate()
