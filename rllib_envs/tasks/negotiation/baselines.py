"""The negotiation baselines by name. In the duel, a baseline plays both sides."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Player, random_player
from rllib_envs.tasks.negotiation.bayes import bayes
from rllib_envs.tasks.negotiation.contracts import ACCEPT
from rllib_envs.tasks.negotiation.duel_rules import BUYER, SUPPLIER
from rllib_envs.tasks.negotiation.fixed_package import fixed_package
from rllib_envs.tasks.negotiation.games import Bargaining, Duel, Negotiation
from rllib_envs.tasks.negotiation.oracle import duel_oracle, oracle
from rllib_envs.tasks.negotiation.time_based import fit_buyer, time_based_supplier
from rllib_envs.text.numeric_form import in_words


def accept(game: Bargaining) -> Player:
    action = np.zeros(len(game.choices), np.int64)
    action[0] = ACCEPT
    return lambda played: np.tile(action, (played.size, 1))


def time_based(game: Negotiation) -> Player:
    buyer = fit_buyer(game.scenario)
    return lambda played: buyer.act(played, played.observations, game.scenario.rounds - 1)


def time_based_side(game: Bargaining, agent: int, observations: Array) -> Array:
    if agent == BUYER:
        last_sure_round = (game.scenario.rounds - 1) // 2
        return fit_buyer(game.scenario).act(game, observations, last_sure_round)
    return time_based_supplier(game, observations)


def duel_time_based(game: Duel) -> Player:
    def play(played: Duel) -> Array:
        sides = [time_based_side(played, agent, played.observations) for agent in (BUYER, SUPPLIER)]
        return np.where(played.slots["current_player"][:, None] == BUYER, *sides)

    return play


BASELINES: dict[str, Callable[[Any], Player]] = {
    "random": random_player,
    "accept": accept,
    "time_based": time_based,
    "bayes": bayes,
    "oracle": oracle,
}
DUEL_BASELINES: dict[str, Callable[[Any], Player]] = {
    "random": random_player,
    "accept": accept,
    "time_based": duel_time_based,
    "fixed_package": fixed_package,
    "oracle": duel_oracle,
}


def _supplier(opening_margin: float) -> Callable[[Any], Player]:
    return lambda _: (
        lambda played: time_based_supplier(played, played.observations, opening_margin=opening_margin)
    )


OPPONENTS: dict[str, dict[str, Callable[[Any], Player]]] = {
    "buyer": {"time_based": duel_time_based},
    # Beside `time_based`'s opening margin of 0.4.
    "supplier": {
        "time_based": duel_time_based,
        "time_based_soft": _supplier(0.2),
        "time_based_hard": _supplier(0.6),
    },
}


TEXT_BASELINES, DUEL_TEXT_BASELINES = in_words(BASELINES), in_words(DUEL_BASELINES)
TEXT_OPPONENTS = {role: in_words(baselines) for role, baselines in OPPONENTS.items()}
