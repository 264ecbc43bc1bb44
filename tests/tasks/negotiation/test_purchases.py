"""Scenarios with issues of their own."""

import itertools
import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PUMPS, SCENARIO, STORED, command, episode

from rllib_envs import InputError, make
from rllib_envs.core.episodes import play_once
from rllib_envs.core.game import random_player
from rllib_envs.experiments import baseline
from rllib_envs.experiments.console import plain_console
from rllib_envs.experiments.evaluation.printing import print_evaluation
from rllib_envs.experiments.runs import upgrade
from rllib_envs.registry import spec_of
from rllib_envs.tasks.negotiation import baselines, packages
from rllib_envs.tasks.negotiation.scenario import EXAMPLES, load_scenario

WEEKS, INCOTERM = PUMPS["issues"]


def game_of(task, size, env="Negotiation-v0"):
    return spec_of(env).make_game({"task": task}, size)


def ranges(least):
    return st.tuples(st.floats(least, 6), st.floats(1, 4)).map(lambda pair: [pair[0], pair[0] * pair[1]])


def scenarios(most_values=20):
    issue = st.tuples(st.integers(2, most_values), st.booleans(), ranges(0), ranges(0.01))

    def written(issues):
        return [
            {"name": f"Issue {n}", "values": [f"v {k}" if words else 9 - k for k in range(count)]}
            | {"worth": worth, "cost": cost}
            for n, (count, words, worth, cost) in enumerate(issues)
        ]

    changes = {
        "issues": st.lists(issue, min_size=1, max_size=6).map(written),
        "tick": st.sampled_from([0.01, 0.05, 0.25, 0.7]),
        "rounds": st.integers(2, 14),
        "persona": st.sampled_from(["cooperative", "cash_flow_stressed", "aggressive_anchor"]),
    }
    return st.fixed_dictionaries(changes).map(PUMPS.__or__)


@settings(max_examples=40)
@given(task=scenarios(), noise=st.sampled_from([0.05, 0.3]), seed=st.integers(0, 2**32))
def test_the_oracle_reaches_the_bound_and_nothing_passes_it(task, noise, seed):
    game, rng = game_of(task, 60), np.random.default_rng(seed)
    oracle = baselines.oracle(game)

    def perturbed(played):
        actions = oracle(played)
        nearby = (actions + rng.integers(-2, 3, actions.shape)) % played.choices
        return np.where(rng.random(actions.shape) < noise, nearby, actions)

    assert np.abs(play_once(game, oracle, seed)["regret"]).max() < 0.002
    assert play_once(game, perturbed, seed)["regret"].min() > -1e-12


@given(task=scenarios(), duel=st.booleans(), seed=st.integers(0, 2**32))
def test_numbers_and_words_agree(task, duel, seed):
    numbers, words = (make(f"Negotiation{'Duel' * duel}{form}-v0", task=task) for form in ("", "Text"))
    numbers.reset(seed=seed), words.reset(seed=seed)
    rng = np.random.default_rng(seed)
    while not words.table.done:
        action = rng.integers(numbers.game.choices)
        steps = [
            env.step(dict.fromkeys(env.agents, reply) if duel else reply)
            for env, reply in ((numbers, action), (words, json.dumps(words.table.in_words(action))))
        ]
        assert steps[0][1] == steps[1][1]
    np.testing.assert_equal(*[(step[4]["buyer"] if duel else step[4])["outcome"] for step in steps])


