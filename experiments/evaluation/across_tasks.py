"""One score for several tasks, after Agarwal and others, "Deep RL at the Edge of the Statistical Precipice" (2021).

Their percentile bootstrap is far too narrow with a few seeds: with two tasks of two, it covers two thirds of the time.
"""

import math

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.experiments.evaluation.intervals import NO_INTERVAL, Interval, rate_interval, t_multiplier

_RESAMPLES = 2000


def interquartile_mean(scores: Array) -> float:
    """It leaves out the lowest and highest quarters, each rounded down."""
    cut = scores.size // 4
    return float(np.sort(scores, axis=None)[cut : scores.size - cut].mean())


def seeds_needed(tasks: int) -> int:
    """Fewer too often miss that some seeds fail, and then no interval covers the truth nine times in ten."""
    return 10 if tasks == 2 else max(math.ceil(15 / tasks), 2)


def interquartile_interval(scores: Array) -> Interval:
    """For tasks x seeds. It is Student's, around the standard error from resampling each task's seeds."""
    tasks, seeds = scores.shape
    if seeds < seeds_needed(tasks) or not np.ptp(scores, axis=1).any():
        return NO_INTERVAL
    drawn = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, tasks, seeds))
    resampled = _middle_half(scores[np.arange(tasks)[:, None], drawn].reshape(_RESAMPLES, -1))
    # The middle half may all come from one task, so its seeds alone give the degrees of freedom.
    margin = t_multiplier(seeds) * float(resampled.std()) * math.sqrt(seeds / (seeds - 1))
    centres = interquartile_mean(scores), float(_middle_half(scores.reshape(-1)))
    return min(centres) - margin, max(centres) + margin


def _middle_half(scores: Array) -> Array:
    """Takes the mean of exactly half of the last axis, which is what more seeds would converge to."""
    weights = np.diff(np.linspace(0, 1, scores.shape[-1] + 1).clip(0.25, 0.75))
    return np.asarray(2 * np.sort(scores) @ weights)


def profile(scores: Array, thresholds: Array) -> Array:
    """Three rows: the share of the scores that is above each threshold, and the ends of its interval."""
    above = [scores.reshape(-1) > threshold for threshold in thresholds]
    return np.array([(flags.mean(), *rate_interval(flags)) for flags in above]).T
