"""A pair for the duel that always signs for one package, chosen before any secret is drawn."""

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.core.game import Player
from rllib_envs.tasks.negotiation import contracts, duel_rules, encoding
from rllib_envs.tasks.negotiation.contracts import ACCEPT, MAKE_OFFER, NEUTRAL, STANDARD
from rllib_envs.tasks.negotiation.games import Duel


def fixed_package(game: Duel) -> Player:
    """The buyer offers it at the price that splits the mean surplus evenly. Below cost, the supplier quotes its cost."""
    package, price = _best_on_average(game.terms[0])
    return lambda played: _sign(played.terms, played.slots, package, price, len(played.choices))


def _best_on_average(terms: Record) -> tuple[int, int]:
    count = terms["issues"]
    weights, (low, high) = terms["weight"][:count].mean(axis=1), np.maximum(terms["cost"][:count], 1e-12).T
    costs = np.array(
        [
            least if least == most else (most - least) / np.log(most / least)
            for least, most in zip(low, high, strict=True)
        ]
    )
    steps, lasts = terms["step"][:count], terms["options"][:count] - 1
    floor, budget = terms["floor"].mean(), terms["budget"] * terms["tick"]
    for dearness in 1.05 ** np.arange(200):  # the first at which the budget covers the package's mean cost
        positions = np.minimum(np.rint(weights / (2 * dearness * costs) * lasts), lasts).astype(int)
        worth, cost = weights @ (positions * steps), floor + costs @ (positions * steps) ** 2
        if cost <= budget:
            break
    price = min(round((cost + 1 + worth) / 2 / terms["tick"]), terms["budget"])
    return contracts.package_of(enumerate(positions)), int(price)


@compiled
def _sign(all_terms: Array, slots: Array, package: int, price: int, parts: int) -> Array:
    """Neither side reads the other's secrets. If the package costs more than the budget, they sign without it."""
    terms = all_terms[0]
    actions = np.zeros((len(slots), parts), np.int64)
    for index in range(len(slots)):
        slot = slots[index]
        if slot.current_player == duel_rules.BUYER:
            agrees, proposed = slot.offered and slot.quote <= terms.budget, package
            base = price - encoding.price_bonus(terms, contracts.extras_worth(terms, slot, package))
        else:
            at_cost, base = duel_rules.cost_price(terms, slot, package), 0
            agrees = slot.offered and slot.offer_package == package and slot.offer >= at_cost
            proposed = package if at_cost <= terms.budget else STANDARD
        encoding.write_action(
            terms, ACCEPT if agrees else MAKE_OFFER, NEUTRAL, base, proposed, actions[index]
        )
    return actions
