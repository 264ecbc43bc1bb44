"""The checks before a run starts or is resumed. Nothing is written until all have passed."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from rllib_envs.core.lifecycle import NoRoom
from rllib_envs.core.task import Recording
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.console import plain_console, waiting
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.evaluation.policies import find
from rllib_envs.experiments.evaluation.recording import record
from rllib_envs.experiments.fingerprints import fingerprints_of, require_same_inputs
from rllib_envs.experiments.plan import Plan, algorithm_class
from rllib_envs.experiments.runs import upgrade
from rllib_envs.experiments.runs.checkpoints import require_safe_to_restore
from rllib_envs.experiments.runs.inputs import inputs_of
from rllib_envs.experiments.runs.store import OWN_DATASET, Run
from rllib_envs.experiments.spec.experiment import Experiment, Overrides
from rllib_envs.experiments.training.completing import complete
from rllib_envs.experiments.training.nodes import TooFewResources, inputs_to_copy
from rllib_envs.experiments.training.search import drawn_variants
from rllib_envs.experiments.training.trackers import trackers
from rllib_envs.experiments.training.tuning import trial_config
from rllib_envs.rllib.compat.cluster import any_ray, is_ray_job, job_folder, refuse_ray_client
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.files import to_json
from rllib_envs.utils.terminal import printable

_CHECKED_VARIANTS = 50  # a later one that is refused fails alone
_CHECKING = "Checking the settings and the env"


def start(experiment: Experiment, path: Path, address: str | None, console: Console, dry_run: bool) -> Path:
    with contextlib.ExitStack() as stack:
        recorded: list[Path] = []

        def record_default(recording: Recording) -> Path:
            source, policy, episodes = dataclasses.astuple(recording)
            console.print(f"No dataset_path is set, so recording {episodes:,} {policy} episodes of {source}")
            recorded.append(Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve())
            record(source, recorded[0], policy=policy, episodes=episodes)
            return recorded[0]

        with waiting(console, _CHECKING):
            plan = Plan(algorithm_class(experiment).with_inputs(experiment, record_default))
            experiment = _within_sessions(plan.algorithm.completed(console), plan.envs, console)
            stack.enter_context(_joined(address))
            variants, final = _checked_variants(experiment, console, is_new=True), Plan(experiment).final()
            run = Run(
                path,
                experiment,
                plan.envs.spec,
                fingerprints_of(plan),
                (final.live or final.envs).episodes_id,
            )
            inputs = inputs_to_copy(inputs_of(experiment, variants, recorded[0] if recorded else path), path)
        lengths = " or ".join(dict.fromkeys(f"{variant.steps:,}" for variant in variants))
        job = f"{printable(experiment.env)} for {lengths} steps into {printable(storage.as_given(path))}"
        if dry_run:
            console.print(printable(to_json(experiment.model_dump(mode="json", exclude_defaults=True))))
            console.print(
                f"Every check has passed. Without --dry-run, {len(run.trials())} trial(s) train {job}"
            )
            return path
        if recorded:
            moved = {"env_config.dataset_path": storage.as_given(path / OWN_DATASET)}
            run = dataclasses.replace(run, experiment=experiment.overridden(moved))
        callbacks = trackers(run)
        run.create(*recorded)
        console.print(f"Training {job}")
        if (temporary := job_folder()) and path.is_relative_to(temporary):
            console.print(
                "Ray deletes a job's working directory in time. To keep a run, give --out elsewhere."
            )
        return complete(run, inputs, callbacks, console)


def resume(run: Run, steps: int | None, resources: Overrides, address: str | None, console: Console) -> Path:
    with contextlib.ExitStack() as stack:
        with waiting(console, _CHECKING):
            experiment = run.experiment
            experiment.require_trust(
                [f"a logger to {place}" for place in (experiment.mlflow, experiment.wandb) if place]
            )
            require_same_inputs(run, Plan(experiment))
            for checkpoint in (path for trial in run.trials() for path in trial.checkpoints()):
                require_safe_to_restore(checkpoint)
            stack.enter_context(_joined(address))
            try:
                variants = _checked_variants(experiment.with_resources(resources), console, is_new=False)
            except TooFewResources as error:
                raise InputError(f"{error}, with resume --set") from None
            inputs = inputs_to_copy(inputs_of(experiment, variants, run.path), run.path)
        with run.locked():
            upgrade.on_disk(run.path, run)  # since RLlib reads the checkpoints itself
        run = run if steps is None else run.lengthened(steps)
        run = run.with_resources(resources) if resources else run
        trials = run.trials()
        left = sum(not trial.is_finished() for trial in trials)
        console.print(f"Resuming {left} of {len(trials)} trials in {printable(storage.as_given(run.path))}")
        for damaged in (path for trial in trials for path in trial.damaged_checkpoints()):
            name = printable(storage.as_given(damaged))
            console.print(f"{name} is not whole, so it is passed over. Nothing is deleted.")
        return complete(run, inputs, trackers(run), console)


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
    """A new experiment is also refused any setting that has no effect."""
    variants, idle, refusals, tested = [], list[dict[str, str]](), [], set[str]()
    for settings in itertools.islice(drawn_variants(experiment.search), _CHECKED_VARIANTS):
        try:
            variants.append(variant := experiment.overridden(settings))
            config = (algorithm := Plan(variant).algorithm).build_config()
            if is_new:
                algorithm.refuse_unsupported(config)
                idle.append(algorithm.idle_settings(config))
            trial_config(algorithm, config)
            for name, agents in algorithm.named_policies().items():
                find(name, algorithm.envs).seat(agents, ModelSettings())
            if (network := repr([variant.algorithm, variant.model])) not in tested:
                algorithm.smoke_test(config, plain_console(quiet=True) if tested else console)
                tested.add(network)
        except InputError as error:
            refusals.append(InputError(f"with {settings}: {error}") if settings else error)
    is_grid = all("grid" in dimension for dimension in experiment.search.space.values())
    if refusals and (is_grid or len(refusals) == min(experiment.search.variants, _CHECKED_VARIANTS)):
        raise refusals[0]
    for key, need in idle[0].items() if idle else ():
        if all(key in each for each in idle):
            raise InputError(f"{key} has no effect here; it needs {need}")
    if experiment.search.searcher == "optuna":
        require("optuna", "optuna")
    return variants


def _within_sessions(experiment: Experiment, envs: EnvFactory, console: Console) -> Experiment:
    """An OpenEnv server allows one session unless it is told otherwise."""
    if not (envs.uses_server and experiment.evaluation.interval):
        return experiment
    with contextlib.closing(envs.make_env()) as first, contextlib.closing(envs.make_env()) as second:
        first.reset()
        try:
            second.reset()
        except NoRoom:
            console.print(
                "The server allows one session, so scores come from training until the closing table."
            )
            return experiment.overridden({"evaluation.interval": 0})
    return experiment
