import math
from collections.abc import Mapping
from typing import Any

from rllib_envs.callbacks.outcome import OutcomeMetrics


class NegotiationMetrics(OutcomeMetrics):
    """Deals, prices, grades and regret. The score is the mean grade, or in a duel the mean welfare."""

    group = "negotiation"
    headline = "grade_mean"
    worst_score = 0.0

    def extend(self, figures: dict[str, Any]) -> None:
        if "surplus_mean" in figures:
            surplus = figures["surplus_mean"]
            figures["buyer_share_pooled"] = figures["buyer_surplus_mean"] / surplus if surplus else math.nan

    def _headline_of(self, figures: Mapping[str, Any]) -> str | None:
        return "welfare_mean" if "welfare_mean" in figures else self.headline
