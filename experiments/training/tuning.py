"""Running a run's unfinished trials through Tune."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils import force_list
from rich.console import Console

from rllib_envs import registry
from rllib_envs.callbacks.milestones import EvaluateAtMilestones
from rllib_envs.callbacks.restarts import StopEndlessRestarts
from rllib_envs.experiments.algorithms import language
from rllib_envs.experiments.algorithms.configs import add_hook, experiment_config
from rllib_envs.experiments.algorithms.honoured import refuse_ignored
from rllib_envs.experiments.algorithms.offline import offline_config
from rllib_envs.experiments.algorithms.own_module import rehearse_own_module
from rllib_envs.experiments.algorithms.spaces import refuse_spaces
from rllib_envs.experiments.algorithms.table import ALGORITHMS
from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.runs.trials import STEPS, Trial
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.training.halving import Halving
from rllib_envs.experiments.training.logs import RunLogs
from rllib_envs.experiments.training.population import Populations
from rllib_envs.experiments.training.search import Variants
from rllib_envs.rllib.compat.cluster import available_resources, environment
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.compat.reuse import allow_reuse
from rllib_envs.rllib.compat.tune_trials import (
    DriverCallback,
    Plan,
    PlannedTrials,
    without_counting_callbacks,
)
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import SET_ASIDE, set_aside, writing

_ITERATIONS = 50  # Tune's bookkeeping costs as much as a small batch, so an iteration holds several
_RETRIES_ON_A_CLUSTER = 3


class TooFewResources(InputError):
    pass


def trial_config(experiment: Experiment, is_new: bool = False) -> AlgorithmConfig:
    """Checked, so that a trial neither fails on its settings nor waits for what Ray does not have.

    A new experiment is also refused any setting that has no effect.
    """
    per_iteration = experiment.steps // _ITERATIONS
    refuse_spaces(experiment)
    if experiment.is_offline:
        config = offline_config(experiment).reporting(
            min_train_timesteps_per_iteration=per_iteration, min_time_s_per_iteration=0
        )
    elif experiment.algorithm_row.is_text:
        config = language.language_config(experiment)
        if not (config.num_env_runners or config.num_learners):  # a lone trial computes on every core
            trials = len(experiment.seeds) * experiment.search.variants
            config.resources(num_cpus_for_main_process=max(_cpus_of_a_node() // trials, 1))
    else:
        config = experiment_config(experiment)
        config.reporting(min_sample_timesteps_per_iteration=per_iteration, min_time_s_per_iteration=0)
    if is_new:
        refuse_ignored(experiment, config)
        (language.rehearse if experiment.algorithm_row.is_text else rehearse_own_module)(experiment, config)
    ends = functools.partial(
        EvaluateAtMilestones, [*experiment.rungs, experiment.steps], experiment.stop.seconds
    )
    config.callbacks([ends, *force_list(config.callbacks_class), StopEndlessRestarts])
    add_hook(config, "on_algorithm_init", allow_reuse)
    config.fault_tolerance(
        delay_between_env_runner_restarts_s=1
    )  # RLlib's minute guards against endless ones
    try:
        with ray_output_to(None):  # validation announces which API stack it is on
            needed = config.algo_class.default_resource_request(config.to_dict()).required_resources
    except (ValueError, TypeError, AssertionError, ZeroDivisionError) as error:
        raise InputError(f"RLlib refuses these settings: {error}") from None
    available = available_resources()
    for resource, amount in needed.items():
        if amount > available.get(resource, 0):
            raise TooFewResources(
                f"each trial needs {amount:g} {resource}(s) and Ray has {available.get(resource, 0):g}, "
                "so Tune would wait forever; lower env_runners.num_env_runners or the [learners] settings"
            )
    return config


class _ClusterShrank(Exception):
    pass


class _Capacity(DriverCallback):
    """Notices when lost nodes leave too few CPUs for trials' runners, which they would wait for forever."""

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        live = [trial for trial in trials if not trial.is_finished()]
        needs = [trial.placement_group_factory.required_resources.get("CPU", 0) for trial in live]
        running = sum(need for need, trial in zip(needs, live, strict=True) if trial.status == trial.RUNNING)
        if max(needs, default=0) > 1 and max(*needs, running) > _cpus():
            raise _ClusterShrank


def _cpus() -> int:
    return int(available_resources().get("CPU", 0))


def _cpus_of_a_node() -> int:
    if not ray.is_initialized():
        return _cpus()
    return int(max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]))


