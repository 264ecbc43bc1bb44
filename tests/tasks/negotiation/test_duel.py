import itertools

import numpy as np
import pytest

import rllib_envs
from rllib_envs.core.episodes import play_once
from rllib_envs.core.game import random_player
from rllib_envs.registry import spec_of
from rllib_envs.tasks.negotiation.baselines import DUEL_BASELINES
from rllib_envs.tasks.negotiation.scenario import TASKS

OFFER, ACCEPT, REJECT = range(3)


def game_of(task, size):
    return spec_of("NegotiationDuel-v0").make_game({"task": task}, size)


def finish(env, script, seed=0):
    """Plays the script, then passes until the deadline."""
    seen, _ = env.reset(seed=seed)
    for turn in itertools.count():
        (current_player,) = seen
        assert current_player == ("buyer", "supplier")[turn % 2]
        seen, rewards, ended, _, infos = env.step(
            {current_player: script[turn] if turn < len(script) else [REJECT, 1, 0]}
        )
        if ended["__all__"]:
            assert seen.keys() == rewards.keys() == infos.keys() == {"buyer", "supplier"}
            return turn + 1, rewards, infos["supplier"]["outcome"]


@pytest.mark.parametrize("task", TASKS)
def test_metrics_equal_an_enumeration_of_every_contract(task):
    game = game_of(task, 200)
    game.seed(0)
    game.reset()
    player, scenario, pareto = random_player(game), game.scenario, []
    price, d, s = np.meshgrid(
        np.arange(game.choices[2]),
        np.arange(7 if scenario.days else 1),
        np.arange(8 if scenario.hours else 1),
        indexing="ij",
    )
    for _ in range(12):
        game.step(player(game))
        deals = game.slots["done"] & game.outcomes["deal"]
        for slot, outcome in zip(game.slots[deals], game.outcomes[deals], strict=True):
            p = price * scenario.tick / (scenario.worst - scenario.target)
            buyer = 1 - p + slot["weight"][0] * d / 6 + slot["weight"][1] * s / 7
            margin = p - slot["floor"] - slot["cost"][0] * (d / 6) ** 2 - slot["cost"][1] * (s / 7) ** 2
            signed, fair = (slot["deal"], slot["deal_package"] % 32, slot["deal_package"] // 32), margin >= 0
            u, m = buyer[signed], margin[signed]
            assert outcome["welfare"] == pytest.approx((u + m) / (buyer + margin)[fair].max())
            assert outcome["nash_product"] == pytest.approx(u * m / (buyer * margin)[fair].max())
            assert outcome["buyer_share"] == pytest.approx(u / (u + m))
            assert outcome["supplier_utility"] == pytest.approx(
                m * (1 - 0.25 * slot["round"] / (scenario.rounds - 1))
            )
            assert (
                outcome["pareto_optimal"]
                != ((buyer >= u) & (margin >= m) & (buyer + margin > u + m + 1e-9)).any()
            )
            assert outcome["regret"] >= 0
            pareto.append(outcome["pareto_optimal"])
    assert len(pareto) > 100
    assert all(pareto) == (task == "single_issue")


def test_the_deadline_is_hidden_and_gives_each_side_the_last_word():
    env = rllib_envs.make("NegotiationDuel-v0")
    assert {finish(env, [], seed)[0] for seed in range(100)} == set(range(7, 13))


def test_both_agents_are_paid_when_the_first_move_closes():
    turns, rewards, outcome = finish(rllib_envs.make("NegotiationDuel-v0"), [[ACCEPT, 1, 0]], seed=1)
    assert turns == 1
    assert rewards == {"buyer": outcome["grade"], "supplier": outcome["supplier_utility"]}
    assert min(rewards.values()) > 0


@pytest.mark.parametrize(
    "script",
    [
        [[REJECT, 1, 0], [ACCEPT, 1, 0]],
        [[OFFER, 1, 0], [ACCEPT, 1, 0]],
        [[REJECT, 1, 0], [OFFER, 1, 34], [ACCEPT, 1, 0]],
        [[REJECT, 1, 0], None],
    ],
    ids=["no offer", "below cost", "above budget", "malformed"],
)
def test_invalid_moves_use_the_turn(script):
    _, _, outcome = finish(rllib_envs.make("NegotiationDuel-v0"), script)
    assert (outcome["deal"], outcome["invalid_actions"], outcome["welfare"]) == (False, 1, 0)


def test_neither_side_sees_the_others_secrets():
    game = game_of("adversarial", 5)
    game.reset()
    for agent, secrets in enumerate([("floor", "cost", "turns"), ("weight",)]):
        before = game.view_of(agent), game.view_of(1 - agent)
        for name in secrets:
            game.slots[name] += 1
        np.testing.assert_array_equal(game.view_of(agent), before[0])
        assert (game.view_of(1 - agent) != before[1]).any()


def test_the_buyer_keeps_its_spaces():
    alone, duel = (
        rllib_envs.make(env_id, task="adversarial") for env_id in ("Negotiation-v0", "NegotiationDuel-v0")
    )
    assert alone.action_space == duel.action_spaces["buyer"]
    np.testing.assert_array_equal(alone.reset(seed=3)[0], duel.reset(seed=3)[0]["buyer"])


def test_the_oracle_reaches_full_welfare():
    game = game_of("adversarial", 2000)
    outcomes = play_once(game, DUEL_BASELINES["oracle"](game), 0)
    assert outcomes["welfare"].min() == pytest.approx(1)
    assert outcomes["pareto_optimal"].all()


@pytest.mark.parametrize(("task", "welfare"), [("multi_issue", 0.946), ("adversarial", 0.907)])
def test_a_fixed_package_always_signs_and_has_the_welfare_of_a_separate_prototype(task, welfare):
    game = game_of(task, 20_000)
    outcomes = play_once(game, DUEL_BASELINES["fixed_package"](game), 0)
    assert outcomes["deal"].all() and not outcomes["invalid_actions"].any()
    assert outcomes["welfare"].mean() == pytest.approx(welfare, abs=0.002)
    assert task != "multi_issue" or set(outcomes["payment_days"]) == {45}
