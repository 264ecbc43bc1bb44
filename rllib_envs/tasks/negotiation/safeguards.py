"""What advice does with a policy's move, so that following it never throws a deal away."""

from rllib_envs.core.compiled import Record, compiled
from rllib_envs.tasks.negotiation import contracts, rules
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, MAKE_OFFER, NEUTRAL, REJECT, STANDARD, WARM

_Move = tuple[int, int, int, int]  # a kind, a tone, a price and a package


@compiled
def _utility(terms: Record, slot: Record, price: int, package: int) -> float:
    return contracts.utility(terms, price, contracts.extras_worth(terms, slot, package))


@compiled
def _risks_a_walk_out(slot: Record, move: int, tone: int) -> bool:
    return rules.next_rapport(slot.rapport, move, tone, move != REJECT) <= rules.WALK_AWAY_RAPPORT


@compiled
def safe_move(terms: Record, slot: Record, move: int, tone: int, price: int, package: int) -> _Move:
    can_accept, rounds_left = slot.quote <= terms.budget, terms.rounds - 1 - slot.round
    is_offer = move in (MAKE_OFFER, BUNDLE)
    if not is_offer and move != REJECT:
        move, tone = ACCEPT if can_accept else REJECT, WARM
    while tone != WARM and _risks_a_walk_out(slot, move, tone):
        tone -= 1
    is_no_better = is_offer and _utility(terms, slot, price, package) <= _utility(
        terms, slot, slot.quote, slot.quote_package
    )
    if can_accept and (
        move == ACCEPT or not rounds_left or is_no_better or _risks_a_walk_out(slot, move, tone)
    ):
        return ACCEPT, NEUTRAL, 0, STANDARD
    if not rounds_left and not is_offer:  # only an offer can still close
        return MAKE_OFFER, tone, terms.budget, slot.quote_package
    # The answer to this move is the last quote, so it must be one that the budget allows.
    if rounds_left == 1 and can_accept and move == BUNDLE and package != slot.quote_package:
        return MAKE_OFFER, tone, price, package
    if rounds_left == 1 and not can_accept and slot.lowest_quote <= terms.budget:
        return BUNDLE, tone, slot.lowest_quote, slot.lowest_package
    if rounds_left and _risks_a_walk_out(slot, move, tone):
        return REJECT, WARM, 0, STANDARD
    return move, tone, price, package
