import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import command

from rllib_envs import InputError, make
from rllib_envs.core.episodes import GameEpisodes, play_episodes, play_once
from rllib_envs.core.game import random_player
from rllib_envs.core.policy import GameScript, MultiAgentPolicy
from rllib_envs.experiments import baseline, evaluate, tournament, train
from rllib_envs.registry import spec_of
from rllib_envs.tasks.sourcing import theory, views
from rllib_envs.tasks.sourcing.baselines import BASELINES
from rllib_envs.tasks.sourcing.derived import optimality

markets = st.fixed_dictionaries(
    {
        "suppliers": st.integers(2, 8),
        "format": st.sampled_from(["first_price", "second_price", "rfq"]),
        "task": st.sampled_from(["price_only", "scored"]),
        "reserve": st.sampled_from(["open", "chosen"]),
    }
)


def game_of(size, env="SourcingMarket-v0", **arguments):
    return spec_of(env).make_game(arguments, size)


def played(name, size=100_000, **arguments):
    game = game_of(size, **arguments)
    return play_once(game, BASELINES[name](game), 0)


def auction(floors, actions, value=1.4, **arguments):
    game = game_of(1, suppliers=len(floors), **arguments)
    game.seed(0), game.reset()
    game.slots["floor"][0, : len(floors)], game.slots["value"], game.slots["rounds"] = (
        floors,
        value,
        3 if arguments.get("format") == "rfq" else 1,
    )
    for action in actions:
        game.step(np.array([[action]]))
    return game


@pytest.mark.parametrize(("format", "price"), [("first_price", 44_000), ("second_price", 45_100)])
def test_a_hand_worked_episode(format, price):
    game = auction([0.125, 0.3, 0.8], [70, 27, 21, 0], reserve="chosen", format=format)
    outcome = game.outcomes[0]
    assert (outcome["deal_price"], outcome["overcharge"], outcome["headroom"]) == (
        price,
        price - 43_000,
        4000,
    )
    assert game.rewards[0] == pytest.approx([(54_000 - price) / 10_000, (price - 41_250) / 10_000, 0, 0])


def test_an_invalid_bid_is_no_bid_and_an_invalid_reserve_buys_nothing():
    outcome = auction([0.1, 0.5], [101, 10], format="second_price").outcomes[0]
    assert (outcome["deal_price"], outcome["invalid_actions"]) == (50_000, 1)
    assert outcome["efficiency"] == pytest.approx(0.9 / 1.3)
    assert not auction([0.0, 0.5], [-1, 0, 0], reserve="chosen").outcomes["deal"][0]


def test_in_a_request_for_quotes_only_a_lower_bid_replaces_ones_own_and_ties_both_lead():
    game = auction([0.1, 0.2], [50, 40], format="rfq")
    assert game.view_of(0)[0, 7] == game.view_of(1)[0, 7] == 1
    game = auction([0.1, 0.2], [50, 40, 60, 30, 55, 99], format="rfq")
    assert (game.outcomes["deal_price"][0], game.slots["winner"][0]) == (45_000, 1)


@pytest.mark.parametrize(
    ("suppliers", "bid", "price", "profit", "scored"),
    [(2, 46_500, 46_667, 1667, 45_511), (3, 45_333, 45_000, 833, 43_797), (5, 44_400, 43_333, 333, 42_121)],
)
def test_the_scripts_give_the_closed_forms(suppliers, bid, price, profit, scored):
    game = game_of(1, suppliers=suppliers)
    curves = theory.theory_of(game.arguments).curves
    assert 40_000 + 10_000 * theory.continuous_bid(game.terms[0], curves, 0.3, 100) == pytest.approx(
        bid, abs=1
    )
    first, second = (
        played("equilibrium", suppliers=suppliers, format=f) for f in ("first_price", "second_price")
    )
    assert first["deal_price"].mean() == pytest.approx(price, abs=15)
    assert second["deal_price"].mean() == pytest.approx(price + 50, abs=20)  # costs round up
    assert first["supplier_profit"].mean() / suppliers == pytest.approx(profit, abs=8)
    assert played("equilibrium", suppliers=suppliers, task="scored")["net_price"].mean() == pytest.approx(
        scored, abs=15
    )


