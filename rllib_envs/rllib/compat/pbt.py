"""Tune's population-based training, asked for its decisions without being handed the trials.

Left to pause and restart them itself, it would keep their lineage only in a snapshot that a kill can spoil.
"""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ray.tune.schedulers import PopulationBasedTraining


@dataclasses.dataclass(eq=False)
class _Member:
    """What the scheduler reads of a trial, and of its state."""

    number: int
    config: Mapping[str, Any]
    last_score: float

    def is_finished(self) -> bool:
        return False


def exploit_and_explore(
    settings: Sequence[Mapping[str, Any]], scores: Sequence[float], mutations: dict[str, Any], seed: int
) -> dict[int, tuple[int, dict[str, Any]]]:
    """For each of the worst members, one of the best to copy, and the settings to go on with."""
    scheduler = PopulationBasedTraining(metric="score", mode="max", hyperparam_mutations=mutations)
    members = map(_Member, range(len(scores)), settings, scores)
    scheduler._trial_state = {member: member for member in members}
    worst, best = scheduler._quantiles()
    before = random.getstate(), np.random.get_state()  # it draws from both of these
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        parents = {member: random.choice(best) for member in worst}
        return {m.number: (p.number, scheduler._get_new_config(m, p)[0]) for m, p in parents.items()}
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
