"""One turn of the duel, where the supplier is an agent too, and the exact metrics of its outcome."""

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.tasks.negotiation import contracts
from rllib_envs.tasks.negotiation.contracts import ACCEPT, INVALID, REJECT, buyer_utility, margin
from rllib_envs.tasks.negotiation.scenario import TOLERANCE

AGENTS = ("buyer", "supplier")
BUYER, SUPPLIER = range(2)

OUTCOME_FIELDS = [
    *contracts.OUTCOME_FIELDS,
    ("supplier_utility", "f8"),
    ("welfare", "f8"),
    ("nash_product", "f8"),
    ("buyer_share", "f8"),
    ("surplus", "f8"),
    ("buyer_surplus", "f8"),
    ("pareto_optimal", "?"),
]


@compiled
def play_turn(terms: Record, slot: Record, move: int, tone: int, price: int, days: int, hours: int) -> None:
    buying = slot.current_player == BUYER
    if buying:
        slot.error = contracts.buyer_error(terms, slot, move, price)
    else:
        slot.error = supplier_error(terms, slot, move, price, days, hours)

    if slot.error:
        slot.invalid_actions += 1
    elif move == ACCEPT and buying:
        contracts.close(slot, slot.quote, slot.quote_days, slot.quote_hours)
    elif move == ACCEPT:
        contracts.close(slot, slot.offer, slot.offer_days, slot.offer_hours)
    else:
        slot.rapport = contracts.clip_rapport(slot.rapport + contracts.tone_effect(tone))
        if move != REJECT and buying:
            contracts.place_offer(slot, price, days, hours)
        elif move != REJECT:
            contracts.place_quote(slot, price, days, hours)

    if slot.done:
        return
    if slot.turn + 1 == slot.turns:
        contracts.end(slot, contracts.TIMED_OUT)
    else:
        slot.turn += 1
        slot.round, slot.current_player = divmod(slot.turn, 2)


@compiled
def cost_price(terms: Record, slot: Record, days: int, hours: int) -> int:
    return contracts.ticks_up(terms, contracts.cost(slot, days, hours))


@compiled
def supplier_error(terms: Record, slot: Record, move: int, price: int, days: int, hours: int) -> int:
    if move == INVALID:
        return contracts.MALFORMED
    if move == ACCEPT:
        if not slot.offered:
            return contracts.NO_OFFER
        price, days, hours = slot.offer, slot.offer_days, slot.offer_hours
    if move != REJECT and price < cost_price(terms, slot, days, hours):
        return contracts.BELOW_COST
    return contracts.NO_ERROR


@compiled
def best_contracts(terms: Record, slot: Record) -> tuple[float, float, float]:
    """The greatest buyer's utility, surplus and Nash product among contracts that both sides may sign."""
    best_utility = best_surplus = best_product = 0.0
    for days in range(terms.day_options):
        for hours in range(terms.hour_options):
            lowest = cost_price(terms, slot, days, hours)
            if lowest > terms.budget:
                continue
            utility = buyer_utility(terms, slot, lowest, days, hours)
            kept = margin(terms, slot, lowest, days, hours)
            # Price moves surplus one for one, so the product peaks at the tick nearest an even split.
            moved = (
                min(max(round((utility - kept) / (2 * terms.tick)), 0), terms.budget - lowest) * terms.tick
            )
            best_utility = max(best_utility, utility)
            best_surplus = max(best_surplus, utility + kept)
            best_product = max(best_product, (utility - moved) * (kept + moved))
    return best_utility, best_surplus, best_product


@compiled
def _is_pareto_optimal(terms: Record, slot: Record, utility: float, kept: float) -> bool:
    for days in range(terms.day_options):
        for hours in range(terms.hour_options):
            # Of the prices that keep the supplier as well off, the buyer likes the lowest best.
            price = contracts.ticks_up(terms, contracts.cost(slot, days, hours) + kept)
            buyer_gain = buyer_utility(terms, slot, price, days, hours) - utility
            supplier_gain = margin(terms, slot, price, days, hours) - kept
            if (
                price <= terms.budget
                and buyer_gain > -TOLERANCE
                and max(buyer_gain, supplier_gain) > TOLERANCE
            ):
                return False
    return True


@compiled
def write_outcome(terms: Record, slot: Record, outcomes: Array, index: int) -> None:
    best_utility, best_surplus, best_product = best_contracts(terms, slot)
    contracts.write_outcome(
        terms, slot, contracts.unflagged_grade(terms, slot, best_utility, 0), outcomes, index
    )
    outcome = outcomes[index]
    outcome.supplier_utility = outcome.welfare = outcome.nash_product = 0.0
    outcome.surplus = outcome.buyer_surplus = 0.0
    outcome.buyer_share, outcome.pareto_optimal = np.nan, False
    if not outcome.deal:
        return
    utility = max(buyer_utility(terms, slot, slot.deal, slot.deal_days, slot.deal_hours), 0.0)
    kept = max(margin(terms, slot, slot.deal, slot.deal_days, slot.deal_hours), 0.0)
    outcome.supplier_utility = kept * contracts.discount(terms, slot.round)
    outcome.surplus, outcome.buyer_surplus = utility + kept, utility
    outcome.welfare = _fraction(utility + kept, best_surplus)
    outcome.nash_product = _fraction(utility * kept, best_product)
    outcome.buyer_share = _fraction(utility, utility + kept)
    outcome.pareto_optimal = _is_pareto_optimal(terms, slot, utility, kept)


@compiled
def _fraction(part: float, whole: float) -> float:
    return min(part / whole, 1.0) if whole > 0 else 1.0
