"""The checks before a run starts or goes on. Nothing is written until all have passed."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from rllib_envs import registry
from rllib_envs.core.task import Recording
from rllib_envs.experiments.algorithms import language, offline
from rllib_envs.experiments.algorithms.honoured import idle_settings
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.examining import examined
from rllib_envs.experiments.evaluation.recording import record
from rllib_envs.experiments.evaluation.trained import require_same_layout
from rllib_envs.experiments.runs.fingerprints import (
    fingerprint_of,
    other_inputs,
    require_same_inputs,
    searched_paths,
)
from rllib_envs.experiments.runs.inputs import inputs_of
from rllib_envs.experiments.runs.store import OWN_DATASET, Run
from rllib_envs.experiments.spec.experiment import Experiment, Overrides
from rllib_envs.experiments.training import tuning
from rllib_envs.experiments.training.completing import complete
from rllib_envs.experiments.training.nodes import inputs_to_copy
from rllib_envs.experiments.training.search import drawn_variants
from rllib_envs.experiments.training.trackers import trackers
from rllib_envs.experiments.waiting import waiting
from rllib_envs.openenv.sessions import ServerFull
from rllib_envs.rllib.compat.cluster import any_ray, is_ray_job, job_folder, refuse_ray_client
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.fast.fallback import config_obstacle
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.files import to_json
from rllib_envs.utils.terminal import printable

_CHECKED_VARIANTS = 50  # a later one that is refused fails alone
_CHECKING = "Checking the settings and the env"


def start(experiment: Experiment, path: Path, address: str | None, console: Console, dry_run: bool) -> Path:
    with contextlib.ExitStack() as stack:
        with waiting(console, _CHECKING):
            loaded, own_dataset = _completed(experiment, stack, console)
        if loaded.algorithm_row.is_text:
            with waiting(console, "Loading the model"):
                loaded = language.with_fetched_model(loaded)
        with waiting(console, _CHECKING):
            if loaded.uses_server and loaded.evaluation.interval:
                loaded = _within_sessions(loaded, console)
            stack.enter_context(_joined(address))
            variants = _checked_variants(loaded, console, is_new=True)
            run = Run(path, loaded, fingerprint_of(loaded), other_inputs(loaded))
            inputs = inputs_of(variants, searched_paths(loaded), own_dataset or path)
            inputs = inputs_to_copy(inputs, path)
        lengths = " or ".join(dict.fromkeys(f"{variant.steps:,}" for variant in variants))
        plan = f"{printable(loaded.env)} for {lengths} steps into {printable(storage.as_given(path))}"
        if dry_run:
            console.print(printable(to_json(loaded.model_dump(mode="json", exclude_defaults=True))))
            console.print(
                f"Every check has passed. Without --dry-run, {len(run.trials())} trial(s) train {plan}"
            )
            return path
        if own_dataset:
            moved = {"env_config.dataset_path": storage.as_given(path / OWN_DATASET)}
            run = dataclasses.replace(run, experiment=loaded.overridden(moved))
        callbacks = trackers(run)
        run.create(own_dataset)
        console.print(f"Training {plan}")
        if (temporary := job_folder()) and path.is_relative_to(temporary):
            console.print(
                "Ray deletes a job's working directory in time. To keep a run, give --out elsewhere."
            )
        return complete(run, inputs, callbacks, console)


def go_on(run: Run, steps: int | None, resources: Overrides, address: str | None, console: Console) -> Path:
    with contextlib.ExitStack() as stack:
        with waiting(console, _CHECKING):
            require_same_inputs(run)
            if run.experiment.algorithm_row.is_text:
                language.with_fetched_model(run.experiment)  # which may have gone since
            stack.enter_context(_joined(address))
            try:
                variants = _checked_variants(run.experiment.with_resources(resources), console, is_new=False)
            except tuning.TooFewResources as error:
                raise InputError(f"{error}, with resume --set") from None
            inputs = inputs_to_copy(inputs_of(variants, searched_paths(run.experiment), run.path), run.path)
        run = run if steps is None else run.lengthened(steps)
        run = run.with_resources(resources) if resources else run
        trials = run.trials()
        left = sum(not trial.is_finished() for trial in trials)
        console.print(f"Resuming {left} of {len(trials)} trials in {printable(storage.as_given(run.path))}")
        for damaged in (path for trial in trials for path in trial.damaged_checkpoints()):
            name = printable(storage.as_given(damaged))
            console.print(f"{name} is not whole, so it is passed over. Nothing is deleted.")
        return complete(run, inputs, trackers(run), console)


def _completed(
    experiment: Experiment, stack: contextlib.ExitStack, console: Console
) -> tuple[Experiment, Path | None]:
    """With what only its env or its dataset can tell, and any dataset that it has recorded for itself."""
    loaded, own_dataset = examined(experiment), None
    if loaded.start_from and not loaded.is_offline:  # refuses other spaces now, and not in the trial
        require_same_layout(loaded.start_from, EnvSetup(loaded))
    if loaded.is_offline:
        if not (default := loaded.spec.offline) or loaded.spec.multi_agent:
            ids = " or ".join(s.id for s in registry.specs().values() if s.offline and not s.multi_agent)
            raise InputError(f"{loaded.algorithm} learns from a dataset, so env must be {ids}")
        if not loaded.env_config.get("dataset_path"):
            waiting_room = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
            own_dataset = _default_dataset(default, waiting_room, console)
            loaded = loaded.overridden({"env_config.dataset_path": own_dataset})
        loaded = offline.with_live_env(loaded)
    return loaded, own_dataset


@contextlib.contextmanager
def _joined(address: str | None) -> Iterator[None]:
    """A cluster is joined early, since the checks depend on it."""
    refuse_ray_client()
    with contextlib.ExitStack() as stack:
        if address or is_ray_job():
            with ray_output_to(None):
                stack.enter_context(any_ray(address))
        yield


def _checked_variants(experiment: Experiment, console: Console, is_new: bool) -> list[Experiment]:
    variants, idle = [], list[dict[str, str]]()
    is_grid = all("grid" in dimension for dimension in experiment.search.space.values())
    refusals = []
    for settings in itertools.islice(drawn_variants(experiment.search), _CHECKED_VARIANTS):
        try:
            variants.append(variant := experiment.overridden(settings))
            config = tuning.trial_config(variant, is_new)
        except InputError as error:
            refusals.append(InputError(f"with {settings}: {error}") if settings else error)
            continue
        if is_new:
            idle.append(idle_settings(variant, config))
    if refusals and (is_grid or len(refusals) == min(experiment.search.variants, _CHECKED_VARIANTS)):
        raise refusals[0]
    for key, need in idle[0].items() if idle else ():
        if all(key in each for each in idle):
            raise InputError(f"{key} has no effect here; it needs {need}")
    if experiment.search.searcher == "optuna":
        require("optuna", "optuna")
    if not experiment.is_offline:  # a mistake in the env, a baseline or a wrapper shows now, and not in Ray
        Evaluator(experiment, 1).rehearse()
    if experiment.algorithm_row.kind == "online":
        for name in dict.fromkeys(
            name for each in EnvSetup(experiment).maps.values() for name in each.left_out
        ):
            console.print(
                f"The network does not see the observation's {printable(name)}, which is not numbers."
            )
    if (
        experiment.algorithm_row.has_fast_path
        and config.env_runner_cls
        and (obstacle := config_obstacle(config))
    ):
        console.print(f"Using stock RLlib, because {obstacle}.")
    return variants


def _within_sessions(experiment: Experiment, console: Console) -> Experiment:
    """An OpenEnv server allows one session unless it is told otherwise."""
    evaluator = EnvSetup(experiment)
    with (
        contextlib.closing(evaluator.make_env()) as first,
        contextlib.closing(evaluator.make_env()) as second,
    ):
        first.reset()
        try:
            second.reset()
        except ServerFull:
            console.print(
                "The server allows one session, so scores come from training until the closing table."
            )
            return experiment.overridden({"evaluation.interval": 0})
    return experiment


def _default_dataset(default: Recording, folder: Path, console: Console) -> Path:
    source, policy, episodes = dataclasses.astuple(default)
    console.print(f"No dataset_path is set, so recording {episodes:,} {policy} episodes of {source}")
    record(source, folder, policy=policy, episodes=episodes)
    return folder
