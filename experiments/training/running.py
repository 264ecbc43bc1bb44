"""Starting and resuming a run. A mistake that can be found without RLlib is found before that is imported."""

import re
from collections.abc import Iterable
from pathlib import Path

from rllib_envs.experiments.evaluation.printing import plain_console
from rllib_envs.experiments.runs.store import open_run, unused_folder
from rllib_envs.experiments.spec.experiment import (
    RESOURCES,
    Experiment,
    Overrides,
    Source,
    refuse_other_overrides,
)
from rllib_envs.experiments.spec.loading import load_experiment
from rllib_envs.experiments.spec.misspelt import refuse_misspelt
from rllib_envs.experiments.training.early_ray import early_ray
from rllib_envs.experiments.waiting import waiting
from rllib_envs.utils import storage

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

    Raises:
        InputError: A setting is wrong. Nothing has been written.
        TrainingFailed: A trial ended with an error.
    """
    given = {"seeds": list(seeds) if isinstance(seeds, Iterable) else seeds, "steps": steps}
    changes = dict(overrides or {}) | {key: value for key, value in given.items() if value is not None}
    console = plain_console(quiet=quiet)
    storage.forget()
    with waiting(console, "Reading the experiment"):
        loaded: Experiment = load_experiment(experiment, changes, refuse_misspelt)
        path = unused_folder(out, re.sub(r"[:\\]", "-", Path(experiment).stem))
    trials = 0 if address or dry_run else loaded.search.variants * len(loaded.seeds)
    with early_ray(loaded, trials, console):
        with waiting(console, _IMPORTING):
            from rllib_envs.experiments.training import starting
        return starting.start(loaded, path, address, console, dry_run)


def resume(
    run: Source,
    *,
    steps: int | None = None,
    overrides: Overrides | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Path:
    """Carry each stopped, killed or failed trial on from its last checkpoint, and start those not begun.

    Args:
        run: A run's folder, which is returned, or its URI.
        steps: A new total for each trial, which makes the run longer. Schedules stretch to fit.
        overrides: Changes to its CPUs, GPUs and runners, such as `{"learners.num_gpus_per_learner": 0}`.
        address: A Ray cluster's, as for `train`.
        quiet: Print neither progress nor the closing table.
    """
    refuse_other_overrides(overrides, RESOURCES, "a resumed run")
    console = plain_console(quiet=quiet)
    storage.forget()
    with waiting(console, "Reading the run"):
        opened = open_run(run)
        trials = 0 if address or overrides else sum(not trial.is_finished() for trial in opened.trials())
    with early_ray(opened.experiment, trials, console):
        with waiting(console, _IMPORTING):
            from rllib_envs.experiments.training import starting
        return starting.go_on(opened, steps, overrides or {}, address, console)
