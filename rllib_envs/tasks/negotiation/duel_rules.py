"""One turn of the duel, where the supplier is an agent too, and the exact metrics of its outcome."""

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.tasks.negotiation import contracts, packages, supplier
from rllib_envs.tasks.negotiation.contracts import ACCEPT, INVALID, MAKE_OFFER, NEUTRAL, REJECT
from rllib_envs.tasks.negotiation.packages import COST, WORTH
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


def last_sure_round(rounds: int) -> int:
    """The last in which the buyer is sure of a turn, counting from 0."""
    return rounds // 2


@compiled
def play_turn(terms: Record, slot: Record, move: int, tone: int, price: int, package: int) -> None:
    """A simulated supplier answers at once, so the agent `supplier` has no turn in its episodes."""
    _take_turn(terms, slot, move, tone, price, package)
    if slot.done or slot.family == terms.agent_family:
        return
    error = slot.error
    if error:
        _take_turn(terms, slot, REJECT, NEUTRAL, 0, 0)
    else:
        supplier.concede(terms, slot, move, tone)
        answer = ACCEPT if supplier.takes(terms, slot, move) else MAKE_OFFER
        _take_turn(terms, slot, answer, NEUTRAL, *supplier.next_quote(terms, slot, move))
    slot.move, slot.tone, slot.error = move, tone, error


@compiled
def _take_turn(terms: Record, slot: Record, move: int, tone: int, price: int, package: int) -> None:
    slot.move, slot.tone = move, tone
    buying = slot.current_player == BUYER
    if buying:
        slot.error = contracts.buyer_error(terms, slot, move, price)
    else:
        slot.error = supplier_error(terms, slot, move, price, package)

    if slot.error:
        slot.invalid_actions += 1
    elif move == ACCEPT and buying:
        contracts.close(slot, slot.quote, slot.quote_package)
    elif move == ACCEPT:
        contracts.close(slot, slot.offer, slot.offer_package)
    else:
        slot.rapport = contracts.clip_rapport(slot.rapport + contracts.tone_effect(tone))
        if move != REJECT and buying:
            contracts.place_offer(slot, price, package)
        elif move != REJECT:
            contracts.place_quote(slot, price, package)

    if slot.done:
        return
    if slot.turn + 1 == slot.turns:
        contracts.end(slot, contracts.TIMED_OUT)
    else:
        slot.turn += 1
        slot.round, slot.current_player = divmod(slot.turn, 2)


@compiled
def cost_price(terms: Record, slot: Record, package: int) -> int:
    return contracts.ticks_up(terms, contracts.cost(terms, slot, package))


@compiled
def supplier_error(terms: Record, slot: Record, move: int, price: int, package: int) -> int:
    if move == INVALID:
        return contracts.MALFORMED
    if move == ACCEPT:
        if not slot.offered:
            return contracts.NO_OFFER
        price, package = slot.offer, slot.offer_package
    if move != REJECT and price < cost_price(terms, slot, package):
        return contracts.BELOW_COST
    return contracts.NO_ERROR


@borrowing
def best_contracts(terms: Record, efficient: Array) -> tuple[float, float, float]:
    """The greatest buyer's utility, surplus and Nash product among contracts that both sides may sign."""
    best_utility = best_surplus = best_product = 0.0
    for row in range(len(efficient)):
        lowest = contracts.ticks_up(terms, efficient[row, COST])
        if lowest > terms.budget:
            continue
        utility = contracts.utility(terms, lowest, efficient[row, WORTH])
        kept = lowest * terms.tick - efficient[row, COST]
        # Price moves surplus one for one, so the product peaks at the tick nearest an even split.
        moved = min(max(round((utility - kept) / (2 * terms.tick)), 0), terms.budget - lowest) * terms.tick
        best_utility = max(best_utility, utility)
        best_surplus = max(best_surplus, utility + kept)
        best_product = max(best_product, (utility - moved) * (kept + moved))
    return best_utility, best_surplus, best_product


@borrowing
def _is_pareto_optimal(terms: Record, efficient: Array, utility: float, kept: float) -> bool:
    for row in range(len(efficient)):
        # Of the prices that keep the supplier as well off, the buyer likes the lowest best.
        price = contracts.ticks_up(terms, efficient[row, COST] + kept)
        buyer_gain = contracts.utility(terms, price, efficient[row, WORTH]) - utility
        supplier_gain = price * terms.tick - efficient[row, COST] - kept
        if price <= terms.budget and buyer_gain > -TOLERANCE and max(buyer_gain, supplier_gain) > TOLERANCE:
            return False
    return True


@borrowing
def write_outcome(terms: Record, slot: Record, room: Array, outcomes: Array, index: int) -> None:
    which, count, missed = packages.efficient(terms, slot, room, np.inf)
    efficient = room[which, :count]
    best_utility, best_surplus, best_product = best_contracts(terms, efficient)
    bound = contracts.unflagged_grade(terms, slot, best_utility + missed, 0)
    contracts.write_outcome(terms, slot, bound, outcomes, index)
    outcome = outcomes[index]
    outcome.supplier_utility = outcome.welfare = outcome.nash_product = 0.0
    outcome.surplus = outcome.buyer_surplus = 0.0
    outcome.buyer_share, outcome.pareto_optimal = np.nan, False
    if not outcome.deal:
        return
    utility = max(
        contracts.utility(terms, slot.deal, contracts.extras_worth(terms, slot, slot.deal_package)), 0.0
    )
    kept = max(contracts.margin(terms, slot, slot.deal, slot.deal_package), 0.0)
    outcome.supplier_utility = kept * contracts.discount(terms, slot.round)
    outcome.surplus, outcome.buyer_surplus = utility + kept, utility
    outcome.welfare = _fraction(utility + kept, best_surplus)
    outcome.nash_product = _fraction(utility * kept, best_product)
    outcome.buyer_share = _fraction(utility, utility + kept)
    outcome.pareto_optimal = _is_pareto_optimal(terms, efficient, utility, kept)


@compiled
def _fraction(part: float, whole: float) -> float:
    return min(part / whole, 1.0) if whole > 0 else 1.0
