"""The demo: a short negotiation run, then a short compression run."""

import contextlib
import multiprocessing
import os
import signal
from pathlib import Path

from rllib_envs.experiments.console import plain_console, waiting
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.runs.store import unused_folder
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.experiments.training.train import train
from rllib_envs.utils.storage import as_given

_FEWER_EPISODES = {"evaluation.final_episodes": 5000}
_FEWER_TEXTS = {"env_config.excerpts": 100}  # each is compressed some 170 ways before training starts


def _measure_corpus() -> None:
    """Fills the cache on a core that the first run leaves idle. The second run does whatever is left."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the demo ends this process when it ends itself
    os.nice(19)
    for _ in Plan(load_experiment("compression", _FEWER_TEXTS)).envs.preparation()[2]:
        pass


def demo(out: Source | None) -> Path:
    path, console = unused_folder(out, "demo"), plain_console()
    console.print("First a buyer learns to negotiate, and then a compressor to choose its pipeline.")
    preparing = multiprocessing.get_context("spawn").Process(target=_measure_corpus, daemon=True)
    preparing.start()
    with contextlib.ExitStack() as stack:
        with waiting(console, "Starting Ray"):
            from rllib_envs.rllib.compat.cluster import ready_ray

            stack.enter_context(ready_ray(compiling=True, is_kept=True))
        first = train("negotiation-single", as_given(path), steps=250_000, overrides=_FEWER_EPISODES)
        preparing.terminate()
        console.print()
        overrides = _FEWER_EPISODES | _FEWER_TEXTS
        second = train("compression", as_given(path / "compression"), steps=120_000, overrides=overrides)
    with waiting(console, "Writing the report"):
        from rllib_envs.experiments.reports.page import report

        return report([first, second], path / "report.html")