def _plans(run: Run, variants: Variants, most_runners: int | None) -> Iterator[Plan]:
    populations = Populations(run) if run.is_population else None
    goal = populations.goal if populations else None
    for number, drawn in variants:
        built: dict[str, Any] = {}
        for trial in run.trials_of(number):
            settings = populations.settings_of(trial) if populations else drawn
            try:
                experiment, config = built.get(repr(settings)) or _built(run, settings, most_runners)
            except InputError as error:  # a draw that does not fit the other settings
                trial.fail(str(error))
                variants.note_end_of(trial)
                continue
            built[repr(settings)] = experiment, config
            limits = {
                STEPS: goal or experiment.steps,
                "score": experiment.stop.score,
                "time_total_s": experiment.stop.seconds,
            }
            if finished := trial.is_finished():
                variants.note_end_of(trial)
            if populations and goal:
                finished |= populations.has_arrived(trial, goal)
                if hook := populations.inheritance_of(trial):
                    config = config.copy(copy_frozen=False)
                    add_hook(config, "on_checkpoint_loaded", hook)
            interval = experiment.evaluation.interval or 1
            yield Plan(
                name=trial.path.name,
                config=config.to_dict() | {"seed": trial.seed},
                stop={key: limit for key, limit in limits.items() if limit is not None},
                settings=settings,
                checkpoints=trial.checkpoints(),
                finished=finished,
                trainable=_trainable(config),
                # On an evaluation, so that each checkpoint is ranked by its own score.
                checkpoint_frequency=interval * max(experiment.checkpoint_interval // interval, 1),
            )


def _built(
    run: Run, settings: dict[str, Any], most_runners: int | None
) -> tuple[Experiment, AlgorithmConfig]:
    experiment = run.for_trials(run.experiment.overridden(settings))
    if most_runners is not None and experiment.env_runners.get("num_env_runners", 0) > most_runners:
        experiment = experiment.overridden({"env_runners.num_env_runners": most_runners})
    return experiment, trial_config(experiment)


class _Ends(DriverCallback):
    def __init__(self, run: Path, variants: Variants) -> None:
        self._run, self._variants = run, variants

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._variants.note_end_of(Trial(self._run / str(trial)))

    on_trial_error = on_trial_complete


@contextlib.contextmanager
def _plain_errors(run: Path) -> Iterator[None]:
    """Tune wraps whatever a callback raises, such as our word of a full disk."""
    try:
        with writing(run):
            yield
    except tune.TuneError as error:
        cause = error.__context__
        while cause is not None and not isinstance(cause, InputError | OSError):
            cause = cause.__context__
        if cause is None:
            raise
        raise InputError(f"{cause}. Once that is fixed, resume the run") from None


def fit(run: Run, callbacks: list[Any], console: Console) -> None:
    most_runners, mirror = None, storage.mirror_of(run.path)
    while True:
        outages = mirror.outages if mirror else 0
        try:
            _fit(run, callbacks, most_runners)
            if mirror and mirror.outages > outages and any(trial.failure() for trial in run.trials()):
                continue  # Tune does not retry a trial that failed while it was starting
            if not (run.is_population and Populations(run).advance()):
                return
        except _ClusterShrank:
            most_runners = max(_cpus() - 1, 0)
            console.print(
                f"The cluster lost a node, so trials go on with at most {most_runners} remote runner(s)."
            )


def _trainable(config: AlgorithmConfig) -> Any:
    """By its name if Tune knows it."""
    algorithm = config.algo_class
    is_named = algorithm.__module__.startswith("ray.") and algorithm.__name__ in ALGORITHMS
    return algorithm.__name__ if is_named else algorithm


def _fit(run: Run, callbacks: list[Any], most_runners: int | None) -> None:
    experiment, variants = run.experiment, Variants(run)
    registry.register()
    snapshots = list(run.path.glob("experiment_state-*.json"))
    set_aside(run.path, snapshots)  # Tune reads whichever sorts last
    place: dict[str, Any] = {"storage_path": str(run.path.parent)}
    if mirror := storage.mirror_of(run.path):
        mirror.push([run.path / SET_ASIDE, *snapshots])
        place = {"storage_path": mirror.remote.rpartition("/")[0], "storage_filesystem": mirror.filesystem}
    search = experiment.search
    # Optuna is asked as late as possible, when it knows most.
    waiting = 1 if search.searcher == "optuna" else max(_cpus(), 1)
    if on_a_cluster := len(ray.nodes()) > 1:
        callbacks = [*callbacks, _Capacity()]
    with (
        _plain_errors(run.path),
        without_counting_callbacks(),
        environment({"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_MAX_PENDING_TRIALS_PG": str(waiting)}),
    ):
        tune.Tuner(
            _trainable(experiment.algorithm_row.new_config()),
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                search_alg=PlannedTrials(_plans(run, variants, most_runners), experiment.uses_server),
                scheduler=Halving(run) if search.scheduler == "asha" else None,
                # Tune tells actors apart by their resources alone, and a language model's memory is best freed.
                reuse_actors=not (search.algorithms or experiment.algorithm_row.is_text),
            ),
            run_config=tune.RunConfig(
                name=run.path.name,
                **place,
                # On one machine a failure is the experiment's own, and would only happen again.
                failure_config=tune.FailureConfig(_RETRIES_ON_A_CLUSTER if on_a_cluster or mirror else 0),
                callbacks=[
                    RunLogs(run.path, experiment.steps if run.is_population else 0),
                    _Ends(run.path, variants),
                    *callbacks,
                ],
                verbose=0,
            ),
        ).fit()