@settings(max_examples=30)
@given(task=scenarios(most_values=4), seed=st.integers(0, 2**32))
def test_the_bound_and_the_duels_metrics_equal_a_list_of_every_contract(task, seed):
    game, duel = game_of(task, 8), game_of(task, 8, "NegotiationDuel-v0")
    bounds, outcomes = (
        play_once(game, random_player(game), seed)["bound"],
        play_once(duel, random_player(duel), seed),
    )
    game.seed(seed), game.reset()
    terms, count = game.terms[0], len(task["issues"])
    shares = np.array(list(itertools.product(*(np.linspace(0, 1, len(i["values"])) for i in task["issues"]))))
    price = np.arange(terms["budget"] + 1)[:, None] * terms["tick"]
    for at, slot in enumerate(game.slots):
        utility = 1 - price + shares @ slot["weight"][:count]
        margin = price - slot["floor"] - shares**2 @ slot["cost"][:count]
        wanted = (slot["opening"] * terms["tick"] - slot["floor"]) * (1 - terms["reach"][slot["firm"]])
        grades = [
            utility[margin >= wanted[t] - 1e-9].max(initial=0) * (1 - 0.25 * t / (task["rounds"] - 1))
            for t in range(task["rounds"])
        ]
        assert bounds[at] == pytest.approx(max(grades) / (1 + slot["weight"].sum()))
        if outcomes["deal"][at]:
            own, fair = outcomes["buyer_surplus"][at], margin >= -1e-9
            kept = outcomes["surplus"][at] - own
            assert outcomes["welfare"][at] == pytest.approx((own + kept) / (utility + margin)[fair].max())
            assert outcomes["nash_product"][at] == pytest.approx(own * kept / (utility * margin)[fair].max())
            better = (utility > own - 1e-9) & (margin > kept - 1e-9) & (utility + margin > own + kept + 2e-9)
            assert outcomes["pareto_optimal"][at] != better.any()


def test_issues_of_very_different_sizes_keep_the_bound_close_and_above():
    issues = [
        {"name": f"i{n}", "values": [*range(20)], "worth": 2 / 15**n, "cost": 0.5 / 15**n} for n in range(6)
    ]
    game = game_of(PUMPS | {"issues": issues}, 20)
    regret = play_once(game, baselines.oracle(game), 0)["regret"]
    _, count, missed = packages.efficient(game.terms[0], game.slots[0], game.room(), math.inf)
    assert count <= packages.MAX_KEPT + 1 and missed > 0
    assert 0 <= regret.min() <= regret.max() < 0.001


def offer(price, weeks=8, incoterm="DAP"):
    return {
        "move_type": "make_offer",
        "terms": {"price": price, "delivery_weeks": weeks, "incoterm": incoterm},
    }


def test_the_outcome_has_the_agreed_terms_and_the_net_price():
    issues = [WEEKS | {"worth": 1.0, "cost": 0.01}, INCOTERM | {"cost": 0.01}]
    env = make("NegotiationText-v0", task=PUMPS | {"issues": issues, "opening": 14})
    outcome = episode(env, [offer(14.2)])
    assert (outcome["delivery_weeks"], outcome["incoterm"]) == (8, "DAP")
    assert outcome["net_price"] == pytest.approx(14.2 - 0.5 - 0.3)
    assert outcome["grade"] == pytest.approx((15 - 14.2 + 0.8) / (3.5 + 1.3))
    outcome = episode(env, [{"move_type": "reject", "message": "thanks"}])
    assert math.isnan(outcome["delivery_weeks"] + outcome["net_price"]) and outcome["incoterm"] == "no deal"


