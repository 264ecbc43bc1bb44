"""Tune's MLflow and Weights & Biases loggers, given the metrics that matter and the experiment's settings."""

import os
import re
from typing import Any

import ray
from ray.tune.utils import flatten_dict
from rich.console import Console

from rllib_envs.experiments.console import plain_console
from rllib_envs.experiments.runs.curves import curve_values
from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.runs.trials import ITERATION, STEPS
from rllib_envs.rllib.compat.tune_trials import DriverCallback, TrialView, pending_uploads
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.terminal import printable

# Left alone, MLflow's client holds training up for minutes on each call to a server that is down.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class _Tracker(DriverCallback):
    """A tracker is only a copy of the run's own logs, so one that fails is dropped and training goes on."""

    def __init__(self, name: str, logger: Any, run: Run, console: Console) -> None:
        self._name, self._logger, self._experiment, self._console = name, logger, run.experiment, console
        self._payoffs = run.spec.roles.values()
        self._trials: dict[str, TrialView] = {}
        self._uploads: set[Any] = set()
        self._failed = False

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        if str(trial) not in self._trials:
            variant = self._experiment.overridden(trial.evaluated_params)
            settings = variant.model_dump(
                mode="json", exclude={"search", "seeds", "mlflow"}, exclude_none=True
            )
            config = flatten_dict(settings, delimiter=".") | {"seed": trial.config["seed"]}
            self._trials[str(trial)] = TrialView(trial, config=config)
            self._call("log_trial_start", self._trials[str(trial)])

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        values = curve_values(result, self._payoffs)
        # MLflow refuses other characters in a name, and a label can hold any.
        metrics = {re.sub(r"[^\w/-]", "_", name): value for name, value in values.items()}
        counts = {ITERATION: result[ITERATION], "timesteps_total": int(result[STEPS])}
        self._call("log_trial_result", iteration, self._trials[str(trial)], metrics | counts)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._end(str(trial), failed=False)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._end(str(trial), failed=True)

    def on_experiment_end(self, trials: Any, **_: Any) -> None:
        for name in list(self._trials):
            self._end(name, failed=True)
        self._call("on_experiment_end", trials)

    def _end(self, name: str, failed: bool) -> None:
        if name in self._trials:
            self._call("log_trial_end", self._trials.pop(name), failed)

    def _call(self, method: str, *arguments: Any) -> None:
        if self._failed:
            return
        try:
            self._uploads |= pending_uploads(self._logger)
            getattr(self._logger, method)(*arguments)
            ended, _ = (
                ray.wait(list(self._uploads), num_returns=len(self._uploads), timeout=0)
                if self._uploads
                else ([], [])
            )
            ray.get(ended)  # Tune's logger never asks how they ended
            self._uploads -= set(ended)
        except Exception as error:  # each library has its own kinds
            self._failed = True
            cause = (str(getattr(error, "cause", error)).strip().splitlines() or [type(error).__name__])[-1]
            self._console.print(
                f"warning: logging to {self._name} failed, and training goes on without it: {printable(cause[:300])}"
            )


def trackers(run: Run) -> list[DriverCallback]:
    """Each is set up here, so that a missing library, store or key is told before training starts."""
    experiment, loggers = run.experiment, {}
    if experiment.mlflow:
        os.environ.update(_MLFLOW_DEFAULTS | {k: os.environ[k] for k in _MLFLOW_DEFAULTS if k in os.environ})
        require("mlflow", "mlflow")
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        loggers["mlflow"] = MLflowLoggerCallback(experiment.mlflow, experiment_name=run.path.name)
    if experiment.wandb:
        require("wandb", "wandb")
        from ray.air.integrations.wandb import WandbLoggerCallback

        mode = os.environ.get("WANDB_MODE")  # its actors may be on a cluster, with another environment
        loggers["wandb"] = WandbLoggerCallback(
            experiment.wandb, group=run.path.name, dir=str(run.path), mode=mode
        )
    for name, logger in loggers.items():
        try:
            logger.setup()
        except Exception as error:  # each library has its own kinds
            raise InputError(f"cannot log to {name}: {error}") from None
    return [_Tracker(name, logger, run, plain_console(stderr=True)) for name, logger in loggers.items()]
