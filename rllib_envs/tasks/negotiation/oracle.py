"""Players that read every secret, and act through the same numeric actions as a learner."""

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.core.game import Player
from rllib_envs.tasks.negotiation import (
    bound,
    contracts,
    duel_rules,
    encoding,
    families,
    packages,
    supplier,
)
from rllib_envs.tasks.negotiation.contracts import ACCEPT, MAKE_OFFER, NEUTRAL, REJECT, STANDARD
from rllib_envs.tasks.negotiation.games import Duel, Negotiation
from rllib_envs.tasks.negotiation.packages import COST, PACKAGE, WORTH

_Close = tuple[int, int, int]  # a round, an action's price and a package


def oracle(game: Negotiation) -> Player:
    """Follows the bound's plan. It falls short only where no action expresses the closing offer."""
    families.require_script("oracle", game.suppliers)
    rounds = game.scenario.rounds
    plans = np.zeros((2, rounds, rounds, 2), np.int64)
    for firm in range(2):
        for closing_round, (_, plan) in enumerate(bound.best_plans(game.terms[0], firm)):
            plans[firm, closing_round, : closing_round + 1] = plan
    closes: dict[int, Array] = {}  # by the size of the batch: each slot's episode, and its best close

    def play(played: Negotiation) -> Array:
        known = closes.setdefault(played.size, np.zeros((played.size, 4), np.int64))
        return _follow_plans(played.terms, played.slots, plans, known, played.room(), len(played.choices))

    return play


def duel_oracle(game: Duel) -> Player:
    """The buyer offers the package with the most surplus, split evenly, and the supplier accepts."""
    return lambda played: _split_surplus(played.terms, played.slots, played.room(), len(played.choices))


@compiled
def _best_close(terms: Record, slot: Record, room: Array) -> _Close:
    which, count, _ = packages.efficient(terms, slot, room, bound.bearable_loss(terms, slot))
    best, close = -1.0, (0, terms.budget, STANDARD)
    for row in range(count):
        worth, package = room[which, row, WORTH], int(room[which, row, PACKAGE])
        bonus = min(encoding.price_bonus(terms, worth), terms.budget)
        for round_index in range(terms.rounds):
            asked = supplier.asking_price(
                terms, slot, terms.reach[slot.firm, round_index], room[which, row, COST]
            )
            utility = contracts.utility(terms, max(asked, bonus), worth)
            grade = contracts.unflagged_grade(terms, slot, utility, round_index)
            if asked <= terms.budget and grade > best:
                best, close = grade, (round_index, asked - bonus, package)
    return close


@compiled
def _follow_plans(
    all_terms: Array, slots: Array, plans: Array, closes: Array, room: Array, parts: int
) -> Array:
    terms = all_terms[0]
    actions = np.zeros((len(slots), parts), np.int64)
    for index in range(len(slots)):
        slot, episode = slots[index], np.int64(slots[index].stream)
        if closes[index, 0] != episode:
            closes[index, 0] = episode
            closes[index, 1], closes[index, 2], closes[index, 3] = _best_close(terms, slot, room)
        closing_round = closes[index, 1]
        move, tone = plans[slot.firm, closing_round, min(slot.round, closing_round)]
        # The same offer throughout never insults, and is never a raise.
        encoding.write_action(terms, move, tone, closes[index, 2], closes[index, 3], actions[index])
    return actions


@compiled
def _split_surplus(all_terms: Array, slots: Array, room: Array, parts: int) -> Array:
    terms = all_terms[0]
    actions = np.zeros((len(slots), parts), np.int64)
    for index in range(len(slots)):
        slot, best = slots[index], -1.0
        actions[index, 0] = ACCEPT if slot.offered and slot.current_player == duel_rules.SUPPLIER else REJECT
        if slot.current_player == duel_rules.SUPPLIER or slot.done:
            continue
        which, count, _ = packages.efficient(terms, slot, room, np.inf)
        for row in range(count):
            cost = room[which, row, COST]
            worth = room[which, row, WORTH]
            package = int(room[which, row, PACKAGE])
            surplus, at_cost = contracts.utility(terms, 0, worth) - cost, contracts.ticks_up(terms, cost)
            if at_cost <= terms.budget and surplus > best:
                best = surplus
                price = min(max(round((cost + surplus / 2) / terms.tick), at_cost), terms.budget)
                base = price - encoding.price_bonus(terms, worth)
                encoding.write_action(terms, MAKE_OFFER, NEUTRAL, base, package, actions[index])
    return actions
