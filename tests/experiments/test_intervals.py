import numpy as np
import pytest
from scipy import stats

from rllib_envs.experiments.intervals import mean_interval, rate_interval


def test_independent_values_get_students_interval():
    values = np.array([0.41, 0.43, 0.40, np.nan])
    assert mean_interval(values) == pytest.approx(stats.ttest_1samp(values[:3], 0).confidence_interval())


def test_episodes_on_the_same_files_keep_their_coverage():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        files = rng.integers(20, size=1000)
        low, high = mean_interval(rng.normal(size=20)[files] + rng.normal(size=1000), files)
        covered += low < 0 < high
    assert 0.92 < covered / 400 < 0.98


def test_a_perfect_rate_still_has_an_interval():
    assert rate_interval(np.ones(100, bool), np.arange(100)) == pytest.approx((0.963, 1), abs=1e-3)
