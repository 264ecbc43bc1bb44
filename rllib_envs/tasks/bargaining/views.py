"""A session as offers in words, and drawn over its Pareto frontier."""

import copy
import string
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_envs.core.charts import Chart, ChartData, Series
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import GameEpisodes, play_episodes
from rllib_envs.tasks.bargaining import domains, tactics
from rllib_envs.tasks.bargaining.arguments import DuelArguments
from rllib_envs.tasks.bargaining.games import Sessions

_OFFERS_SHOWN, _OUTCOMES_DRAWN = 6, 400


def narrate(env: gym.Env[Array, Array], action: Array) -> tuple[str, str]:
    game: Sessions = env.unwrapped.get_wrapper_attr("game")
    slot, domain = game.slots[0], game.domains[0]
    seat, turn = slot["current_player"], slot["turn"]
    side, reserved = game.sides[0, seat], domain["reserved"][seat]
    sizes, utilities = domain["sizes"][: domain["issues"]], domains.utilities_of(domain)[seat]

    def utility(gain: float) -> str:
        return f"{reserved + gain * (1 - reserved):.2f}"

    situation = f"Round {turn // 2 + 1} of {slot['deadline']}."
    if not side["decided"]:
        situation += (
            f" The issues have {' x '.join(map(str, sizes))} values. No deal is worth {reserved:.2f}."
        )
    if side["heard"]:
        situation += (
            f" Their last offer is worth {utility(side['last'])}, and their best {utility(side['best'])}."
        )
    after = copy.deepcopy(game)
    after.step(np.array([action], np.int64))
    decided, offers = after.sides[0, seat], []
    for at in range(turn, after.slots["turn"][0]):
        outcome, who = after.offers[0, at], "it offers" if (slot["opener"] + at) % 2 == seat else "they offer"
        values = zip(string.ascii_uppercase, np.unravel_index(outcome, sizes), strict=False)
        terms = " ".join(f"{issue}{value + 1}" for issue, value in values)
        offers.append(f"Round {at // 2 + 1}: {who} {terms}, worth {utilities[outcome]:.2f}")
    if len(offers) > _OFFERS_SHOWN:
        offers[2:-2] = [f"({len(offers) - 4} more offers)"]
    if after.slots["agreed"][0]:
        offers.append(
            "It accepts." if (slot["opener"] + after.slots["turn"][0]) % 2 == seat else "They accept."
        )
    decision = f"Ask for {utility(decided['target'])} or more. Offers: {tactics.STYLES[decided['style']]}."
    return situation, "\n".join([decision, *offers])


def ending(arguments: DuelArguments, transcript: Mapping[str, Any]) -> str:
    outcome = transcript["outcome"]
    result = f"They agreed in round {outcome['rounds']:.0f}" if outcome["agreement"] else "There was no deal"
    return f"{result}, for a utility of {outcome['utility']:.2f} against {outcome['opponent_utility']:.2f}."


def charts(data: ChartData) -> list[Chart]:
    drawn = []
    if isinstance(data.game, Sessions) and data.policy and data.states is not None:
        order = np.argsort(
            data.outcomes["welfare" if len(data.game.agents) > 1 else "utility"], kind="stable"
        )
        for rank, place in {"best": -1, "median": len(order) // 2, "worst": 0}.items():
            game = type(data.game)(data.game.arguments, 1)
            game.slots["stream"] = data.states["origin"][0, order[place]]
            play_episodes(GameEpisodes(game, None), data.policy)
            slot, domain = game.slots[0], game.domains[0]
            utilities = domains.utilities_of(domain)
            offers = utilities[:, game.offers[0, : slot["turn"]]]
            title = f"The {rank} episode, over its frontier"
            drawn.append(
                over_frontier(title, utilities, domain["reserved"], offers, slot["opener"], slot["agreed"])
            )
    return [*drawn, *data.bars("Agreements", {"agreement_rate": "agreement"}, "share of sessions")]


def over_frontier(
    title: str, utilities: Array, reserved: Array, offers: Array, opener: int, agreed: bool
) -> Chart:
    """`utilities` has both seats' of every outcome, and `offers` of each offer in turn."""
    frontier = domains.frontier_of(utilities, reserved)
    nash = domains.nash_point(frontier, reserved)
    some = np.random.default_rng(0).permutation(utilities.shape[1])[:_OUTCOMES_DRAWN]
    result = offers[:, -1:] if agreed else reserved[:, None]
    series = [
        Series("outcomes", utilities[0, some].round(3), utilities[1, some].round(3), "points"),
        Series("Pareto frontier", frontier[:, 0], frontier[:, 1], "reference"),
        Series("its offers", *offers[:, opener::2].round(3)),
        Series("their offers", *offers[:, 1 - opener :: 2].round(3)),
        Series("Nash point", [nash[0]], [nash[1]], "points"),
        Series("agreement" if agreed else "no deal", result[0], result[1], "points"),
    ]
    return Chart(title, series, "utility", "the opponent's utility")
