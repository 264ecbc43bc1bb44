"""Starting and resuming a run. A mistake that can be found without RLlib is found before that is imported."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console

from rllib_envs.experiments.console import plain_console, waiting
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.runs.store import open_run, unused_folder
from rllib_envs.experiments.spec.experiment import (
    RESOURCES,
    Experiment,
    Overrides,
    Source,
    refuse_other_overrides,
)
from rllib_envs.utils import storage
from rllib_envs.utils.trust import trusting

_IMPORTING = "Importing RLlib and torch"


def train(
    experiment: Source,
    out: Source | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    steps: int | None = None,
    overrides: Overrides | None = None,
    address: str | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    trust: bool = False,
) -> Path:
    """Train a preset or TOML file, evaluate it beside the baselines, and return the run's folder.

    Args:
        experiment: A preset, a TOML file or an env.
        out: A new folder for the run, or a URI such as `s3://bucket/name`, whose copy on this machine is then
            returned. By default, a folder under `runs/`.
        seeds: How many to train, counting from 0, or the seeds themselves.
        steps: Env steps for each trial. Schedules stretch to fit.
        overrides: Changes to the experiment, by dotted key: `{"training.lr": 0.001}`.
        address: A Ray cluster's. Without it, a Ray that is already running is used, or a Ray Job's own cluster,
            or else a private one.
        quiet: Print neither progress nor the closing table.
        dry_run: Make every check and print what would be trained, but write nothing.
        trust: Run any code that the run in `start_from` names, even though someone else made it.

    Raises:
        InputError: A setting is wrong. Nothing has been written.
        TrainingFailed: A trial ended with an error.
    """
    given = {"seeds": list(seeds) if isinstance(seeds, Iterable) else seeds, "steps": steps}
    changes = dict(overrides or {}) | {key: value for key, value in given.items() if value is not None}
    console = plain_console(quiet=quiet)
    storage.forget()
    with trusting(trust):
        with waiting(console, "Reading the experiment"):
            loaded = load_experiment(experiment, changes)
            path = unused_folder(out, re.sub(r"[:\\]", "-", Path(experiment).stem))
        with _early_ray(loaded, not (address or dry_run), console):
            with waiting(console, _IMPORTING):
                from rllib_envs.experiments.training import preflight
            return preflight.start(loaded, path, address, console, dry_run)


def resume(
    run: Source,
    *,
    steps: int | None = None,
    overrides: Overrides | None = None,
    address: str | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Path:
    """Carry each stopped, killed or failed trial on from its last checkpoint, and start those not begun.

    Args:
        run: A run's folder, which is returned, or its URI.
        steps: A new total for each trial, which makes the run longer. Schedules stretch to fit.
        overrides: Changes to its CPUs, GPUs and runners, such as `{"learners.num_gpus_per_learner": 0}`.
        address: A Ray cluster's, as for `train`.
        quiet: Print neither progress nor the closing table.
        trust: Run any code that it names, even though someone else made it. It is then your own.
    """
    refuse_other_overrides(overrides, RESOURCES, "a resumed run")
    console = plain_console(quiet=quiet)
    storage.forget()
    with trusting(trust):
        with waiting(console, "Reading the run"):
            opened = open_run(run)
            is_needed = not (address or overrides or all(trial.is_finished() for trial in opened.trials()))
        with _early_ray(opened.experiment, is_needed, console):
            with waiting(console, _IMPORTING):
                from rllib_envs.experiments.training import preflight
            return preflight.resume(opened, steps, overrides or {}, address, console)


@contextlib.contextmanager
def _early_ray(experiment: Experiment, is_needed: bool, console: Console) -> Iterator[None]:
    """Starts a private Ray before RLlib is imported, so that it is imported for the trials at the same time."""
    with contextlib.ExitStack() as stack:
        if is_needed and "ray.rllib" not in sys.modules:
            with waiting(console, "Starting Ray"):
                algorithm = Plan(experiment).algorithm
                if preloading := algorithm.preloading():
                    if not experiment.search.space:
                        algorithm.check_env()
                    from rllib_envs.rllib.compat.cluster import ready_ray

                    stack.enter_context(ready_ray(compiling=preloading == "compile"))
        yield
