"""Starting and resuming a run, from the checks before it to the report after it."""

import contextlib
import dataclasses
import itertools
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import track

from rllib_envs import registry
from rllib_envs.core.task import Recording
from rllib_envs.experiments.algorithms import language, offline
from rllib_envs.experiments.algorithms.honoured import idle_settings
from rllib_envs.experiments.dashboard import report
from rllib_envs.experiments.errors import TrainingFailed
from rllib_envs.experiments.evaluation.cross_playing import cross_play
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.examining import examined
from rllib_envs.experiments.evaluation.of_runs import conclude, reference
from rllib_envs.experiments.evaluation.printing import plain_console, print_evaluation
from rllib_envs.experiments.evaluation.recording import record
from rllib_envs.experiments.evaluation.trained import require_same_layout
from rllib_envs.experiments.runs.fingerprints import fingerprint_of, other_inputs, require_same_inputs
from rllib_envs.experiments.runs.store import OWN_DATASET, Run, open_run, store, stored, unused_folder
from rllib_envs.experiments.spec.experiment import Experiment, Overrides, Source
from rllib_envs.experiments.spec.loading import load_experiment
from rllib_envs.experiments.training import tuning
from rllib_envs.experiments.training.nodes import check_nodes
from rllib_envs.experiments.training.progress import TrainingProgress
from rllib_envs.experiments.training.search import drawn_variants
from rllib_envs.experiments.training.trackers import trackers
from rllib_envs.openenv.sessions import ServerFull
from rllib_envs.rllib.compat.cluster import any_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.fast.fallback import config_obstacle
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.files import writing
from rllib_envs.utils.terminal import printable

LOG_FILE = "ray.log"
_CHECKED_VARIANTS = 50  # a later one that is refused fails alone
_CROSS_PLAYED_TRIALS = 10


