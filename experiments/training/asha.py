"""Asynchronous successive halving (ASHA) of variants, where Tune's own would halve single seeds."""

import math
import statistics
from collections import defaultdict
from typing import Any

from ray.tune.schedulers import FIFOScheduler

from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.runs.trials import ITERATION, STEPS, Result, Trial, score_of


class Halving(FIFOScheduler):
    """The first seed of a variant to reach a rung decides whether it goes on, and its other seeds follow.

    A variant goes on if its score is at least the median of those that have reached the rung, each being
    the mean over its seeds so far. Decisions are stored before they take effect, so a resume keeps them.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run, self._rungs = run, run.experiment.rungs
        self._passed: dict[str, dict[str, bool]] = (run.read("halving") or {"passed": {}})["passed"]
        self._scores = {rung: defaultdict[str, dict[Trial, float]](dict) for rung in self._rungs}
        for trial in run.trials():
            kept = max((result[ITERATION] for result in trial.checkpoints().values()), default=0)
            for result in trial.results():
                if result[ITERATION] <= kept:
                    for rung in self._note(trial, result):
                        if not result.get("done"):  # a trial that went on had passed
                            self._passed.setdefault(str(trial.variant), {}).setdefault(str(rung), True)

    def __reduce__(self) -> tuple[Any, ...]:
        return FIFOScheduler, ()  # Tune pickles its scheduler into the run, which is this one's only record

    def on_trial_result(self, tune_controller: Any, trial: Any, result: Result) -> Any:
        folder = Trial(self._run.path / str(trial))
        variant = str(folder.variant)
        decisions = self._passed.setdefault(variant, {})
        for rung in self._note(folder, result):
            if str(rung) not in decisions:
                means = {name: statistics.fmean(seeds.values()) for name, seeds in self._scores[rung].items()}
                scored = [mean for mean in means.values() if math.isfinite(mean)]
                decisions[str(rung)] = not scored or means[variant] >= statistics.median(scored)
                self._run.write("halving", {"passed": self._passed})
        stopped = any(result[STEPS] >= int(rung) and not passed for rung, passed in decisions.items())
        return self.STOP if stopped else self.CONTINUE

    def _note(self, trial: Trial, result: Result) -> list[int]:
        """Records the score at each rung that the trial has just reached, and returns those."""
        variant = str(trial.variant)
        reached = [
            r for r in self._rungs if result[STEPS] >= r and trial not in self._scores[r].get(variant, ())
        ]
        for rung in reached:
            self._scores[rung][variant][trial] = score_of(result)
        return reached
