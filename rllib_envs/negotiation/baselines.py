"""The negotiation baselines by name. In the duel, a baseline plays both sides."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rllib_envs.compiled import Array
from rllib_envs.game import Player, random_player
from rllib_envs.negotiation.contracts import ACCEPT
from rllib_envs.negotiation.duel_rules import BUYER
from rllib_envs.negotiation.games import Bargaining, Duel, Negotiation
from rllib_envs.negotiation.oracle import duel_oracle, oracle
from rllib_envs.negotiation.time_based import fit_buyer, time_based_supplier


def accept(game: Bargaining) -> Player:
    action = np.zeros(len(game.choices), np.int64)
    action[0] = ACCEPT
    return lambda played: np.tile(action, (played.size, 1))


def time_based(game: Negotiation) -> Player:
    buyer = fit_buyer(game.scenario)
    return lambda played: buyer.act(played, played.observations, game.scenario.rounds - 1)


def duel_time_based(game: Duel) -> Player:
    buyer = fit_buyer(game.scenario)
    last_sure_round = (game.scenario.rounds - 1) // 2

    def play(played: Duel) -> Array:
        buying = played.slots["mover"][:, None] == BUYER
        offers = buyer.act(played, played.observations, last_sure_round)
        return np.where(buying, offers, time_based_supplier(played, played.observations))

    return play


BASELINES: dict[str, Callable[[Any], Player]] = {
    "random": random_player,
    "accept": accept,
    "time_based": time_based,
    "oracle": oracle,
}
DUEL_BASELINES = BASELINES | {"time_based": duel_time_based, "oracle": duel_oracle}
