from collections.abc import Sequence
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback


class EvaluateAtMilestones(RLlibCallback):
    """Evaluates wherever a trial may be ended, so that its last checkpoint has a score of its own.

    That is on reaching each of `steps`, and after `seconds`. It goes before the metrics callback.
    """

    def __init__(self, steps: Sequence[int], seconds: float | None) -> None:
        super().__init__()
        self._ahead, self._seconds = list(steps), seconds

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **_: Any) -> None:
        ahead = [steps for steps in self._ahead if steps > result["num_env_steps_sampled_lifetime"]]
        is_due = ahead != self._ahead or (
            self._seconds is not None and result["time_total_s"] >= self._seconds
        )
        self._ahead, interval = ahead, algorithm.config.evaluation_interval
        if is_due and interval and result["training_iteration"] % interval:
            result["evaluation"] = algorithm.evaluate()
