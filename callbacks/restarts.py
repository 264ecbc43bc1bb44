"""Ending a trial whose remote runners fail at every start, which RLlib would restart for ever."""

import collections
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

_RESTARTS = 3  # of one runner, with no step sampled between them


class StopEndlessRestarts(RLlibCallback):
    def __init__(self) -> None:
        super().__init__()
        self._steps, self._restarts = 0, collections.Counter[int]()

    def on_env_runners_recreated(
        self, *, algorithm: Any, env_runner_indices: list[int], is_evaluation: bool, **_: Any
    ) -> None:
        steps = algorithm.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0)
        if steps != self._steps:
            self._steps, self._restarts = steps, collections.Counter()
        self._restarts.update(() if is_evaluation else env_runner_indices)
        if max(self._restarts.values(), default=0) >= _RESTARTS:
            raise RuntimeError(
                f"a remote runner failed {_RESTARTS} times in a row, and no step was sampled; "
                "its error is in the log, or train with env_runners.num_env_runners = 0 to see it"
            )