def train(
    experiment: Source,
    out: Source | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    steps: int | None = None,
    overrides: Overrides | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Path:
    """Train a preset or TOML file, evaluate it beside the baselines, and return the run's folder.

    Args:
        experiment: A preset, a TOML file or an env.
        out: A new folder for the run. By default, one under `runs/`.
        seeds: How many to train, counting from 0, or the seeds themselves.
        steps: Env steps for each trial. Schedules stretch to fit.
        overrides: Changes to the experiment, by dotted key: `{"training.lr": 0.001}`.
        address: A Ray cluster's. Without it, a Ray that is already running is used, or else a private one.
        quiet: Print neither progress nor the closing table.

    Raises:
        InputError: A setting is wrong. Nothing has been written.
        TrainingFailed: A trial ended with an error.
    """
    given = {"seeds": list(seeds) if isinstance(seeds, Iterable) else seeds, "steps": steps}
    changes = dict(overrides or {}) | {key: value for key, value in given.items() if value is not None}
    loaded = examined(load_experiment(experiment, changes))
    if loaded.start_from and not loaded.is_offline:  # refuses other spaces now, and not in the trial
        require_same_layout(loaded.start_from, EnvSetup(loaded))
    path = unused_folder(out, re.sub(r"[:\\]", "-", Path(experiment).stem))
    console = plain_console(quiet=quiet)
    with contextlib.ExitStack() as stack:
        # Nothing is written to `out` until every setting has passed, so a default dataset waits elsewhere.
        own_dataset = None
        if loaded.is_offline:
            if not (default := loaded.spec.offline) or loaded.spec.multi_agent:
                ids = " or ".join(s.id for s in registry.specs().values() if s.offline and not s.multi_agent)
                raise InputError(f"{loaded.algorithm} learns from a dataset, so env must be {ids}")
            if not loaded.env_config.get("dataset_path"):
                own_dataset = _default_dataset(
                    default, Path(stack.enter_context(tempfile.TemporaryDirectory())), console
                )
                loaded = loaded.overridden({"env_config.dataset_path": own_dataset})
            loaded = offline.with_live_env(loaded)
        if loaded.algorithm_row.is_text:
            with console.status("Loading the model"):
                loaded = language.with_fetched_model(loaded)
        if loaded.uses_server and loaded.evaluation.interval:
            loaded = _within_sessions(loaded, console)
        stack.enter_context(_joined(address))
        variants = _checked_variants(loaded, console, is_new=True)
        run = Run(path, loaded, fingerprint_of(loaded), other_inputs(loaded))
        if own_dataset:
            moved = {"env_config.dataset_path": path / OWN_DATASET}
            run, variants = (
                dataclasses.replace(run, experiment=loaded.overridden(moved)),
                [v.overridden(moved) for v in variants],
            )
        check_nodes(variants, path)
        callbacks = trackers(run)
        run.create(own_dataset)
        lengths = " or ".join(dict.fromkeys(f"{variant.steps:,}" for variant in variants))
        console.print(f"Training {printable(loaded.env)} for {lengths} steps into {printable(path)}")
        return _complete(run, callbacks, console)


def resume(run: Source, *, steps: int | None = None, address: str | None = None, quiet: bool = False) -> Path:
    """Carry each stopped, killed or failed trial on from its last checkpoint, and start those not begun.

    Args:
        run: A run's folder, which is returned.
        steps: A new total for each trial, which makes the run longer. Schedules stretch to fit.
        address: A Ray cluster's, as for `train`.
        quiet: Print neither progress nor the closing table.
    """
    opened, console = open_run(run), plain_console(quiet=quiet)
    require_same_inputs(opened)
    if opened.experiment.algorithm_row.is_text:
        language.with_fetched_model(opened.experiment)  # which may have gone since
    with _joined(address):
        check_nodes(_checked_variants(opened.experiment, console, is_new=False), opened.path)
        opened = opened if steps is None else opened.lengthened(steps)
        trials = opened.trials()
        left = sum(not trial.is_finished() for trial in trials)
        console.print(f"Resuming {left} of {len(trials)} trials in {printable(opened.path)}")
        for damaged in (path for trial in trials for path in trial.damaged_checkpoints()):
            console.print(f"{printable(damaged)} is not whole, so it is passed over. Nothing is deleted.")
        return _complete(opened, trackers(opened), console)


@contextlib.contextmanager
def _joined(address: str | None) -> Iterator[None]:
    """A named cluster is joined early, since the checks depend on it."""
    with contextlib.ExitStack() as stack:
        if address:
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


def _complete(run: Run, callbacks: list[object], console: Console) -> Path:
    with run.locked():
        try:
            _train_trials(run, callbacks, console)
            trials = run.trials()
            left = [trial for trial in trials if not trial.is_finished()]
            failed = [trial for trial in left if trial.failure()]
            if len(failed) < len(left) and not (failed and run.is_population):  # whose others wait for them
                raise KeyboardInterrupt  # Tune catches Ctrl-C, saves its state and returns
            if len(left) < len(trials):
                _evaluate(run, console)
        except KeyboardInterrupt:
            console.print(f"Stopped. To go on: rllib-envs resume {printable(shlex.quote(str(run.path)))}")
            report(run.path)
            raise
        console.print(f"Report: {printable(report(run.path))}")
    if left:
        raise TrainingFailed(
            f"{len(failed)} of {len(trials)} trials failed. {failed[0].path.name}: {failed[0].failure()}\n"
            f"See {run.path / LOG_FILE}; `rllib-envs resume` tries them again."
        )
    return run.path


def _train_trials(run: Run, callbacks: list[object], console: Console) -> None:
    if all(trial.is_finished() for trial in run.trials()):
        return
    if not run.experiment.is_offline and not stored(run.path, "reference"):
        _prepare(run.experiment, console)
        with console.status("Measuring the baselines"):
            store(run.path, "reference", reference(run.experiment))
    progress = TrainingProgress(run, console)
    with progress.showing(), _output_to(run.path / LOG_FILE), any_ray():
        tuning.fit(run, [progress, *callbacks], console)


def _evaluate(run: Run, console: Console) -> None:
    with console.status("Evaluating beside the baselines"):
        summary = conclude(run)
        experiment = run.experiment
        if (
            experiment.spec.multi_agent
            and experiment.spec.game
            and len(run.trials()) <= _CROSS_PLAYED_TRIALS
            and not experiment.search.space
        ):
            cross_play(run.path, episodes=min(summary["episodes"], 2000))
    print_evaluation(console, summary)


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


def _prepare(experiment: Experiment, console: Console) -> None:
    if not experiment.spec.game:
        return
    game = experiment.spec.make_game(experiment.env_config, 1)
    count, steps = game.preparation()
    if count and not console.is_terminal:
        console.print(f"{game.preparing} (kept for later runs)")
    hidden = not (count and console.is_terminal)
    for _ in track(steps, game.preparing, total=count, console=console, transient=True, disable=hidden):
        pass


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    with writing(log.parent), log.open("a", buffering=1, encoding="utf-8") as file, ray_output_to(file):
        yield
