"""Tune's own loggers, made to write straight into the run.

Left alone they write to scratch space that is copied over every ten seconds or more, so after a kill the logs
would lag the checkpoints, and after a restore repeat points.
"""

from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback

from rllib_envs.experiments.trials import Trial
from rllib_envs.files import writing
from rllib_envs.rllib.tune_trials import restored_iteration


class _InTheRun:
    """Tune's trial, as its loggers are to see it."""

    checkpoint = None  # so that they fetch no earlier logs

    def __init__(self, trial: Any, folder: Path) -> None:
        self._trial, self.local_path = trial, str(folder)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)


class RunLogs(tune.Callback):
    def __init__(self, run: Path) -> None:
        self._run = run
        self._record = JsonLoggerCallback()
        self._copies = [CSVLoggerCallback(), TBXLoggerCallback()]
        self._open: dict[str, _InTheRun] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # `Tuner.restore` brings its usual loggers

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._close(trial)  # it is starting again after a failure
        folder = Trial(self._run / str(trial))
        folder.rewind(restored_iteration(trial))
        logged = self._open[str(trial)] = _InTheRun(trial, folder.path)
        with writing(folder.path):
            self._record.log_trial_start(logged)
            for logger in self._copies:
                logger.log_trial_start(logged)
                for result in folder.results():
                    logger.log_trial_result(iteration, logged, result)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        with writing(self._run / str(trial)):
            for logger in (self._record, *self._copies):
                logger.log_trial_result(iteration, self._open[str(trial)], result)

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
    ours = [line for line in lines if line.startswith("rllib_envs.")]
    return ours[-1].partition(": ")[2] if ours else lines[-1]
