"""The sourcing baselines by name. In the market, a baseline plays every seat."""

from collections.abc import Callable

import numpy as np

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.core.game import Player, random_player
from rllib_envs.tasks.sourcing import rules, theory
from rllib_envs.tasks.sourcing.games import Auction
from rllib_envs.tasks.sourcing.rules import BUYER, TICKS
from rllib_envs.text.numeric_form import in_words

_EQUILIBRIUM, _RESERVE = -1, -2  # in place of a markup


def _script(game: Auction, markup: int) -> Player:
    curves, _, purchases, _ = theory.theory_of(game.arguments)
    return lambda played: _moves(played.terms, played.slots, markup, curves, purchases)[
        :, : len(played.choices)
    ]


@compiled
def _moves(all_terms: Array, slots: Array, markup: int, curves: Array, purchases: Array) -> Array:
    """Each reads only its own seat's secrets. As buyer, all but `equilibrium` leave the reserve open."""
    terms, actions = all_terms[0], np.zeros((len(slots), 2), np.int64)
    for index in range(len(slots)):
        slot = slots[index]
        if markup == _EQUILIBRIUM:
            actions[index, 0], actions[index, 1] = theory.equilibrium_move(terms, slot, curves, purchases)
        elif slot.seat == BUYER:
            actions[index, 0] = TICKS
        else:
            days, amount = rules.best_days(terms, slot.day_cost[slot.seat]), markup
            if markup == _RESERVE:
                while slot.reserve - rules.ticks_up(rules.supplier_cost(slot, slot.seat, days)) > TICKS:
                    days -= 1  # no markup reaches the reserve from so low a net cost
                amount = max(slot.reserve - rules.ticks_up(rules.supplier_cost(slot, slot.seat, days)), 0)
            actions[index, 0], actions[index, 1] = amount, days
    return actions


BASELINES: dict[str, Callable[[Auction], Player]] = {
    "random": random_player,
    "at_cost": lambda game: _script(game, 0),
    "cost_plus": lambda game: _script(game, theory.theory_of(game.arguments).cost_plus),
    "equilibrium": lambda game: _script(game, _EQUILIBRIUM),
    "cartel": lambda game: _script(game, _RESERVE),
}
TEXT_BASELINES = in_words(BASELINES)
OPPONENTS = {
    "bidder": {name: BASELINES[name] for name in ("equilibrium", "cost_plus", "cartel")},
    "buyer": {"equilibrium": BASELINES["equilibrium"]},
}
TEXT_OPPONENTS = {role: in_words(baselines) for role, baselines in OPPONENTS.items()}
