"""Families of suppliers, in every env."""

import json
import re

import numpy as np
import pytest
from support import PUMPS, SCENARIO, episode

from rllib_envs import InputError, make
from rllib_envs.core.episodes import GameEpisodes, play_episodes, play_once
from rllib_envs.core.game import random_player
from rllib_envs.core.policy import GameScript
from rllib_envs.experiments import baseline
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.registry import spec_of
from rllib_envs.tasks.negotiation import baselines, families, playbook
from rllib_envs.tasks.negotiation.scenario import TASKS

FIXED = PUMPS | {"opening": 15, "floor": 12, "issues": []}  # a margin of 3, over 8 rounds
EVERY = [*families.FAMILIES]


def game_of(suppliers, size, task=PUMPS, env="Negotiation-v0"):
    return spec_of(env).make_game({"task": task, "suppliers": suppliers}, size)


def quotes(family, offers, tone="neutral"):
    env = make("NegotiationText-v1", task=FIXED, suppliers=family)
    env.reset(seed=0)
    moves = ({"move_type": "make_offer", "terms": {"price": price}, "tone": tone} for price in offers)
    return [env.step(move)[4]["observation"]["current_offer"]["price"] for move in moves]


@pytest.mark.parametrize(
    ("family", "depth", "exponent"),
    [("boulware", 0.9, 5), ("linear", 0.9, 1), ("conceder", 0.9, 1 / 3), ("hardliner", 0.25, 1)],
)
def test_a_time_based_family_follows_its_curve_in_any_tone(family, depth, exponent):
    exact = 15 - 3 * depth * (np.arange(1, 8) / 8) ** exponent
    for tone in ("warm", "firm"):
        assert quotes(family, [11.5] * 7, tone) == pytest.approx(np.ceil(exact * 20 - 1e-6) / 20)


def test_tit_for_tat_matches_money_and_pays_nothing_for_going_down_and_up():
    assert quotes("tit_for_tat", [12, 12.5, 11.5, 12.5, 12.7]) == [14.7, 14.2, 14.2, 14.2, 14]


def test_the_deaf_script_ignores_tone_and_the_script_does_not():
    assert quotes("deaf", [12] * 7, "warm") == quotes("deaf", [12] * 7, "firm") == quotes("script", [12] * 7)
    assert quotes("script", [12] * 7, "warm") != quotes("script", [12] * 7)


def test_each_held_out_family_has_a_trait_that_no_other_comes_near():
    for name in families.HELD_OUT:
        others = [family for other, family in families.FAMILIES.items() if other != name]
        assert name not in families.MIXED and any(
            all(np.max(trait) < np.min(other[at]) or np.min(trait) > np.max(other[at]) for other in others)
            for at, trait in enumerate(families.FAMILIES[name])
            if at >= 2  # the first two may be the scenario's
        )
    assert len(set(quotes("stepwise", [11.5] * 7))) <= 4
    assert np.diff(quotes("retracting", [11.5] * 7))[-1] > 0
    assert quotes("opportunist", [11.5, 12.5])[1] > quotes("opportunist", [11.5, 11.5])[1]
    assert quotes("contrary", [11.5] * 7, "warm")[-1] > quotes("contrary", [11.5] * 7)[-1]
    assert quotes("splitter", [11.5]) < quotes("splitter", [12.5])


def test_the_mixtures_script_takes_no_offer_under_its_last_quote():
    assert quotes("strict", [12] * 7, "warm") == quotes("script", [12] * 7, "warm")
    for family, is_deal in {"script": True, "strict": False}.items():
        moves = [{"move_type": "make_offer", "terms": {"price": p}} for p in [12] * 7 + [13.5]]
        assert episode(make("NegotiationText-v1", task=FIXED, suppliers=family), moves)["deal"] == is_deal


@pytest.mark.parametrize("env", ["Negotiation-v0", "NegotiationDuel-v0"])
@pytest.mark.parametrize("task", [PUMPS, "adversarial"], ids=["pumps", "adversarial"])
def test_no_family_sells_below_its_cost_and_a_seed_gives_the_same_episode_in_any_batch(env, task):
    game = game_of(EVERY, 3000, task, env)
    episodes = GameEpisodes(game, 7, keep_states=True)
    outcomes = play_episodes(episodes, GameScript(random_player(game))).columns
    deals = episodes.states[-1][outcomes["deal"]]
    shares = (
        np.stack([deals["deal_package"] >> 5 * issue & 31 for issue in range(6)], 1) * game.terms[0]["step"]
    )
    costs = deals["floor"] + (deals["cost"] * shares**2).sum(axis=1)
    assert (deals["deal"] * game.terms[0]["tick"] >= costs - 1e-9).all() and len(deals) > 500
    assert outcomes["regret"].min() > -1e-12 and set(outcomes["supplier_family"]) == {*EVERY}
    few = game_of(EVERY, 20, task, env)
    np.testing.assert_array_equal(
        play_once(few, random_player(few), 107)["grade"], outcomes["grade"][100:120]
    )


