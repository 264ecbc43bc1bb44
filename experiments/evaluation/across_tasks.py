"""One score for several tasks, after Agarwal and others, "Deep RL at the Edge of the Statistical Precipice" (2021)."""

from collections.abc import Callable

import numpy as np

from rllib_envs.core.compiled import Array

RESAMPLES = 10_000
_AT_ONCE = 2_000_000  # resampled scores


def interquartile_mean(scores: Array) -> Array:
    """Of the last axis, without its lowest and highest quarters, each rounded down."""
    cut = scores.shape[-1] // 4
    return np.asarray(np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1))


def profile(scores: Array, thresholds: Array) -> Array:
    """The share of the last axis that is above each threshold."""
    return np.stack([(scores > threshold).mean(axis=-1) for threshold in thresholds], axis=-1)


def with_interval(statistic: Callable[[Array], Array], scores: Array) -> tuple[Array, Array, Array]:
    """The statistic of tasks x seeds, and the ends of its 95% interval, from seeds resampled within each task."""
    value, (tasks, seeds) = statistic(scores.reshape(-1)), scores.shape
    if seeds < 2:
        return value, np.full_like(value, np.nan), np.full_like(value, np.nan)
    generator, step, resampled = np.random.default_rng(0), max(_AT_ONCE // scores.size, 1), []
    for start in range(0, RESAMPLES, step):
        drawn = generator.integers(seeds, size=(min(step, RESAMPLES - start), tasks, seeds))
        resampled.append(statistic(scores[np.arange(tasks)[:, None], drawn].reshape(len(drawn), -1)))
    low, high = np.quantile(np.concatenate(resampled), [0.025, 0.975], axis=0)
    return value, low, high
