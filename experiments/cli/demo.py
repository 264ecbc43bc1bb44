"""The demo: a short negotiation run, then a short compression run."""

import threading
from pathlib import Path

from rllib_envs import registry
from rllib_envs.experiments.dashboard import report
from rllib_envs.experiments.runs.store import unused_folder
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.experiments.training.running import train


def demo(out: Source | None) -> Path:
    path = unused_folder(out, "demo")
    # Training takes one core, so the other can measure the corpus meanwhile.
    corpus = registry.spec_of("Compression-v0").make_game({}, 1)
    stop = threading.Event()
    measuring = threading.Thread(target=lambda: any(stop.is_set() for _ in corpus.preparation()[1]))
    measuring.start()
    try:
        train("negotiation-single", path, steps=400_000)
    finally:
        stop.set()
        measuring.join()
    print()
    train("compression", path / "compression", steps=200_000)
    return report([path, path / "compression"], path / "report.html")
