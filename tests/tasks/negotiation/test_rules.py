import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SCENARIO, episode

import rllib_envs
from rllib_envs.core.episodes import play_once
from rllib_envs.registry import spec_of
from rllib_envs.tasks.negotiation import baselines
from rllib_envs.tasks.negotiation.scenario import TASKS

OFFER, ACCEPT, REJECT, BUNDLE = range(4)
WARM, NEUTRAL, FIRM = range(3)
ALL_TASKS = [*TASKS, SCENARIO, SCENARIO | {"tick": 50}]


def game_of(task, size):
    return spec_of("Negotiation-v0").make_game({"task": task}, size)


def parts_of(scenario):
    return [0, 1, 2, *[3] * bool(scenario.days), *[4] * bool(scenario.hours)]


def by_the_manual(scenario, secrets, actions):
    """The rules as the docs state them, in dollars and floats, written apart from the product's."""
    span, rounds, tick = scenario.worst - scenario.target, scenario.rounds, scenario.tick
    (b_d, b_s), f = secrets["weight"][:2], secrets["floor"]
    quote, package = scenario.target + secrets["opening"] * tick, (0, 0)
    o = (quote - scenario.target) / span
    rapport, z, counter, previous = 0.5, 0.0, 0, None

    def cost(d, s):
        return f + secrets["cost"][0] * d**2 + secrets["cost"][1] * s**2

    def deal(price, d, s, t):
        value = (1 - (price - scenario.target) / span + b_d * d + b_s * s) / (1 + b_d + b_s)
        return price, value * (1 - 0.25 * t / (rounds - 1)) * (0.9 if counter >= 2 else 1), t + 1

    for t, (move, tone, base, days, hours) in enumerate(actions[:rounds]):
        d, s = days / 6, hours / 7
        if move == ACCEPT:
            if quote <= scenario.budget:
                return deal(quote, *package, t)
            continue
        move = OFFER if move == BUNDLE and not (scenario.days or scenario.hours) else move
        price = min(
            scenario.target + tick * (base + round((b_d * d + b_s * s) / (2 * tick / span))), scenario.budget
        )
        margin = (price - scenario.target) / span - cost(d, s)
        insult = move != REJECT and margin < -0.05
        if move != REJECT:
            counter, previous = (counter + 1 if previous is not None and price > previous else 0), price
        rapport = round(
            min(max(rapport + (0.1, 0, -0.1)[tone] - 0.15 * insult - 0.05 * (move == REJECT), 0), 1), 2
        )
        if rapport <= 0.2:
            return math.nan, 0.0, t + 1
        if not insult:
            pace = scenario.generosity * (
                ((t + 1) / rounds) ** scenario.exponent - (t / rounds) ** scenario.exponent
            )
            factors = (0.7, 1, scenario.firm_factors[secrets["firm"]])[tone] * (
                1,
                0,
                scenario.reject_factor,
                0.6,
            )[move]
            z = min(
                0.95, z + pace * 2 * rapport * factors * (scenario.hardening_factor if counter >= 2 else 1)
            )
        if move != REJECT and margin >= (o - f) * (1 - z) - 1e-9:
            return deal(price, d, s, t)
        package = (d, s) if move == BUNDLE else package
        asked = cost(*package) + (o - f) * (1 - secrets["candour"] * z)
        quote = scenario.target + tick * math.ceil(asked * span / tick - 1e-7)
    return math.nan, 0.0, rounds


