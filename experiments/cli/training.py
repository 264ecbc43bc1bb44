"""The commands that train, and report on training."""

import contextlib
from typing import Annotated

import typer

from rllib_envs.experiments.cli.options import Address, Assignments, Out, Trust, parse_assignments
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.storage import as_given
from rllib_envs.utils.terminal import printable
from rllib_envs.utils.trust import trusting


def demo(out: Out = None) -> None:
    """Train two of the built-in tasks, in about a minute."""
    from rllib_envs.experiments.cli.demo import demo

    print(f"\nOpen {printable(as_given(demo(out)))} to see both.")


def train(
    experiment: Annotated[str, typer.Argument(help="A preset, a TOML file or an env.")],
    out: Out = None,
    seed: Annotated[int | None, typer.Option(help="Train this seed; by default the file's, or 0.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Train this many seeds, from 0.")] = None,
    steps: Annotated[int | None, typer.Option(help="Env steps per trial; schedules stretch to fit.")] = None,
    assignments: Assignments = None,
    address: Address = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check everything and print the settings, but train nothing.")
    ] = False,
    trust: Trust = False,
) -> None:
    """Train through Tune, compare with the baselines, and write a report."""
    if seed is not None and seeds is not None:
        raise InputError("give --seed or --seeds, not both")
    from rllib_envs.experiments.training.train import train

    chosen, overrides = seeds if seed is None else [seed], parse_assignments(assignments or [])
    train(
        experiment,
        out,
        seeds=chosen,
        steps=steps,
        overrides=overrides,
        address=address,
        dry_run=dry_run,
        trust=trust,
    )


def resume(
    run: Annotated[str, typer.Argument(help="A run's folder or URI.")],
    steps: Annotated[
        int | None, typer.Option(help="A new total for each trial, to make the run longer.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change its resources: learners.num_gpus_per_learner=0."
        ),
    ] = None,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Carry on a run that was stopped or killed, or whose trials failed, or make a run longer."""
    from rllib_envs.experiments.training.train import resume

    resume(run, steps=steps, overrides=parse_assignments(assignments or []), address=address, trust=trust)


def upgrade(
    run: Annotated[str, typer.Argument(help="A run, a Tune folder or a checkpoint.")],
    trust: Annotated[
        bool, typer.Option("--trust", help="Also note it as your own, so that its code may run.")
    ] = False,
) -> None:
    """Rewrite what an earlier version stored, for RLlib's own loaders. The originals are kept."""
    from rllib_envs.experiments.evaluation.evaluate import upgrade_folder

    with trusting(trust):
        count = upgrade_folder(run)
    print(f"Rewrote {count:,} file(s) of {printable(run)}." + (" It is now trusted." if trust else ""))


def report(
    runs: Annotated[list[str], typer.Argument(help="Runs, Tune experiments or files of transcripts.")],
    out: Annotated[
        str | None,
        typer.Option(help="The file: .html, a table (.csv, .md, .tex) or curves (.svg, .pdf, .png)."),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Serve it on loopback, and follow training.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --watch; by default a free one.")] = 0,
) -> None:
    """Write a dashboard, which is one HTML file that works offline, or a table or a plot for a paper."""
    from rllib_envs.experiments.reports.page import report
    from rllib_envs.experiments.reports.watch import Watcher

    if port and not watch:
        raise InputError("--port has no effect without --watch")
    if out or not watch:
        print(f"Report: {printable(as_given(report(runs, out)))}")
    if watch:
        with Watcher(runs, port) as server, contextlib.suppress(KeyboardInterrupt):
            print(f"Watching at http://127.0.0.1:{server.server_port}/ until Ctrl-C", flush=True)
            server.serve_forever()
