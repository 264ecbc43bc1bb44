"""95% confidence intervals that hold with few episodes, few files and rare events."""

import math
from typing import TypeAlias

import numpy as np
from scipy.special import betaincinv, stdtrit

from rllib_envs.core.compiled import Array

Interval: TypeAlias = tuple[float, float]

UNBOUNDED: Interval = (-math.inf, math.inf)
NO_INTERVAL: Interval = (math.nan, math.nan)


def t_multiplier(count: float) -> float:
    """The standard errors on each side of a mean of this many values."""
    return float(stdtrit(max(count - 1, 1), 0.975))


def mean_interval(values: Array, clusters: Array | None = None, limits: Interval = UNBOUNDED) -> Interval:
    """For the mean of values that lie within `limits`. A cluster, such as the episodes on one file, is one draw.

    With both limits known, this is Gaffke's interval, which assumes nothing of the distribution. Otherwise the
    sample's extremes stand in for them, and it is widened to Student's. Equal values then give no interval.
    """
    present = ~np.isnan(values)
    values = values[present].astype(np.float64)
    if not len(values):
        return NO_INTERVAL
    groups = (
        np.arange(len(values)) if clusters is None else np.unique(clusters[present], return_inverse=True)[1]
    )
    sizes = np.bincount(groups)
    means, shares = np.bincount(groups, values) / sizes, sizes / len(values)
    draws = 1 / float(shares @ shares)  # fewer than the clusters, where some hold most of the episodes
    least, most = float(values.min()), float(values.max())
    low = min(limits[0], least) if math.isfinite(limits[0]) else float(means.min())
    high = max(limits[1], most) if math.isfinite(limits[1]) else float(means.max())
    gaffke = (
        _quantile_with(low, means, shares * draws, 0.025),
        _quantile_with(high, means, shares * draws, 0.975),
    )
    if all(map(math.isfinite, limits)):
        return gaffke
    if len(means) < 2 or math.isclose(least, most, rel_tol=1e-12):
        return NO_INTERVAL
    mean = float(shares @ means)
    # The jackknife's standard error, which is the usual one when clusters are of one size.
    shifts = shares * (means - mean) / (1 - shares)
    margin = t_multiplier(draws) * math.sqrt(float(shifts @ shifts) * (len(means) - 1) / len(means))
    widest = min(mean - margin, gaffke[0]), max(mean + margin, gaffke[1])
    return max(widest[0], min(limits[0], least)), min(widest[1], max(limits[1], most))


def rate_interval(flags: Array, clusters: Array | None = None) -> Interval:
    """For independent episodes, this is Clopper and Pearson's."""
    return mean_interval(flags.astype(np.float64), clusters, (0.0, 1.0))


def seeds_margin(means: Array) -> float:
    return t_multiplier(len(means)) * float(means.std(ddof=1)) / math.sqrt(len(means))


def seeds_interval(means: Array, own: Array, limits: Interval = UNBOUNDED) -> Interval:
    """For the mean over seeds, each of which has its `own` interval from episodes that they all share.

    More seeds shrink the luck of training, but not that of the episodes, so the two margins are combined.
    """
    if len(means) < 2 or np.isnan(means).any():
        return NO_INTERVAL
    mean = float(means.mean())
    training = seeds_margin(means)
    below, above = np.hypot(training, np.nan_to_num(np.abs(own - means[:, None])).mean(axis=0)).tolist()
    if max(below, above) <= 1e-12 * abs(mean):
        return NO_INTERVAL
    return max(mean - below, min(limits[0], mean)), min(mean + above, max(limits[1], mean))


def _quantile_with(extreme: float, values: Array, weights: Array, level: float) -> float:
    """Of the mean under Dirichlet weights, with one more draw at `extreme`; by the beta with the same moments."""
    values, weights = np.append(values, extreme), np.append(weights, 1.0)
    least, span, total = float(values.min()), float(np.ptp(values)), float(weights.sum())
    if span <= 1e-12 * abs(extreme):
        return extreme
    scaled = (values - least) / span
    mean = float(weights @ scaled) / total
    variance = float(weights @ (scaled - mean) ** 2) / total / (total + 1)
    concentration = mean * (1 - mean) / variance - 1
    return least + span * float(betaincinv(mean * concentration, (1 - mean) * concentration, level))