@pytest.mark.parametrize("task", ALL_TASKS)
def test_agrees_with_an_independent_implementation(task):
    env, rng = rllib_envs.make("Negotiation-v0", task=task), np.random.default_rng(0)
    scenario, deals = env.game.scenario, 0
    for seed in range(500):
        limits = [4, 3, env.action_space.nvec[2], 7 if scenario.days else 1, 8 if scenario.hours else 1]
        actions = rng.integers(limits, size=(scenario.rounds, 5))
        actions[:, 0] = rng.choice(4, scenario.rounds, p=[0.5, 0.1, 0.2, 0.2])
        outcome = episode(env, list(actions[:, parts_of(scenario)]), seed)
        expected = by_the_manual(scenario, env.game.slots[0], actions.tolist())
        assert (outcome["deal_price"], outcome["grade"], outcome["rounds"]) == pytest.approx(
            expected, nan_ok=True
        )
        deals += outcome["deal"]
    assert 50 < deals < 500


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("single_issue", {"random": 0.140, "accept": 0.143, "time_based": 0.381, "oracle": 0.486}),
        ("multi_issue", {"random": 0.072, "accept": 0.074, "time_based": 0.325, "oracle": 0.444}),
        ("adversarial", {"random": 0.018, "accept": 0.014, "time_based": 0.296, "oracle": 0.443}),
    ],
)
def test_baselines_score_what_they_did_in_a_separate_prototype(task, expected):
    game = game_of(task, 20_000)
    grades = {name: play_once(game, baselines.BASELINES[name](game), 0)["grade"].mean() for name in expected}
    assert grades == pytest.approx(expected, abs=0.004)


def test_time_based_is_fitted_to_a_users_scenario():
    game = game_of(SCENARIO, 4000)
    fitted, accepting = (play_once(game, make(game), 0) for make in (baselines.time_based, baselines.accept))
    assert fitted["grade"].mean() > max(0.6 * fitted["bound"].mean(), 2 * accepting["grade"].mean())


@pytest.mark.parametrize(
    ("task", "share"), [("single_issue", 1.0), ("multi_issue", 0.995), ("adversarial", 0.98)]
)
def test_the_oracle_attains_the_bound(task, share):
    game = game_of(task, 20_000)
    assert (np.abs(play_once(game, baselines.oracle(game), 0)["regret"]) < 1e-12).mean() >= share


@given(
    task=st.sampled_from(ALL_TASKS)
    | st.fixed_dictionaries(
        {
            "rounds": st.integers(2, 14),
            "generosity": st.floats(0, 2),
            "exponent": st.floats(0.3, 3),
            "reject_factor": st.floats(0, 3),
            "hardening_factor": st.floats(0, 1),
            "firm_factors": st.tuples(st.floats(0, 4), st.floats(0, 4)),
            "candour": st.sampled_from([(0, 1), (1, 1)]),
        }
    ).map(SCENARIO.__or__),
    noise=st.sampled_from([0.05, 0.2, 1.0]),
    seed=st.integers(0, 2**32),
)
def test_no_policy_exceeds_the_bound(task, noise, seed):
    game, rng = game_of(task, 1000), np.random.default_rng(seed)
    oracle = baselines.oracle(game)

    def perturbed(played):
        actions = oracle(played)
        nearby = (actions + rng.integers(-2, 3, actions.shape)) % played.choices
        return np.where(rng.random(actions.shape) < noise, nearby, actions)

    outcomes = play_once(game, perturbed, seed)
    assert outcomes["regret"].min() > -1e-12
    assert 0 <= outcomes["grade"].min() <= outcomes["grade"].max() <= 1


@pytest.mark.parametrize(
    "action",
    [
        None,
        "abc",
        {"price": 1},
        [0, 1, "abc", 0],
        [0, 1, None, 0],
        [0, 1, math.nan, 0],
        [0, 1, math.inf, 0],
        [0, 1, -5, 0],
        [0, 1, 30.5, 0],
        [0, 1, 10**30, 0],
        [True, True, True, True],
        [0, 1, 30],
        [0, 1, 30, 0, 0],
        [0, 1, 31, 0],
        [0, 1, 30, 9999],
        [4, 1, 30, 0],
        [0, 3, 30, 0],
        [[0], 1, 30, 0],
    ],
    ids=str,
)
def test_an_invalid_action_uses_the_round_and_changes_nothing_else(action):
    env = rllib_envs.make("Negotiation-v0", task="multi_issue")
    before, _ = env.reset(seed=0)
    after, reward, ended, _, _ = env.step(action)
    assert (after[:10].argmax(), reward, ended) == (1, 0, False)
    np.testing.assert_array_equal(after[10:], before[10:])
    outcome = episode(env, [action])
    assert (outcome["rounds"], outcome["invalid_actions"], outcome["grade"]) == (8, 8, 0)


