from rllib_envs.callbacks.outcome import OutcomeMetrics


class WebShopMetrics(OutcomeMetrics):
    """Task scores, their parts, and wins. The score is the mean task score."""

    group = "webshop"
    headline = "task_score_mean"
    worst_score = 0.0
