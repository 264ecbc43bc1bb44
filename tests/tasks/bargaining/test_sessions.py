"""The rules of the bargaining envs."""

import itertools

import numpy as np
import pytest

import rllib_envs
from rllib_envs.core.charts import ChartData
from rllib_envs.core.episodes import GameEpisodes, play_episodes, play_once
from rllib_envs.core.game import random_player
from rllib_envs.core.policy import GameScript
from rllib_envs.registry import spec_of
from rllib_envs.tasks.bargaining import domains, views
from rllib_envs.tasks.bargaining.baselines import BASELINES


def game_of(size, env="Bargaining-v0", **arguments):
    return spec_of(env).make_game(arguments, size)


def sessions(count, player=random_player, **arguments):
    """Each finished session: its game, both seats' utility of every outcome, and who offered what."""
    for seed in range(count):
        game = game_of(1, **arguments)
        play_once(game, player(game), seed)
        slot, domain = game.slots[0], game.domains[0]
        outcomes = itertools.product(*map(range, domain["sizes"][: domain["issues"]]))
        utilities = np.array([domain["worth"][:, range(len(each)), each].sum(axis=1) for each in outcomes])
        yield (
            game,
            utilities,
            [((slot["opener"] + turn) % 2, game.offers[0, turn]) for turn in range(slot["turn"])],
        )


def always(level, style=0):
    return lambda _: lambda game: np.tile([level, style], (game.size, 1))


def test_generated_domains_fit_their_tables_and_vary():
    game = game_of(2000, rounds=2)
    game.seed(0)
    game.reset()
    drawn = game.domains
    assert set(drawn["issues"]) == set(range(1, 8))
    assert drawn["outcomes"].min() < 20 and 1500 < drawn["outcomes"].max() <= domains.MOST_OUTCOMES
    np.testing.assert_allclose([domains.utilities_of(each).max(axis=1) for each in drawn], 1)


@pytest.mark.parametrize("env", ["Bargaining-v0", "BargainingDuel-v0"])
def test_outcomes_equal_a_search_of_the_whole_domain(env):
    agreements = 0
    for game, utilities, offers in sessions(25, env=env, rounds=6):
        outcome, reserved = game.outcomes[0], game.domains[0]["reserved"]
        result = utilities[offers[-1][1]] if outcome["agreement"] else reserved
        rational = np.vstack([utilities[(utilities >= reserved).all(axis=1)], reserved])
        frontier = np.array(
            [each for each in rational if not ((rational >= each).all(1) & (rational > each).any(1)).any()]
        )
        nash = frontier[(frontier - reserved).prod(axis=1).argmax()]
        distances = np.linalg.norm(frontier - result, axis=1).min(), np.linalg.norm(nash - result)
        assert [outcome[name] for name in domains.MEASURES] == pytest.approx(
            [*result, result.sum(), *distances]
        )
        assert game.rewards[0] == pytest.approx(result[: len(game.agents)])
        assert (result >= reserved - 1e-8).all() and (outcome["agreement"] or len(offers) == 11)
        agreements += outcome["agreement"]
    assert agreements > 10


def test_a_session_has_few_decisions_at_any_deadline():
    for rounds, most in ((2, 2), (40, 12), (2000, 13)):
        env, counts = rllib_envs.make("Bargaining-v0", rounds=rounds, opponents="hardliner"), []
        for seed in range(6):
            env.reset(seed=seed)
            counts.append(next(count for count in itertools.count(1) if env.step([20, 0])[2]))
        assert max(counts) == most


def test_with_the_last_word_it_takes_what_beats_no_deal():
    met = 0
    for game, utilities, offers in sessions(30, always(20), rounds=5, opponents="hardliner"):
        if len(offers) == 9 and offers[-1][0] == 1:
            met += 1
            assert game.outcomes[0]["agreement"] == (
                utilities[offers[-1][1], 0] > game.domains[0]["reserved"][0]
            )
    assert met > 5


def test_a_minimal_opponent_gives_one_outcome_for_each_new_one():
    for _, utilities, offers in sessions(15, rounds=20, opponents="minimal"):
        ours, theirs = ({outcome for seat, outcome in offers if seat == each} for each in (0, 1))
        assert len(theirs) <= len(ours) + 1 and theirs == set(np.argsort(-utilities[:, 1])[: len(theirs)])


def test_an_invalid_action_is_counted_and_concedes_nothing():
    for game, utilities, offers in sessions(5, always(99), rounds=4):
        assert game.outcomes[0]["invalid_actions"] > 0 and "no such level" in game.refusal(0)
        assert {outcome for seat, outcome in offers if seat == 0} <= {utilities[:, 0].argmax()}


def test_patience_pays_against_the_mixture():
    game = game_of(2000)
    means = [
        play_once(game, BASELINES[name](game), 0)["utility"].mean()
        for name in ("conceder", "linear", "schedule")
    ]
    assert means == sorted(set(means))


def test_narration_tells_each_offer_and_leaves_the_session_alone():
    env = rllib_envs.make("Bargaining-v0", rounds=3, opponents="hardliner")
    env.reset(seed=3)
    game, before = env.game, env.game.slots.copy()
    situation, move = views.narrate(env, np.array([20, 0]))
    assert situation.startswith("Round 1 of 3.") and game.slots == before
    assert move.startswith("Ask for 1.00 or more") and "worth 1.00" in move and "they offer A" in move


def test_the_charts_replay_the_episodes_that_the_report_tells():
    player = GameScript(BASELINES["linear"](None))
    episodes = GameEpisodes(game_of(9), 0, keep_states=True)
    outcomes = play_episodes(episodes, player).columns
    drawn = views.charts(ChartData(outcomes, {}, episodes.game, np.stack(episodes.states), player))
    assert [chart.series[-1].x[0] for chart in drawn] == pytest.approx(
        np.sort(outcomes["utility"])[[8, 4, 0]]
    )


def test_bad_arguments_are_refused_by_name():
    with pytest.raises(rllib_envs.InputError, match="did you mean 'hardliner'"):
        game_of(1, opponents="Hardline")
    with pytest.raises(rllib_envs.InputError, match="unknown key 'opponents'"):
        game_of(1, "BargainingDuel-v0", opponents="minimal")