def test_myersons_reserve_is_best_and_a_third_supplier_is_better():
    two, three, five = (
        theory.theory_of(game_of(1, suppliers=n, reserve="chosen").arguments).purchases for n in (2, 3, 5)
    )
    savings = [10_000 * each @ [1.4, -1] for each in (two, three, five)]
    assert [each[100] for each in savings] == pytest.approx([7333, 9000, 10_667], abs=4)
    assert [each[70] for each in savings] == pytest.approx([7513, 9040, 10_669], abs=4)
    assert abs(savings[0].argmax() - 70) <= 1 and savings[1][100] > savings[0].max()


@pytest.mark.parametrize(
    ("suppliers", "markup", "profits", "cartel_loss"),
    [
        (2, 37, [774, 37, 1406, 1666], 0.49),
        (3, 27, [354, 28, 771, 833], 0.66),
        (5, 18, [111, 18, 324, 334], 0.80),
    ],
)
def test_the_baselines_earn_what_they_did_in_a_separate_prototype(suppliers, markup, profits, cartel_loss):
    outcomes = [played(name, env="Sourcing-v0", suppliers=suppliers) for name in [*BASELINES][:4]]
    assert [10_000 * each["expected_reward"].mean() for each in outcomes] == pytest.approx(
        profits, rel=0.02, abs=1
    )
    game = game_of(1, suppliers=suppliers)
    assert theory.theory_of(game.arguments).cost_plus == pytest.approx(markup, abs=1)  # 17 and 18 nearly tie
    losses = {
        name: optimality(game.arguments, GameScript(BASELINES[name](game)))["utility_loss"]
        for name in BASELINES
    }
    assert losses["equilibrium"] < 0.001 and losses["cartel"] == pytest.approx(cartel_loss, abs=0.01)


@pytest.mark.parametrize("role", ["supplier", "buyer"])
@pytest.mark.parametrize("format", ["first_price", "second_price"])
def test_the_expected_reward_is_the_mean_reward(role, format):
    game = game_of(200_000, "Sourcing-v0", format=format, task="scored", reserve="chosen", role=role)
    result = play_episodes(GameEpisodes(game, 0), GameScript(random_player(game)))
    error = result.returns[:, 0] - result.columns["expected_reward"]
    assert (
        abs(error.mean()) < 3 * error.std() / np.sqrt(game.size) and result.columns["regret"].min() > -1e-12
    )


@pytest.mark.parametrize(("players", "values"), [(2, 10), (3, 5)])
def test_the_utility_loss_is_openspiels_nash_conv(players, values):
    """There the highest bid wins, and a player bids below its value."""
    import pyspiel

    game = pyspiel.load_game("first_sealed_auction", {"players": players, "max_value": values})
    chances = sum((np.arange(values) < value) / value for value in range(1, values + 1)) / values
    wins = theory.win_chances(np.tile(chances[::-1], (players - 1, 1)))[::-1]
    profits = [wins[:value] * (value - np.arange(value)) for value in range(1, values + 1)]
    gain = players * np.mean([each.max() - each.mean() for each in profits])
    assert gain == pytest.approx(pyspiel.nash_conv(game, pyspiel.UniformRandomPolicy(game)), abs=1e-12)


@given(arguments=markets, seed=st.integers(0, 2**32))
def test_words_and_numbers_agree_and_no_supplier_is_shown_a_rivals_secret(arguments, seed):
    numbers, words = (make(f"SourcingMarket{form}-v0", **arguments) for form in ("", "Text"))
    numbers.reset(seed=seed), words.reset(seed=seed)
    rng, table = np.random.default_rng(seed), words.table

    def shown(seat):
        return (
            views.view(table, seat),
            table.game.view_of(seat + table.game.arguments.has_buyer).tolist(),
            table.valid_replies(),
        )

    while not table.slot["done"]:
        if (seat := table.seat) >= 0:
            before, kept, rivals = shown(seat), table.game.slots.copy(), np.arange(8) != seat
            for secret in ("floor", "day_cost", "bid", "days", "tie_break"):
                table.slot[secret][rivals] += 1
            table.slot["value"], table.slot["rounds"] = 0, 9
            assert shown(seat) == before
            table.game.slots[:] = kept
        action = rng.integers(-1, numbers.game.choices)
        steps = [
            env.step(dict.fromkeys(env.agents, reply))
            for env, reply in ((numbers, action), (words, json.dumps(table.in_words(action))))
        ]
        assert steps[0][1] == steps[1][1]
    np.testing.assert_equal(*[step[4]["bidder_0"]["outcome"] for step in steps])


