"""Every kind of interval that is printed covers the truth in at least 90% of seeded simulations."""

import numpy as np
import pytest
from scipy import stats

from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.experiments.evaluation.formats import margin
from rllib_envs.experiments.evaluation.intervals import UNBOUNDED, mean_interval, rate_interval, t_multiplier
from rllib_envs.experiments.evaluation.statistics import difference, over_seeds, scores_of, seed_difference

REPEATS, SHARE = 600, (0.0, 1.0)


def coverage(interval_of, truth):
    """Of the intervals that are given. Equal values of unknown range give none."""
    rng = np.random.default_rng(0)
    low, high = np.array([interval_of(rng) for _ in range(REPEATS)]).T
    given = ~np.isnan(low)
    assert given.mean() > 0.5
    return ((low <= truth) & (truth <= high))[given].mean()


def grades(rng, count, deal_rate):
    """Their mean is 0.4 times the rate."""
    return (rng.random(count) < deal_rate) * rng.beta(8, 12, count)


def files_of(rng, files, episodes, skew):
    return rng.choice(files, episodes, p=(weights := np.arange(1.0, files + 1) ** -skew) / weights.sum())


def test_independent_values_get_students_interval():
    values = np.array([0.41, 0.43, 0.40, np.nan])
    assert mean_interval(values) == pytest.approx(stats.ttest_1samp(values[:3], 0).confidence_interval())


def test_episodes_on_the_same_files_keep_their_coverage():
    def interval(rng):
        files = rng.integers(20, size=1000)
        return mean_interval(rng.normal(size=20)[files] + rng.normal(size=1000), files)

    assert 0.92 < coverage(interval, 0) < 0.98


@pytest.mark.parametrize(("wins", "episodes"), [(100, 100), (0, 20), (1, 20), (7, 30)])
def test_independent_rates_get_the_exact_binomial_interval(wins, episodes):
    exact = stats.binomtest(wins, episodes).proportion_ci(method="exact")
    assert rate_interval(np.arange(episodes) < wins, np.arange(episodes)) == pytest.approx(exact)


def test_wins_on_five_files_are_five_draws():
    assert rate_interval(np.ones(20_000, bool), np.arange(20_000) % 5) == pytest.approx((0.025**0.2, 1))


def test_no_deals_in_twenty_episodes_leave_room_for_some():
    assert mean_interval(np.zeros(20), limits=SHARE) == pytest.approx((0, 1 - 0.025**0.05))
    assert np.isnan(mean_interval(np.zeros(20))).all()


def test_many_episodes_cost_nothing_in_width():
    values = grades(np.random.default_rng(0), 20_000, 0.9)
    assert np.ptp(mean_interval(values, limits=SHARE)) < 1.05 * np.ptp(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [2, 5, 20, 200])
@pytest.mark.parametrize("deal_rate", [0.01, 0.05, 0.5, 0.97])
def test_a_bounded_mean_and_its_paired_difference(episodes, deal_rate):
    def played(rng, rate):
        return EpisodeResults({"grade": grades(rng, episodes, rate)}, np.arange(episodes))

    def own(rng):
        return scores_of(played(rng, deal_rate), {"grade": SHARE})["intervals"]["grade_mean"]

    def paired(rng):
        return difference([played(rng, deal_rate)], [played(rng, 0.01)], "grade", SHARE)["interval"]

    assert coverage(own, 0.4 * deal_rate) >= 0.9
    assert coverage(paired, 0.4 * (deal_rate - 0.01)) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("files", [1, 3, 5, 30])
@pytest.mark.parametrize("skew", [0, 1.5])
@pytest.mark.parametrize(("rate", "likeness"), [(0.8, 0.01), (0.8, 5), (0.03, 0.3)])
def test_a_rate_on_few_files(files, skew, rate, likeness):
    """With a likeness near 0, a policy wins every episode on a file or none."""

    def interval(rng):
        clusters, rates = (
            files_of(rng, files, 500, skew),
            rng.beta(likeness * rate, likeness * (1 - rate), files),
        )
        return rate_interval(rng.random(500) < rates[clusters], clusters)

    assert coverage(interval, rate) >= 0.9


@pytest.mark.parametrize("files", [2, 5, 40])
@pytest.mark.parametrize("skew", [0, 1.5])
def test_a_skewed_mean_without_an_upper_limit_on_few_files(files, skew):
    def interval(rng):
        clusters = files_of(rng, files, 500, skew)
        return mean_interval(rng.gamma(3, 6, files)[clusters] + rng.normal(size=500), clusters, (-5, np.inf))

    assert coverage(interval, 18) >= 0.9


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng: rng.normal(size=3), 0),
        (lambda rng: rng.exponential(size=20), 1),
        (lambda rng: rng.lognormal(size=200), np.exp(0.5)),
        (lambda rng: 5.0 * (rng.random(20) < 0.05), 0.25),
        (lambda rng: rng.normal(size=200) - 100 * (rng.random(200) < 0.02), -2),
    ],
)
def test_a_return_of_unknown_range(draw, truth):
    assert coverage(lambda rng: mean_interval(draw(rng), limits=UNBOUNDED), truth) >= 0.9


@pytest.mark.parametrize("seeds", [2, 5])
@pytest.mark.parametrize(
    ("episodes", "deal_rate", "spread"), [(20, 0.05, 0.0), (200, 0.9, 0.01), (200, 0.9, 0.2)]
)
def test_a_mean_over_seeds_that_share_their_episodes(seeds, episodes, deal_rate, spread):
    def intervals(rng):
        shared, rows = grades(rng, episodes, deal_rate), []
        rival = EpisodeResults({"grade": shared / 2}, np.arange(episodes))
        for skill in rng.normal(1, spread, seeds):
            played = EpisodeResults({"grade": skill * shared}, rival.clusters)
            gaps = {"rival": difference([played], [rival], "grade", SHARE)}
            rows.append(scores_of(played, {"grade": SHARE}) | {"differences": gaps})
        overall = over_seeds(rows, {"grade": SHARE})
        return overall["intervals"]["grade_mean"], overall["differences"]["rival"]["interval"]

    rng = np.random.default_rng(0)
    (low, high), truths = (
        np.array([intervals(rng) for _ in range(150)]).T,
        deal_rate * np.array([[0.4], [0.2]]),
    )
    assert ((low <= truths) & (truths <= high)).mean(axis=1).min() >= 0.9


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_a_difference_paired_by_seed_and_a_curves_band(seeds):
    def paired(rng):
        sides = (
            [{"seed": seed, "metrics": {"x": shift - rng.gamma(4, 0.01)}} for seed in range(seeds)]
            for shift in (0.1, 0)
        )
        return seed_difference(*sides, "x")["interval"]

    def band(rng):
        scores = rng.gamma(4, 0.01, seeds)
        return scores.mean() + np.array([-1, 1]) * t_multiplier(seeds) * stats.sem(scores)

    assert min(coverage(paired, 0.1), coverage(band, 0.04)) >= 0.9


def test_what_is_printed_is_never_narrower_than_the_interval():
    assert margin(0.0, (0.0, 0.168)) == " [0.000, 0.168]"
    assert margin(0.4, (0.3797, 0.419)) == " ± 0.021"
    assert margin(0.326, (0.3259, 0.3261)) == " ± 0.001"
