"""Keeping a run in object storage up to date. Trials write their checkpoints there, and the driver all else."""

import json
import secrets
from pathlib import Path
from typing import Any

from rich.console import Console

from rllib_envs.experiments.runs.checkpoints import (
    MANIFEST,
    WRITER_FILE,
    iteration_of,
    numbered_checkpoints,
    remember,
    write_manifest,
)
from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.runs.trials import ITERATION, TRANSCRIPTS_FILE
from rllib_envs.rllib.compat.tune_trials import DriverCallback
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.storage import Mirror
from rllib_envs.utils.terminal import printable


class RemoteRun(DriverCallback):
    """Object storage has no locks, so the latest process to begin takes the run over, and an earlier one stops.

    While the store is down this waits, and Tune with it, so that trials do not use up their retries.
    """

    def __init__(self, run: Run, mirror: Mirror, console: Console) -> None:
        self._run, self._mirror, self._token = run, mirror, secrets.token_hex(8)
        self._failure: InputError | None = None
        for checkpoint in (path for trial in run.trials() for path in numbered_checkpoints(trial.path)):
            if not (checkpoint / MANIFEST).exists() and (iteration := iteration_of(checkpoint)) is not None:
                write_manifest(checkpoint, iteration)  # someone has uploaded it by hand
        mirror.push([run.path], last=MANIFEST)
        run.write(Path(WRITER_FILE).stem, {"writer": self._token})
        mirror.before_change = self._require_latest
        mirror.on_outage = lambda error: console.print(
            printable(f"{mirror.uri} does not answer, so training waits for it: {error}")
        )

    def _require_latest(self) -> None:
        if json.loads(self._mirror.read(self._run.path / WRITER_FILE))["writer"] != self._token:
            raise InputError(f"another process has resumed {self._mirror.uri}, so this one stops")

    def push(self, *parts: Path) -> None:
        self._mirror.push(parts, last=MANIFEST)

    def stop_waiting(self) -> None:
        self._mirror.on_outage = None

    def close(self) -> None:
        self._mirror.on_outage = self._mirror.before_change = None

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.push(self._run.path / str(trial))  # what it has set aside goes before it is written again

    def on_checkpoint(self, iteration: int, trials: Any, trial: Any, checkpoint: Any, **_: Any) -> None:
        folder = self._run.path / str(trial)
        try:
            self._mirror.fetch(copy := folder / checkpoint.path.rpartition("/")[2])
            if self._run.experiment.transcripts:
                self._mirror.fetch(folder / TRANSCRIPTS_FILE)
            write_manifest(copy, trial.last_result[ITERATION])
            remember(copy)
            self.push(folder)
        except InputError as error:  # which Tune would only log
            self._failure = error

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._mirror.wait_until_reachable()

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.push(self._run.path / str(trial))
