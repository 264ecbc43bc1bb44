"""Choosing a run's variants with Tune's searchers. Every variant is trained on every seed."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search.variant_generator import generate_variants

from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.runs.trials import Trial, best_score
from rllib_envs.experiments.spec.sections import Search
from rllib_envs.utils.extras import require


def domains(search: Search) -> dict[str, Any]:
    makers: dict[str, Any] = {
        "grid": lambda *values: tune.grid_search(values),
        "choice": lambda *values: tune.choice(values),
        "uniform": tune.uniform,
        "loguniform": tune.loguniform,
        "integer": lambda low, high: tune.randint(low, high + 1),
    }
    return {key: makers[kind](*values) for key, each in search.space.items() for kind, values in each.items()}


def drawn_variants(search: Search) -> Iterator[dict[str, Any]]:
    """The grid, once for each random draw."""
    generator = np.random.default_rng(search.seed)
    for _ in range(search.samples):
        for _, settings in generate_variants(
            domains(search), constant_grid_search=True, random_state=generator
        ):
            yield settings


class Variants:
    """Yields each variant's number and settings: first those that the run already has, then new ones."""

    def __init__(self, run: Run) -> None:
        self._run, self._search, self._chosen = run, run.experiment.search, run.variants()
        self._inherited, self._told = len(self._chosen), set[int]()
        self._optuna = None
        if self._search.searcher == "optuna":
            require("optuna", "optuna").logging.set_verbosity("WARNING")
            from ray.tune.search.optuna import OptunaSearch

            # Another seed after a resume, which would otherwise repeat the first draws.
            seed = self._search.seed + len(self._chosen)
            self._optuna = OptunaSearch(domains(self._search), metric="score", mode="max", seed=seed)
        elif not self._chosen:
            self._keep(list(drawn_variants(self._search)))

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number in range(self._search.variants):
            if self._optuna and number == len(self._chosen):
                self._keep([self._optuna.suggest(str(number))])
            yield number, self._chosen[number]

    def note_end_of(self, trial: Trial) -> None:
        number = trial.variant or 0
        trials = self._run.trials_of(number)
        if (
            not self._optuna
            or number in self._told
            or not all(t.is_finished() or t.failure() for t in trials)
        ):
            return
        self._told.add(number)
        score = best_score(trials)
        failed = not math.isfinite(score)
        if number < self._inherited:
            self._optuna.add_evaluated_point(self._chosen[number], score, error=failed)
        else:
            self._optuna.on_trial_complete(str(number), None if failed else {"score": score}, error=failed)

    def _keep(self, variants: list[dict[str, Any]]) -> None:
        self._chosen += variants
        self._run.write("variants", {"variants": self._chosen})
