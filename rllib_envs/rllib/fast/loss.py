"""PPO's loss for categorical actions, and its gradient with respect to logits and values, in one pass."""

import numpy as np

from rllib_envs.core.compiled import Array, vectorised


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
        ratio = np.exp(log_prob - old_log_prob[row])
        advantage = advantages[row]
        clipped = ratio > 1 + clip if advantage > 0 else ratio < 1 - clip
        surrogate += advantage * (min(max(ratio, 1 - clip), 1 + clip) if clipped else ratio)
        pull[row] = 0.0 if clipped else advantage * ratio / rows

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
