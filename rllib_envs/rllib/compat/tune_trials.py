"""Giving Tune trials that may already have a past.

Tune's own snapshot of an experiment lags by seconds and is copied in place, so a kill can leave it stale or
cut short. A run's folder is therefore the record, and each start tells Tune what that holds.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ray import tune
from ray.air._internal import usage
from ray.train._internal.session import _TrainingResult
from ray.tune.experiment import Experiment, Trial
from ray.tune.experiment.config_parser import _create_trial_from_spec, _make_parser
from ray.tune.result import TRIAL_INFO
from ray.tune.search import SearchAlgorithm


@dataclasses.dataclass(frozen=True)
class PlannedTrial:
    name: str
    config: dict[str, Any]
    stop: dict[str, float]
    settings: dict[str, Any]  # what sets it apart from the other trials
    checkpoints: Mapping[Path, dict[str, Any]]  # oldest first, each with its iteration's result
    finished: bool
    trainable: Any  # a class, or a name that Tune knows
    checkpoint_frequency: int


class PlannedTrials(SearchAlgorithm):
    def __init__(self, plans: Iterator[PlannedTrial], one_at_a_time: bool = False) -> None:
        self._plans, self._parser = plans, _make_parser()
        self._one_at_a_time = one_at_a_time
        self._latest: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return PlannedTrials, (iter(()),)  # `Tuner.restore` finds the trials in its own snapshot

    def add_configurations(self, experiments: list[Any]) -> None:
        self._spec = experiments[0].spec

    def next_trial(self) -> Any:
        if self._one_at_a_time and self._latest is not None and not self._latest.is_finished():
            return None
        plan = next(self._plans, None)
        if plan is None:
            self.set_finished()
            return None
        spec = self._spec | {"config": plan.config, "stop": plan.stop}
        spec["run"] = Experiment.register_if_needed(plan.trainable)
        spec["checkpoint_config"] = tune.CheckpointConfig(
            checkpoint_frequency=plan.checkpoint_frequency, checkpoint_at_end=True
        )
        trial = self._latest = _create_trial_from_spec(spec, self._parser, evaluated_params=plan.settings)
        trial.custom_trial_name = trial.relative_logdir = trial.storage.trial_dir_name = plan.name
        trial.init_local_path()
        for path, result in plan.checkpoints.items():
            trial.update_last_result(result)
            stored = tune.Checkpoint(
                f"{trial.storage.trial_fs_path}/{path.name}", trial.storage.storage_filesystem
            )
            trial.on_checkpoint(_TrainingResult(stored, result))
            trial.storage.current_checkpoint_index = int(path.name.rpartition("_")[2])
        if plan.finished:
            trial.set_status(Trial.TERMINATED)
        return trial


class DriverCallback(tune.Callback):
    """Tune pickles its callbacks into the run. These hold terminals, files and keys, so they stay out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()


class TrialView:
    """Tune's trial with some attributes replaced, to hand to one of Tune's loggers."""

    def __init__(self, trial: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _trial=trial)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def __str__(self) -> str:
        return str(self._trial)


@contextlib.contextmanager
def without_counting_callbacks() -> Iterator[None]:
    """For its usage statistics, Tune would import MLflow and every other tracker that is installed."""
    counting, usage.tag_callbacks = usage.tag_callbacks, lambda callbacks: False
    try:
        yield
    finally:
        usage.tag_callbacks = counting


def restored_iteration(trial: Any) -> int:
    """The iteration that a trial which is about to start will go on from."""
    checkpoint = trial.latest_checkpoint_result
    return int(checkpoint.metrics["training_iteration"]) if checkpoint else 0


def pending_uploads(logger: Any) -> set[Any]:
    """The calls in which Tune's Weights & Biases logger talks to the service. Other loggers have none."""
    return set(getattr(logger, "_trial_logging_futures", {}).values())


def allow_reuse(*, algorithm: Any, **_: Any) -> None:
    """Lets Tune give a finished trial's process to the next trial, which saves importing RLlib again."""
    algorithm.reset_config = functools.partial(_start_again, algorithm)


def _start_again(algorithm: Any, config: dict[str, Any]) -> bool:
    """Nothing of the last trial is kept: the object is emptied, and initialised as a new actor's is."""
    storage, trial_info = algorithm._storage, algorithm._trial_info
    algorithm.stop()
    vars(algorithm).clear()
    algorithm.__init__(config=config | {TRIAL_INFO: trial_info}, storage=storage)
    return True
