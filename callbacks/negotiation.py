import math
from collections.abc import Mapping
from typing import Any

from rllib_envs.callbacks.outcome import OutcomeMetrics


class NegotiationMetrics(OutcomeMetrics):
    """Deals, prices, grades and regret. The score is the mean grade, or in a duel the mean welfare."""

    group = "negotiation"
    headline = "grade_mean"
    worst_score = 0.0

    def extend(self, metrics: dict[str, Any]) -> None:
        if "surplus_mean" in metrics:
            surplus = metrics["surplus_mean"]
            metrics["buyer_share_pooled"] = metrics["buyer_surplus_mean"] / surplus if surplus else math.nan

    def _headline_of(self, metrics: Mapping[str, Any]) -> str | None:
        is_default = not self._is_headline_given and self.headline == NegotiationMetrics.headline
        return "welfare_mean" if is_default and "welfare_mean" in metrics else self.headline
