"""Training a run's unfinished trials, then evaluating it and writing its report."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from rllib_envs.experiments.console import waiting
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.errors import TrainingFailed
from rllib_envs.experiments.evaluation.evaluate import reference, save_evaluation
from rllib_envs.experiments.evaluation.printing import print_evaluation
from rllib_envs.experiments.evaluation.result import lacking
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.reports.page import report
from rllib_envs.experiments.runs.inputs import Inputs
from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.self_play import cross_play
from rllib_envs.experiments.training import tuning
from rllib_envs.experiments.training.progress import TrainingProgress
from rllib_envs.experiments.training.remote import RemoteRun
from rllib_envs.rllib.compat.cluster import any_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.compat.tune_trials import DriverCallback
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import writing
from rllib_envs.utils.terminal import printable

LOG_FILE = "ray.log"
_CROSS_PLAYED_TRIALS = 10


def complete(run: Run, inputs: Inputs, callbacks: Sequence[DriverCallback], console: Console) -> Path:
    name, plan = printable(storage.as_given(run.path)), Plan(run.experiment)
    with run.locked(), _kept_in_storage(run, console) as remote:
        try:
            if inputs:
                with waiting(console, "Copying data and code into the run"):
                    run.keep_copies(inputs)
            _train_trials(run, plan, [*callbacks, *filter(None, [remote])], console)
            trials = run.trials()
            left = [trial for trial in trials if not trial.is_finished()]
            failed = [trial for trial in left if trial.failure()]
            if len(failed) < len(left) and not (failed and run.is_population):  # whose others wait for them
                raise KeyboardInterrupt  # Tune catches Ctrl-C, saves its state and returns
            if len(left) < len(trials):
                _evaluate(run, plan.envs, console)
        except KeyboardInterrupt:
            console.print(f"Stopped. To go on: rllib-envs resume {shlex.quote(name)}")
            report(run.path)
            raise
        with waiting(console, "Writing the report"):
            page = report(run.path)
    console.print(f"Report: {printable(storage.as_given(page))}")
    if left:
        raise TrainingFailed(
            f"{len(failed)} of {len(trials)} trials failed. {failed[0].path.name}: {failed[0].failure()}\n"
            f"See {storage.as_given(run.path / LOG_FILE)}; `rllib-envs resume` tries them again."
        )
    return run.path


@contextlib.contextmanager
def _kept_in_storage(run: Run, console: Console) -> Iterator[RemoteRun | None]:
    if not (mirror := storage.mirror_of(run.path)):
        yield None
        return
    with contextlib.closing(RemoteRun(run, mirror, console)) as remote:
        try:
            yield remote
        except BaseException:
            remote.stop_waiting()  # its log is worth sending, but not worth waiting for
            with contextlib.suppress(InputError):
                remote.push(run.path)
            raise
        remote.push(run.path)


class _WhileMeasuring(DriverCallback):
    """Ends training if the baselines have failed."""

    def __init__(self, measured: Future[None]) -> None:
        self._measured = measured

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any) -> None:
        if self._measured.done():
            self._measured.result()


def _train_trials(run: Run, plan: Plan, callbacks: Sequence[DriverCallback], console: Console) -> None:
    if all(trial.is_finished() for trial in run.trials()):
        return
    with contextlib.ExitStack() as stack:
        if not plan.held_out and not run.read("reference"):
            _prepare(plan.envs, console)
            if plan.envs.is_batched:  # this compiles the baselines too, while the first trials start
                measured = stack.enter_context(ThreadPoolExecutor(1)).submit(_measure_baselines, run)
                stack.callback(measured.result)
                callbacks = [_WhileMeasuring(measured), *callbacks]
            else:  # someone's own env may not bear a thread
                with waiting(console, "Measuring the baselines"):
                    _measure_baselines(run)
        progress = TrainingProgress(run, plan.envs.spec, console)
        with progress.showing(), _output_to(run.path / LOG_FILE), any_ray():
            progress.activity = "Starting a trial, and compiling what is not yet cached"
            tuning.fit(run, plan, [*callbacks, progress], console)
            progress.activity = "Stopping"


def _measure_baselines(run: Run) -> None:
    run.write("reference", reference(run.experiment))


def _evaluate(run: Run, envs: EnvFactory, console: Console) -> None:
    with waiting(console, "Evaluating beside the baselines"):
        evaluation = save_evaluation(run)
        is_few = len(run.trials()) <= _CROSS_PLAYED_TRIALS and not run.experiment.search.space
        if is_few and envs.is_batched and envs.spec.multi_agent:
            cross_play(run.path, episodes=min(evaluation["episodes"], 2000))
    print_evaluation(console, evaluation)
    if left_out := lacking(evaluation):
        console.print(printable(f"{left_out}."))


def _prepare(envs: EnvFactory, console: Console) -> None:
    name, count, steps = envs.preparation()
    if count and not console.is_terminal:
        console.print(f"{name} (kept for later runs)")
    hidden = not (count and console.is_terminal)
    with waiting(console, name) if hidden else contextlib.nullcontext():
        for _ in track(steps, name, total=count, console=console, transient=True, disable=hidden):
            pass


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    with writing(log.parent), log.open("a", buffering=1, encoding="utf-8") as file, ray_output_to(file):
        yield
