"""Tune's own loggers, made to write straight into the run.

Left alone they write to scratch space that is copied over every ten seconds or more, so after a kill the logs
would lag the checkpoints, and after a restore repeat points.
"""

from pathlib import Path
from typing import Any

from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback

from rllib_envs.experiments.runs.checkpoints import remember, write_manifest
from rllib_envs.experiments.runs.trials import ITERATION, STEPS, Trial
from rllib_envs.rllib.compat.tensorboard import TensorBoardLogger
from rllib_envs.rllib.compat.tune_trials import DriverCallback, TrialView, restored_iteration
from rllib_envs.utils.files import writing

NEVER_RAN = "its process died before training began"


class RunLogs(DriverCallback):
    """A trial that Tune ends before `least_steps` has only paused, and is not logged as done."""

    def __init__(self, run: Path, least_steps: int = 0) -> None:
        self._run, self._least_steps = run, least_steps
        self._record = JsonLoggerCallback()
        self._copies = [CSVLoggerCallback(), TensorBoardLogger()]
        self._open: dict[str, TrialView] = {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._close(trial)  # it is starting again after a failure
        folder = Trial(self._run / str(trial))
        folder.rewind(restored_iteration(trial))
        # Without a checkpoint, the loggers fetch no earlier logs.
        logged = self._open[str(trial)] = TrialView(trial, local_path=str(folder.path), checkpoint=None)
        with writing(folder.path):
            self._record.log_trial_start(logged)
            for logger in self._copies:
                logger.log_trial_start(logged)
                for result in folder.results():
                    logger.log_trial_result(iteration, logged, result)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        result = result | {"done": result["done"] and result[STEPS] >= self._least_steps}
        with writing(self._run / str(trial)):
            for logger in (self._record, *self._copies):
                logger.log_trial_result(iteration, self._open[str(trial)], result)

    def on_checkpoint(self, iteration: int, trials: Any, trial: Any, checkpoint: Any, **_: Any) -> None:
        if checkpoint.filesystem.type_name == "local":
            write_manifest(Path(checkpoint.path), trial.last_result[ITERATION])
            remember(Path(checkpoint.path))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._close(trial)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._close(trial)
        Trial(self._run / str(trial)).fail(_cause(Path(trial.error_file).read_text(errors="replace")))

    def on_experiment_end(self, trials: Any, **_: Any) -> None:
        for trial in trials:
            self._close(trial)

    def _close(self, trial: Any) -> None:
        if logged := self._open.pop(str(trial), None):
            with writing(Path(logged.local_path)):
                for logger in (self._record, *self._copies):
                    logger.log_trial_end(logged)


def _cause(traceback: str) -> str:
    """The message of the last exception, or of ours that led to it."""
    lines = [line.strip() for line in traceback.splitlines() if line.strip()]
    if lines[-1].startswith("The actor never ran"):  # which Ray adds after the reason
        return f"{NEVER_RAN}: {lines[-2]}"
    ours = [line for line in lines if line.startswith("rllib_envs.")]
    return ours[-1].partition(": ")[2] if ours else lines[-1]