def test_the_plain_rule_scores_what_a_separate_prototype_did():
    known = {"script": 0.243, "boulware": 0.261, "linear": 0.405, "tit_for_tat": 0.283, "hardliner": 0.139}
    for family, grade in known.items():
        game = game_of(family, 2000)
        assert play_once(game, baselines.plain(game), 0)["grade"].mean() == pytest.approx(grade, abs=0.01)


def test_a_purchase_trains_on_the_mixture_and_the_three_tasks_keep_their_script():
    def loaded(task, **more):
        return load_experiment("Negotiation-v0", {"env_config.task": task, **more})

    assert all("suppliers" not in loaded(task).env_config for task in TASKS)
    for task in (PUMPS, SCENARIO, "software"):
        assert loaded(task).env_config["suppliers"] == ["mixture"]
        assert loaded(task).steps == load_experiment("negotiation-purchase").steps
    assert loaded(PUMPS, **{"env_config.suppliers": "Script, tit-for-tat"}).env_config["suppliers"] == [
        "script",
        "tit_for_tat",
    ]
    assert make("Negotiation-v0", task=PUMPS).game.suppliers == ("script",)


@pytest.mark.parametrize(
    ("suppliers", "cause"), [("boulwar", "did you mean 'boulware'"), ([], "at least 1"), ("agent", "unknown")]
)
def test_bad_suppliers_are_refused(suppliers, cause):
    with pytest.raises(InputError, match=cause):
        make("Negotiation-v0", suppliers=suppliers)


def test_what_knows_only_the_script_is_not_shown_beside_other_suppliers():
    other = {"env_config.suppliers": "linear"}
    result = baseline("negotiation-single", "accept", episodes=20, overrides=other)
    assert result["optimum"] is None and {*result["baselines"]} == {"random", "plain", "time_based"}
    with pytest.raises(InputError, match="suppliers=script"):
        baseline("negotiation-single", "oracle", episodes=20, overrides=other)


def test_in_a_duel_a_family_answers_in_the_agents_place():
    env = make("NegotiationDuelText-v1", task=FIXED, suppliers="linear")
    env.reset(seed=0)
    seen = env.step({"buyer": {"move_type": "make_offer", "terms": {"price": 12}}})[0]
    assert [*seen] == ["buyer"] and "The supplier offered €14.35" in seen["buyer"]
    seen, rewards, *_ = env.step({"buyer": {"move_type": "make_offer", "terms": {"price": 13.65}}})
    assert "The supplier accepted" in seen["buyer"] and min(rewards.values()) > 0


@pytest.mark.parametrize("task", [PUMPS, FIXED | {"rounds": 2}], ids=["pumps", "two rounds"])
def test_a_person_who_reads_the_playbook_earns_what_it_says(task):
    fitted = playbook.fit(game := game_of("mixture", 60, task))
    openings, steps = fitted.tables("")
    env = make("NegotiationText-v1", task=task, suppliers="mixture")

    def cents(text):
        return round(100 * float(re.findall(r"€([\d.]+)", text)[-1]))

    def follow(table):
        worth, quote, now = 350 * table.slot["total_weight"], table.terms("quote"), table.rounds_played + 1
        *band, anchor, tone, limit = next(
            row for row in openings.rows if row is openings.rows[-1] or worth < cents(row[0])
        )
        package = [part.split()[-1] for part in band[1].split(", ")] if band else []
        is_quoted, price = now > 1 and package == [*map(str, quote.values())][1:], round(100 * quote["price"])
        if now > 1:
            _, tone, fallen, other = next(row for row in steps.rows if now <= int(row[0].split()[-1]))
            fall = 5 * (table.slot["previous_quote"] - table.slot["quote"])
            anchor = fallen if fall >= cents(steps.headings[2]) else other
        is_last = anchor.startswith("accept")
        if price <= (cents(anchor) if is_last else cents(limit) if is_quoted else 0):
            return {"move_type": "accept"}
        offer = cents(anchor) if is_last else min(max((cents(anchor) + price) / 2, 1150), 1420)
        terms = dict(zip(quote, [offer / 100, *package], strict=True))
        return {"move_type": "make_offer" if is_quoted else "bundle", "terms": terms, "tone": tone}

    earned = []
    for seed in range(game.size):
        env.reset(seed=seed)
        while not env.table.done:
            reward = env.step(json.dumps(follow(env.table)))[1]
        earned.append(reward)
    game.seed(0), game.reset()
    assert earned == pytest.approx(fitted.grades(game).tolist())
    assert np.mean(earned) > play_once(game, baselines.plain(game), 0)["grade"].mean()
