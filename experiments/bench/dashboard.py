"""The time and size of a report on a large sweep."""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from rich.console import Console

from rllib_envs.experiments.runs.store import RUN_FILE, open_run
from rllib_envs.experiments.runs.trials import ITERATION, STEPS, trial_name
from rllib_envs.utils.files import whole_lines

_TRIALS, _ITERATIONS = 50, 1000


def _shaken(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: each if key == "config" else _shaken(each) for key, each in value.items()}
    return value * random.uniform(0.9, 1.1) if isinstance(value, float) else value


def run_benchmark(console: Console, source: Path) -> None:
    """The sweep's results are a real run's last, config and all, with noise on every metric."""
    run = open_run(source)
    *_, last = whole_lines(run.trials()[0].path / "result.json")
    rows = [_shaken(json.loads(last)) | {ITERATION: n, STEPS: 4096 * n} for n in range(1, _ITERATIONS + 1)]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    with tempfile.TemporaryDirectory(prefix="rllib-envs-") as folder:
        for name in (RUN_FILE, "evaluation.json", "episodes.json", "reference.json"):
            shutil.copy(run.path / name, folder)
        for seed in range(_TRIALS):
            (trial := Path(folder, trial_name(seed))).mkdir()
            (trial / "result.json").write_text(lines)
        started = time.perf_counter()
        command = [sys.executable, "-m", "rllib_envs.experiments.cli", "report", folder]
        subprocess.run(command, check=True, capture_output=True)
        console.print(
            f"{_TRIALS} trials of {_ITERATIONS:,} iterations, {_TRIALS * len(lines) / 1e6:,.0f} MB of results: "
            f"{time.perf_counter() - started:.1f} s and {Path(folder, 'report.html').stat().st_size / 1e6:.1f} MB"
        )
