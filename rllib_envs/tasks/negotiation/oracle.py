"""Players that read every secret, and act through the same numeric actions as a learner."""

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.core.game import Player
from rllib_envs.tasks.negotiation import bound, contracts, duel_rules, encoding, rules
from rllib_envs.tasks.negotiation.contracts import ACCEPT, MAKE_OFFER, NEUTRAL, REJECT
from rllib_envs.tasks.negotiation.games import Duel, Negotiation


def oracle(game: Negotiation) -> Player:
    """Follows the bound's plan. It falls short only where no action expresses the closing offer."""
    rounds = game.scenario.rounds
    plans = np.zeros((2, rounds, rounds, 2), np.int64)
    for firm in range(2):
        for closing_round, (_, plan) in enumerate(bound.best_plans(game.terms[0], firm)):
            plans[firm, closing_round, : closing_round + 1] = plan
    return lambda played: _follow_plans(played.terms, played.slots, plans)[:, played.parts]


def duel_oracle(game: Duel) -> Player:
    """The buyer offers the package with the most surplus, split evenly, and the supplier accepts."""
    return lambda played: _split_surplus(played.terms, played.slots)[:, played.parts]


@compiled
def _lowest_expressible(terms: Record, slot: Record, days: int, hours: int) -> int:
    return int(min(encoding.price_bonus(terms, contracts.extras_worth(slot, days, hours)), terms.budget))


@compiled
def _best_close(terms: Record, slot: Record) -> tuple[int, int, int, int]:
    """The round, base price, days and hours of the best offer that the supplier will take."""
    best, close = -1.0, (0, terms.budget, 0, 0)
    for round_index in range(terms.rounds):
        for days in range(terms.day_options):
            for hours in range(terms.hour_options):
                lowest = _lowest_expressible(terms, slot, days, hours)
                asked = rules.asking_price(terms, slot, terms.reach[slot.firm, round_index], days, hours)
                utility = contracts.buyer_utility(terms, slot, max(asked, lowest), days, hours)
                grade = contracts.unflagged_grade(terms, slot, utility, round_index)
                if asked <= terms.budget and grade > best:
                    best, close = grade, (round_index, max(asked - lowest, 0), days, hours)
    return close


@compiled
def _follow_plans(all_terms: Array, slots: Array, plans: Array) -> Array:
    terms = all_terms[0]
    actions = np.zeros((len(slots), 5), np.int64)
    for index in range(len(slots)):
        slot = slots[index]
        closing_round, base, days, hours = _best_close(terms, slot)
        if slot.round < closing_round:
            # Wait at the floor: too low to be taken, and with fine ticks too high to insult.
            base, days, hours = int(slot.floor / terms.tick), 0, 0
            base += rules.insults(terms, slot, base, 0, 0)
        move, tone = plans[slot.firm, closing_round, min(slot.round, closing_round)]
        actions[index] = (move, tone, min(base, terms.budget), days, hours)
    return actions


@compiled
def _split_surplus(all_terms: Array, slots: Array) -> Array:
    terms = all_terms[0]
    actions = np.zeros((len(slots), 5), np.int64)
    for index in range(len(slots)):
        slot, best = slots[index], -1.0
        actions[index, 0] = ACCEPT if slot.offered and slot.current_player == duel_rules.SUPPLIER else REJECT
        if slot.current_player == duel_rules.SUPPLIER:
            continue
        for days in range(terms.day_options):
            for hours in range(terms.hour_options):
                cost = contracts.cost(slot, days, hours)
                surplus = contracts.buyer_utility(terms, slot, 0, days, hours) - cost
                at_cost = duel_rules.cost_price(terms, slot, days, hours)
                if at_cost <= terms.budget and surplus > best:
                    best = surplus
                    price = min(max(round((cost + surplus / 2) / terms.tick), at_cost), terms.budget)
                    base = max(price - _lowest_expressible(terms, slot, days, hours), 0)
                    actions[index] = (MAKE_OFFER, NEUTRAL, base, days, hours)
    return actions
