"""The negotiation baselines by name. In the duel, a baseline plays both sides."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Player, random_player
from rllib_envs.tasks.negotiation.contracts import ACCEPT
from rllib_envs.tasks.negotiation.duel_rules import BUYER, SUPPLIER
from rllib_envs.tasks.negotiation.games import Bargaining, Duel, Negotiation
from rllib_envs.tasks.negotiation.oracle import duel_oracle, oracle
from rllib_envs.tasks.negotiation.time_based import fit_buyer, time_based_supplier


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
    "oracle": oracle,
}
DUEL_BASELINES = BASELINES | {"time_based": duel_time_based, "oracle": duel_oracle}


def _in_words(make_player: Callable[[Any], Player]) -> Callable[[Any], Callable[[Any], str]]:
    def make(env: Any) -> Callable[[Any], str]:
        player = make_player(env.table.game)
        return lambda played: json.dumps(played.table.in_words(player(played.table.game)[0]))

    return make


TEXT_BASELINES = {name: _in_words(make) for name, make in BASELINES.items()}
DUEL_TEXT_BASELINES = {name: _in_words(make) for name, make in DUEL_BASELINES.items()}
