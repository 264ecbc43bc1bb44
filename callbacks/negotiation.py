import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rllib_envs.callbacks.outcome import OutcomeMetrics
from rllib_envs.core.outcomes import Columns
from rllib_envs.tasks.negotiation.families import AGENT, LABEL


class NegotiationMetrics(OutcomeMetrics):
    """Deals, prices, grades and regret. The score is the mean grade, or in a duel the mean welfare."""

    group = "negotiation"
    headline = "grade_mean"
    worst_score = 0.0

    def on_outcomes(self, *, outcomes: Columns, **more: Any) -> None:
        if "opponent" in outcomes and LABEL in outcomes:  # a league's pairing does not know who took the seat
            outcomes = {
                **outcomes,
                "opponent": np.where(outcomes[LABEL] == AGENT, outcomes["opponent"], "simulated"),
            }
        super().on_outcomes(outcomes=outcomes, **more)

    def extend(self, metrics: dict[str, Any]) -> None:
        if "surplus_mean" in metrics:
            surplus = metrics["surplus_mean"]
            metrics["buyer_share_pooled"] = metrics["buyer_surplus_mean"] / surplus if surplus else math.nan

    def _headline_of(self, metrics: Mapping[str, Any]) -> str | None:
        is_default = not self._is_headline_given and self.headline == NegotiationMetrics.headline
        return "welfare_mean" if is_default and "welfare_mean" in metrics else self.headline
