"""Running a run's unfinished trials through Tune."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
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
from rllib_envs.experiments.algorithms.base import Algorithm
from rllib_envs.experiments.plan import ALGORITHMS, Plan
from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.runs.trials import STEPS, Trial
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.training.asha import Halving
from rllib_envs.experiments.training.logs import NEVER_RAN, RunLogs
from rllib_envs.experiments.training.nodes import cpus_beside, require_room
from rllib_envs.experiments.training.pbt import Populations
from rllib_envs.experiments.training.search import Variants
from rllib_envs.rllib.compat.cluster import available_resources, environment
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.compat.tune_trials import (
    DriverCallback,
    PlannedTrial,
    PlannedTrials,
    without_counting_callbacks,
)
from rllib_envs.rllib.hooks import add_hook
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import writing

_ITERATIONS = 50  # Tune's bookkeeping costs as much as a small batch, so an iteration holds several
_RETRIES_ON_A_CLUSTER = 3


def trial_config(algorithm: Algorithm, config: AlgorithmConfig) -> AlgorithmConfig:
    """Fits what the algorithm has built to Tune, and checks it, so that a trial neither fails nor waits for ever."""
    experiment = algorithm.experiment
    share = cpus_beside(config.num_gpus_per_learner) // (len(experiment.seeds) * experiment.search.variants)
    algorithm.size_iterations(config, experiment.steps // _ITERATIONS, max(share, 1))
    ends = functools.partial(
        EvaluateAtMilestones, [*experiment.rungs, experiment.steps], experiment.stop.seconds
    )
    config.callbacks([ends, *force_list(config.callbacks_class), StopEndlessRestarts])
    add_hook(config, "allow_reuse")
    config.fault_tolerance(
        delay_between_env_runner_restarts_s=1
    )  # RLlib's minute guards against endless ones
    try:
        with ray_output_to(None):  # validation announces which API stack it is on
            request = config.algo_class.default_resource_request(config.to_dict())
    except (ValueError, TypeError, AssertionError, ZeroDivisionError) as error:
        raise InputError(f"RLlib refuses these settings: {error}") from None
    require_room(request.bundles)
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


def _planned_trials(run: Run, variants: Variants, most_runners: int | None) -> Iterator[PlannedTrial]:
    populations = Populations(run) if run.is_population else None
    goal = populations.goal if populations else None
    for number, drawn in variants:
        built: dict[str, tuple[Experiment, AlgorithmConfig]] = {}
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
                "score": run.stop_score(),
                "time_total_s": experiment.stop.seconds,
            }
            if finished := trial.is_finished():
                variants.note_end_of(trial)
            if populations and goal:
                finished |= populations.has_arrived(trial, goal)
                if inheritance := populations.inheritance_of(trial):
                    config = config.copy(copy_frozen=False)
                    add_hook(config, "inherit", **inheritance)
            interval = experiment.evaluation.interval or 1
            yield PlannedTrial(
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
    algorithm = Plan(experiment).algorithm
    return experiment, trial_config(algorithm, algorithm.build_config())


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


def fit(run: Run, plan: Plan, callbacks: Sequence[DriverCallback], console: Console) -> None:
    most_runners, mirror, has_retried = None, storage.mirror_of(run.path), False
    while True:
        outages = mirror.outages if mirror else 0
        try:
            _fit(run, plan, callbacks, most_runners)
            # Tune does not retry a trial that failed while it was starting.
            failures = [failure for trial in run.trials() if (failure := trial.failure())]
            if mirror and mirror.outages > outages and failures:
                continue
            if not has_retried and any(failure.startswith(NEVER_RAN) for failure in failures):
                has_retried = True
                continue
            if not (run.is_population and Populations(run).advance()):
                return
        except _ClusterShrank:
            most_runners = max(_cpus() - 1, 0)
            console.print(
                f"The cluster lost a node, so trials go on with at most {most_runners} remote runner(s)."
            )
        except InputError:
            if not (mirror and mirror.has_lost_files()):
                raise
            console.print(
                "The cache has lost its copy of the run, so training goes on from what the storage has."
            )
            mirror.fetch_all()


def _trainable(config: AlgorithmConfig) -> str | type:
    """Gives its name if Tune knows that."""
    algorithm: type = config.algo_class
    is_named = algorithm.__module__.startswith("ray.") and algorithm.__name__ in ALGORITHMS
    return algorithm.__name__ if is_named else algorithm


def _can_share_processes(plan: Plan) -> bool:
    """Someone else's code may keep state in its module. And Tune tells actors apart by their resources alone."""
    experiment = plan.experiment
    is_ours = registry.is_built_in(experiment.task) and not (experiment.names_code or experiment.env_code())
    return is_ours and plan.algorithm.reuses_processes and not experiment.search.algorithms


def _fit(run: Run, plan: Plan, callbacks: Sequence[DriverCallback], most_runners: int | None) -> None:
    experiment, variants = run.experiment, Variants(run)
    registry.register()
    storage.set_aside(run.path, run.path.glob("experiment_state-*.json"))  # Tune reads whichever sorts last
    place: dict[str, Any] = {"storage_path": str(run.path.parent)}
    if mirror := storage.mirror_of(run.path):
        place = {
            "storage_path": mirror.remote.rpartition("/")[0],
            "storage_filesystem": mirror.filesystem_for_others(),
        }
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
            _trainable(plan.algorithm.new_config()),
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                search_alg=PlannedTrials(_planned_trials(run, variants, most_runners), plan.envs.uses_server),
                scheduler=Halving(run) if search.scheduler == "asha" else None,
                reuse_actors=_can_share_processes(plan),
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