@pytest.mark.parametrize("price", [13.1, "€13.10", "EUR 13.10", "13.10 eur", "13.10€", "13.14 euros"])
def test_prices_and_values_are_read_as_they_are_written(price):
    env = make("NegotiationText-v0", task=PUMPS)
    prompt = env.reset(seed=0)[0]
    assert "your target is €11.50" in prompt and '["EXW", "FCA", "DAP"]' in prompt and "$" not in prompt
    assert (
        "last offer: €13.10, delivery weeks 8, incoterm DAP" in env.step(offer(price, "8 weeks", " dap"))[0]
    )


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (offer("13,10"), "ambiguous"),
        (offer("$13.10"), "number of EUR"),
        (offer(13, 7), "delivery_weeks must be one of 12, 10, 8, 6, 4"),
        (offer(13, "8 days"), "delivery_weeks must be one of"),
        (offer(13, 8, "FOB"), "incoterm must be one of EXW, FCA, DAP"),
        ({"move_type": "accept", "incoterm": "DAP"}, "yours differ"),
    ],
)
def test_a_reply_that_could_mean_something_else_is_refused(reply, cause):
    env = make("NegotiationText-v0", task=PUMPS | {"opening": 14})
    env.reset(seed=0)
    assert cause in env.step(reply)[4]["observation"]["metadata"]["error"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"issues": [WEEKS, WEEKS | {"name": "Delivery Weeks"}]}, "'delivery_weeks' is a duplicate"),
        ({"issues": [WEEKS | {"values": [12]}]}, "a single value"),
        ({"issues": [INCOTERM | {"values": ["EXW", "exw"]}]}, "'EXW' is a duplicate"),
        ({"issues": [WEEKS | {"values": [*range(21)]}]}, "needs 2 to 20"),
        ({"issues": [WEEKS | {"name": f"i{n}"} for n in range(7)]}, "the limit is 6"),
        ({"issues": [WEEKS | {"name": "Grade"}]}, "rename the issue"),
        ({"issues": [WEEKS | {"name": "a\x1b[2J"}]}, "printable"),
        ({"issues": [WEEKS | {"worth": [1000, 2000]}]}, "same unit as the price"),
        ({"budget": 11.85}, "no deal is possible.*€11.85"),
        ({"currency": "euro"}, "three letters"),
        ({"version": 1}, "needs version = 2"),
        ({"days": {"weight": [0, 1], "cost": [0.1, 1]}}, "as issues too"),
    ],
)
def test_a_bad_scenario_names_its_fault(changes, cause):
    with pytest.raises(InputError, match=cause):
        make("Negotiation-v0", task=PUMPS | changes)


def test_the_persona_gives_what_is_not_set():
    scenario = load_scenario(PUMPS | {"persona": "Aggressive anchor", "generosity": 0.9})
    assert (scenario.generosity, scenario.reject_factor, scenario.hardening_factor) == (0.9, 1.2, 0.3)
    assert load_scenario(scenario.model_dump(mode="json", exclude_unset=True)) == scenario


@pytest.mark.parametrize("task", [SCENARIO, *EXAMPLES])
def test_the_described_fields_give_back_the_quantities(task):
    game = game_of(task, 1)
    game.seed(0), game.reset()
    scenario, fields = game.scenario, game.observation_fields()
    numbers = np.split(game.observations[0], np.cumsum([field.size for field in fields])[:-1])
    seen = {
        field.name: (own[0] - field.offset) / field.scale for field, own in zip(fields, numbers, strict=True)
    }
    assert seen["quote"] == pytest.approx(scenario.price_at(int(game.slots["quote"][0])), rel=1e-5)
    worth = sum(value for name, value in seen.items() if name.endswith("_worth"))
    assert worth == pytest.approx(game.slots["weight"].sum() * scenario.span, rel=1e-5)


def test_tables_use_the_currency_and_show_the_terms(capsys):
    summary = baseline(
        "Negotiation-v0",
        "oracle",
        episodes=50,
        overrides={"env_config.task": PUMPS, "env_config.suppliers": "script"},
    )
    print_evaluation(plain_console(), summary)
    table, metrics = capsys.readouterr().out, summary["trials"][0]["metrics"]
    assert (
        f"€{metrics['net_price_mean']:.2f}" in table and "delivery weeks" in table and "optimum" not in table
    )
    commonest, group = max(metrics["by_incoterm"].items(), key=lambda item: item[1]["episodes"])
    assert f"{commonest} ({2 * group['episodes']}.0%)" in table


def test_a_scripted_opponent_that_the_first_release_pickled_plays_as_it_did():
    script, observations, actions = pickle.loads(
        upgrade.pickled((STORED / "scripted-buyer.pkl").read_bytes())
    )
    np.testing.assert_array_equal(script(observations), actions)


@pytest.mark.slow
def test_a_person_can_type_a_currency_and_values_of_several_words():
    typed = "offer GBP 150k round the clock 5% 4 days thanks\nquit\n"
    output = command("play", "NegotiationText-v0", "--set", "env_config.task=software", input=typed).stdout
    assert (
        'offered £150,000, support round the clock, uplift cap percent 5, training days 4: "thanks"' in output
    )
