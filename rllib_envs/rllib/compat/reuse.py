"""Letting Tune give a finished trial's process to the next trial, which saves importing RLlib again."""

import functools
from typing import Any

from ray.tune.result import TRIAL_INFO


def allow_reuse(*, algorithm: Any, **_: Any) -> None:
    """An `on_algorithm_init` hook. RLlib's algorithms have no `reset_config` of their own."""
    algorithm.reset_config = functools.partial(_start_again, algorithm)


def _start_again(algorithm: Any, config: dict[str, Any]) -> bool:
    """Nothing of the last trial is kept: the object is emptied, and initialised as a new actor's is."""
    storage, trial_info = algorithm._storage, algorithm._trial_info
    algorithm.stop()
    vars(algorithm).clear()
    algorithm.__init__(config=config | {TRIAL_INFO: trial_info}, storage=storage)
    return True
