"""The demo: a short negotiation run, then a short compression run."""

from pathlib import Path

from rllib_envs.experiments.console import plain_console, waiting
from rllib_envs.experiments.runs.store import unused_folder
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.experiments.training.train import train
from rllib_envs.utils.storage import as_given


def demo(out: Source | None) -> Path:
    path, console = unused_folder(out, "demo"), plain_console()
    console.print("First a buyer learns to negotiate, and then a compressor to choose its pipeline.")
    first = train("negotiation-single", as_given(path), steps=400_000)
    console.print()
    second = train("compression", as_given(path / "compression"), steps=200_000)
    with waiting(console, "Writing the report"):
        from rllib_envs.experiments.reports.page import report

        return report([first, second], path / "report.html")