@given(arguments=markets, seed=st.integers(0, 2**32))
def test_suppliers_who_swap_seats_swap_their_rewards(arguments, seed):
    def rewards(order):
        game = game_of(50, **arguments)
        episodes = GameEpisodes(game, seed)
        for secret in ("floor", "day_cost", "tie_break"):
            game.slots[secret][:, : len(order)] = game.slots[secret][:, order]
        game.refresh()

        def coarse(played):  # of the observation alone, and with many ties
            bids = np.abs(played.observations.sum(axis=1) * 7).astype(int) % 3 * 20 + 30
            markups = np.maximum(bids - np.ceil(25 * played.observations[:, 0] + 50).astype(int), 0)
            return np.stack([markups, markups % 2], axis=1)[:, : len(played.choices)]

        return play_episodes(episodes, GameScript(coarse)).returns[:, -len(order) :]

    seats = np.arange(arguments["suppliers"])
    order = np.random.default_rng(seed).permutation(seats)
    np.testing.assert_array_equal(rewards(order), rewards(seats)[:, order])


def test_one_seats_loss_is_measured_against_the_others_bids():
    game = game_of(1, suppliers=2)
    mixed = MultiAgentPolicy(
        {
            f"bidder_{seat}": GameScript(BASELINES[name](game))
            for seat, name in enumerate(["at_cost", "cartel"])
        }
    )
    assert optimality(game.arguments, mixed)["utility_loss"] > 0.95


def test_the_collusion_index_is_pooled_and_a_cartels_is_one():
    summary = baseline("sourcing", lambda seen: [30], episodes=40_000)
    metrics, rows = summary["trials"][0]["metrics"], summary["baselines"]
    assert metrics["collusion_index_mean"] == pytest.approx(
        metrics["overcharge_mean"] / metrics["headroom_mean"]
    )
    assert rows["cartel"]["metrics"]["collusion_index_mean"] == pytest.approx(1)
    low, high = rows["equilibrium"]["intervals"]["collusion_index_mean"]
    assert -0.015 < low < 0 < high < 0.015 and summary["headline"] == "optimality_mean"


@pytest.mark.parametrize(
    ("env", "arguments", "cause"),
    [
        ("SourcingMarket-v0", {"format": "dutch"}, "unknown format 'dutch'"),
        ("SourcingMarket-v0", {"role": "buyer"}, "unknown key 'role'"),
        ("SourcingMarket-v0", {"suppliers": 9}, "suppliers"),
        ("Sourcing-v0", {"format": "rfq"}, "the format rfq"),
        ("SourcingText-v0", {"role": "buyer", "reserve": "open"}, "no role buyer"),
    ],
)
def test_what_does_not_exist_is_refused_by_name(env, arguments, cause):
    with pytest.raises(InputError, match=cause):
        make(env, **arguments)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"move_type": "bid", "terms": {"price": 39_000}}, "below your cost"),
        ({"move_type": "set_reserve", "terms": {"price": 49_000}}, "must be bid or decline"),
        ({"move_type": "bid", "terms": {"price": 1e300}}, None),
        ({"move_type": "Decline"}, None),
    ],
)
def test_a_reply_that_places_no_bid_earns_nothing(reply, cause):
    env = make("SourcingText-v0")
    env.reset(seed=0)
    text, reward, *_, info = env.step(reply)
    assert (reward, info["outcome"]["expected_reward"], info["outcome"]["invalid_actions"]) == (
        0,
        0,
        bool(cause),
    )
    assert (cause or "You did not win") in text


@pytest.mark.slow
def test_self_play_finds_the_equilibrium_and_meets_people_and_scripts_in_words(ray_cluster, tmp_path):
    run = train("sourcing", tmp_path / "run", steps=200_000, quiet=True)
    metrics = evaluate(run)["trials"][0]["metrics"]
    assert metrics["utility_loss_mean"] < 0.04 and abs(metrics["collusion_index_mean"]) < 0.08
    scores = [json.loads(line)["score"] for line in (run / "seed-0/result.json").read_text().splitlines()]
    assert min(abs(score - metrics["optimality_mean"]) for score in scores) < 1e-6
    assert "Bids against cost" in (run / "report.html").read_text()
    ranked = tournament("SourcingMarketText-v0", [run, "at_cost"], episodes=30)["seats"]["bidder"]["policies"]
    assert [*ranked] == [str(run), "at_cost"] and ranked[str(run)]["invalid_replies"] == 0
    output = command("play", "SourcingMarket-v0", "--against", run, "--seed", 0, input="1\n$50,000\n").stdout
    assert "below your cost" in output and "You did not win" in output
