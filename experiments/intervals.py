"""95% confidence intervals."""

import math

import numpy as np
from scipy.special import stdtrit

from rllib_envs.compiled import Array

Interval = tuple[float, float]


def t_multiplier(count: int) -> float:
    """The standard errors on each side of a mean of this many values."""
    return float(stdtrit(count - 1, 0.975))


def mean_interval(values: Array, clusters: Array | None = None) -> Interval:
    """A Student t interval. Values in one cluster, such as episodes on one file, count as one draw."""
    present = ~np.isnan(values)
    values = values[present].astype(np.float64)
    groups = (
        np.arange(len(values)) if clusters is None else np.unique(clusters[present], return_inverse=True)[1]
    )
    count = int(groups.max(initial=-1)) + 1
    if count < 2:
        return math.nan, math.nan
    mean = float(values.mean())
    error = math.sqrt(np.square(np.bincount(groups, values - mean)).sum() * count / (count - 1)) / len(values)
    margin = t_multiplier(count) * error
    return mean - margin, mean + margin


def rate_interval(flags: Array, clusters: Array) -> Interval:
    """Wilson's interval, which holds at 0 and 1, widened to the clustered one where that is wider."""
    from scipy.stats import binomtest  # a second to import, and reports need none of it

    wilson = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    if len(np.unique(clusters)) == len(flags):
        return float(wilson.low), float(wilson.high)
    low, high = mean_interval(flags, clusters)
    return max(min(low, float(wilson.low)), 0.0), min(max(high, float(wilson.high)), 1.0)
