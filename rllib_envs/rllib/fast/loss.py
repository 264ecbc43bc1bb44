"""PPO's loss, and its gradient with respect to logits and values, in one pass."""

import numpy as np

from rllib_envs.core.compiled import Array, compiled, vectorised
from rllib_envs.rllib.fast.gaussian import HALF_LOG_TAU


@compiled
def _surrogate(ratio: float, advantage: float, clip: float) -> tuple[float, float]:
    """The clipped objective, and its slope in the action's log probability."""
    if ratio > 1 + clip if advantage > 0 else ratio < 1 - clip:
        return advantage * min(max(ratio, 1 - clip), 1 + clip), 0.0
    return advantage * ratio, advantage * ratio


@vectorised
def policy_gradient(
    log_probs: Array,
    probs: Array,
    heads: Array,
    actions: Array,
    old_log_prob: Array,
    advantages: Array,
    clip: float,
    entropy_weight: float,
) -> tuple[Array, float, float]:
    """The gradient, options x batch, then the mean clipped surrogate loss and the mean entropy."""
    rows = len(actions)
    starts = np.cumsum(heads) - heads
    pull = np.empty(rows, np.float32)  # minus the loss's slope in the taken action's log probability
    surrogate = 0.0
    for row in range(rows):
        log_prob = np.float32(0)
        for head in range(len(heads)):
            log_prob += log_probs[starts[head] + actions[row, head], row]
        objective, slope = _surrogate(np.exp(log_prob - old_log_prob[row]), advantages[row], clip)
        surrogate += objective
        pull[row] = slope / rows

    gradient = np.empty_like(probs)
    weight, total_entropy = np.float32(entropy_weight / rows), 0.0
    for head in range(len(heads)):
        entropy = np.zeros(rows, np.float32)
        for option in range(starts[head], starts[head] + heads[head]):
            prob, log = probs[option], log_probs[option]
            for row in range(rows):
                entropy[row] -= prob[row] * log[row]
        for option in range(starts[head], starts[head] + heads[head]):
            prob, log, out = probs[option], log_probs[option], gradient[option]
            for row in range(rows):
                out[row] = prob[row] * (pull[row] + weight * (log[row] + entropy[row]))
        for row in range(rows):
            gradient[starts[head] + actions[row, head], row] -= pull[row]
            total_entropy += entropy[row]
    return gradient, -surrogate / rows, total_entropy / rows


@vectorised
def gaussian_gradient(
    logits: Array,
    old_logits: Array,
    actions: Array,
    old_log_prob: Array,
    advantages: Array,
    clip: float,
    entropy_weight: float,
    kl_weight: float,
) -> tuple[Array, float, float, float]:
    """The same for means over log spreads, and last the mean KL. `old_logits` is batch x logits, or empty."""
    rows, size = actions.shape
    gradient, surrogate, entropy, kl = np.empty_like(logits), 0.0, 0.0, 0.0
    scales = np.exp(-logits[size:])
    for row in range(rows):
        log_prob = 0.0
        for part in range(size):
            distance = (actions[row, part] - logits[part, row]) * scales[part, row]
            log_prob -= 0.5 * distance**2 + logits[size + part, row] + HALF_LOG_TAU
        objective, slope = _surrogate(np.exp(log_prob - old_log_prob[row]), advantages[row], clip)
        surrogate += objective
        for part in range(size):
            mean, log_spread, scale = logits[part, row], logits[size + part, row], scales[part, row]
            distance = (actions[row, part] - mean) * scale
            entropy += log_spread + HALF_LOG_TAU + 0.5
            of_mean, of_spread = -slope * distance * scale, slope * (1 - distance**2) - entropy_weight
            if len(old_logits):
                shift, log_ratio = (
                    (mean - old_logits[row, part]) * scale,
                    old_logits[row, size + part] - log_spread,
                )
                squares = np.exp(2 * log_ratio) + shift**2
                kl += 0.5 * (squares - 1) - log_ratio
                of_mean, of_spread = (
                    of_mean + kl_weight * shift * scale,
                    of_spread + kl_weight * (1 - squares),
                )
            gradient[part, row], gradient[size + part, row] = of_mean / rows, of_spread / rows
    return gradient, -surrogate / rows, entropy / rows, kl / rows


@vectorised
def value_gradient(values: Array, targets: Array, clip: float, weight: float) -> tuple[Array, float, float]:
    """The gradient, then the mean squared error clipped and unclipped."""
    gradient = np.empty_like(values)
    clipped = unclipped = 0.0
    for row in range(len(values)):
        error = values[row] - targets[row]
        gradient[row] = 0.0 if error**2 > clip else 2 * weight * error / len(values)
        clipped += min(error**2, clip)
        unclipped += error**2
    return gradient, clipped / len(values), unclipped / len(values)
