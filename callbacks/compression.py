from rllib_envs.callbacks.outcome import OutcomeMetrics


class CompressionMetrics(OutcomeMetrics):
    """Compression ratios and baselines beaten. The score is the mean of the episodes' scores."""

    group = "compression"
    headline = "score_mean"
    worst_score = -100.0
