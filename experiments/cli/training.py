"""The commands that train, and report on training."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from rllib_envs.experiments.cli.options import Address, Assignments, Out, parse_assignments
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import printable


def demo(out: Out = None) -> None:
    """Train two of the built-in tasks, in about two minutes."""
    from rllib_envs.experiments.cli.demo import demo

    print(f"\nOpen {printable(demo(out))} to see both.")


def train(
    experiment: Annotated[str, typer.Argument(help="A preset, a TOML file or an env.")],
    out: Out = None,
    seed: Annotated[int | None, typer.Option(help="Train this seed; by default the file's, or 0.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Train this many seeds, from 0.")] = None,
    steps: Annotated[int | None, typer.Option(help="Env steps per trial; schedules stretch to fit.")] = None,
    assignments: Assignments = None,
    address: Address = None,
) -> None:
    """Train through Tune, compare with the baselines, and write a report."""
    if seed is not None and seeds is not None:
        raise InputError("give --seed or --seeds, not both")
    from rllib_envs.experiments.training.running import train

    chosen, overrides = seeds if seed is None else [seed], parse_assignments(assignments or [])
    train(experiment, out, seeds=chosen, steps=steps, overrides=overrides, address=address)


def resume(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    steps: Annotated[
        int | None, typer.Option(help="A new total for each trial, to make the run longer.")
    ] = None,
    address: Address = None,
) -> None:
    """Carry on a run that was stopped or killed, or whose trials failed, or make a run longer."""
    from rllib_envs.experiments.training.running import resume

    resume(run, steps=steps, address=address)


def report(
    runs: Annotated[list[Path], typer.Argument(help="Runs, Tune experiments or files of transcripts.")],
    out: Annotated[Path | None, typer.Option(help="The HTML file; by default report.html.")] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Serve it on loopback, and follow training.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --watch; by default a free one.")] = 0,
) -> None:
    """Write a dashboard: one HTML file that works offline."""
    from rllib_envs.experiments.dashboard import report
    from rllib_envs.experiments.dashboard.watch import Watcher
    from rllib_envs.experiments.runs.store import as_paths

    if port and not watch:
        raise InputError("--port has no effect without --watch")
    if out or not watch:
        print(f"Report: {printable(report(runs, out))}")
    if watch:
        with Watcher(as_paths(runs), port) as server, contextlib.suppress(KeyboardInterrupt):
            print(f"Watching at http://127.0.0.1:{server.server_port}/ until Ctrl-C", flush=True)
            server.serve_forever()
