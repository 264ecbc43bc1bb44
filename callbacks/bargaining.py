from collections.abc import Mapping
from typing import Any

from rllib_envs.callbacks.outcome import OutcomeMetrics


class BargainingMetrics(OutcomeMetrics):
    """Utility, agreements, welfare, and the distances from the Pareto frontier and the Nash point.

    The score is the mean utility, or in a duel the mean welfare.
    """

    group = "bargaining"
    headline = "utility_mean"
    worst_score = 0.0

    def _headline_of(self, metrics: Mapping[str, Any]) -> str | None:
        is_default = not self._is_headline_given and self.headline == BargainingMetrics.headline
        return "welfare_mean" if is_default and "by_opponent_family" not in metrics else self.headline
