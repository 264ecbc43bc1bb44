import math
from collections.abc import Mapping
from typing import Any

from rllib_envs.callbacks.outcome import OutcomeMetrics
from rllib_envs.registry import find_spec
from rllib_envs.rllib.modules.mapped import live_policy
from rllib_envs.tasks.sourcing.derived import optimality


class SourcingMetrics(OutcomeMetrics):
    """Prices, savings, efficiency and regret, the pooled `collusion_index`, and in evaluations the utility loss.

    The score is one seat's expected reward. In a market it is `optimality`, which is 1 less the utility loss, or
    where that is not measured, efficiency. Profit would reward collusion, and savings would reward bad bidding.
    """

    group = "sourcing"
    headline = "efficiency_mean"
    worst_score = 0.0

    def extend(self, metrics: dict[str, Any]) -> None:
        headroom = metrics.get("headroom_mean")
        index = metrics["overcharge_mean"] / headroom if headroom else math.nan
        metrics["collusion_index"] = metrics["collusion_index_mean"] = (
            index  # the second is its name in tables
        )

    def examine(self, algorithm: Any, metrics: dict[str, Any]) -> None:
        name, given = algorithm.config.env, algorithm.evaluation_config.env_config
        if isinstance(name, type) and "arguments" in given:  # behind frames or flat actions
            name, given = given["name"], given["arguments"]
        if (spec := find_spec(name)) and spec.task == self.group and spec.game and spec.multi_agent:
            arguments: Any = spec.parse(given)
            policy = live_policy(algorithm, arguments.agents)
            metrics |= {f"{name}_mean": value for name, value in optimality(arguments, policy).items()}

    def _headline_of(self, metrics: Mapping[str, Any]) -> str | None:
        if self._is_headline_given or self.headline != SourcingMetrics.headline:
            return self.headline
        return next(
            (name for name in ("expected_reward_mean", "optimality_mean") if name in metrics), self.headline
        )