def test_accepting_above_the_budget_is_invalid():
    env = rllib_envs.make("Negotiation-v0", task="adversarial")
    seed = next(seed for seed in range(99) if env.reset(seed=seed)[0][-1])
    outcome = episode(env, [[ACCEPT, 0, 0, 0, 0]], seed)
    assert (outcome["deal"], outcome["invalid_actions"]) == (False, 10)


def test_an_accept_carrying_a_low_price_does_not_clear_the_flag():
    env = rllib_envs.make("Negotiation-v0")
    outcome = episode(
        env, [[OFFER, WARM, 17], [OFFER, WARM, 18], [OFFER, WARM, 19], [ACCEPT, WARM, 0]], seed=1
    )
    assert (outcome["rounds"], outcome["conceded"]) == (4, True)
    assert outcome["grade"] == pytest.approx((55_000 - outcome["deal_price"]) / 19_000 * 0.85 * 0.9)


def test_editing_an_observation_or_the_scenario_changes_nothing():
    env = rllib_envs.make("Negotiation-v0")
    honest = episode(env, [[ACCEPT, 0, 0]])
    env.reset(seed=0)[0][:] = -5
    assert env.step([ACCEPT, 0, 0])[4]["outcome"] == honest
    with pytest.raises(ValueError, match="frozen"):
        env.game.scenario.budget = 10**6


def test_a_deals_observation_shows_the_closing_offer_and_rapport():
    env = rllib_envs.make("Negotiation-v0")
    env.reset(seed=0)
    env.step([REJECT, WARM, 0])
    observation, reward, ended, truncated, info = env.step([OFFER, WARM, 34])
    assert (ended, truncated, reward) == (True, False, info["outcome"]["grade"])
    assert (observation[16], observation[21]) == (pytest.approx(4 * (17 / 19 - 0.5)), 1)
    assert (info["outcome"]["deal_price"], info["outcome"]["rapport"]) == (53_000, 0.65)


def test_reject_is_a_full_round_and_the_deadline_terminates():
    env = rllib_envs.make("Negotiation-v0")
    env.reset(seed=0)
    steps = [env.step([REJECT, WARM, 0]) for _ in range(6)]
    assert steps[-1][0][12] > 0  # the quote has come down
    assert [step[2:4] for step in steps] == [(False, False)] * 5 + [(True, False)]
    assert steps[-1][4]["outcome"]["rapport"] == 0.8


def test_insults_make_the_supplier_walk_away():
    outcome = episode(rllib_envs.make("Negotiation-v0"), [[OFFER, NEUTRAL, 0]])
    assert (outcome["walked_away"], outcome["rounds"], outcome["grade"]) == (True, 2, 0)


@pytest.mark.parametrize("task", TASKS)
def test_shared_spaces_play_the_same_game_behind_a_mask(task):
    own, shared = (rllib_envs.make("Negotiation-v0", task=task, shared_spaces=flag) for flag in (False, True))
    assert (shared.action_space.nvec.tolist(), shared.observation_space.shape) == ([4, 3, 36, 7, 8], (83,))
    assert shared.reset()[0][25:].sum() == own.action_space.nvec.sum() + 5 - len(own.game.choices)
    action = np.array([OFFER, WARM, 25, task != "single_issue", 0])
    np.testing.assert_equal(episode(shared, [action]), episode(own, [action[parts_of(own.game.scenario)]]))
    assert bool(episode(shared, [[OFFER, WARM, 25, 0, 1]])["invalid_actions"]) == (task != "adversarial")
