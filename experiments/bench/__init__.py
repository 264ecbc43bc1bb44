"""Benchmarks."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

_Result = TypeVar("_Result")


def alone(measure: Callable[..., _Result], *arguments: object) -> _Result:
    """In a fresh process, whose caches are cold and whose memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def peak_mib() -> float:
    """This process's greatest resident size, on Linux. `getrusage` would include its parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
