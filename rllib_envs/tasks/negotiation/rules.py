"""One round between a buyer and the scripted supplier."""

from rllib_envs.core.compiled import Record, compiled
from rllib_envs.tasks.negotiation import contracts
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, FIRM, MAKE_OFFER, REJECT, WARM
from rllib_envs.tasks.negotiation.scenario import TOLERANCE

INSULTING_MARGIN = -0.05
WALK_AWAY_RAPPORT = 4
MAX_CONCESSION = 0.95


@compiled
def next_rapport(rapport: int, move: int, tone: int, insulted: bool) -> int:
    change = contracts.tone_effect(tone) - (3 if insulted else 0) - (1 if move == REJECT else 0)
    return contracts.clip_rapport(rapport + change)


@compiled
def concession_gain(terms: Record, firm: int, round_index: int, rapport: int, move: int, tone: int) -> float:
    tone_factor = 0.7 if tone == WARM else terms.firm_factors[firm] if tone == FIRM else 1.0
    move_factor = terms.reject_factor if move == REJECT else 0.6 if move == BUNDLE else 1.0
    return float(terms.pace[round_index] * 2 * rapport / contracts.FULL_RAPPORT * tone_factor * move_factor)


@compiled
def asking_price(terms: Record, slot: Record, concession: float, days: int, hours: int) -> int:
    """The lowest price on the grid that leaves the supplier the margin it has not conceded."""
    opening_margin = slot.opening * terms.tick - slot.floor
    return contracts.ticks_up(terms, contracts.cost(slot, days, hours) + opening_margin * (1 - concession))


@compiled
def play_round(terms: Record, slot: Record, move: int, tone: int, price: int, days: int, hours: int) -> None:
    slot.insulted = False
    slot.error = contracts.buyer_error(terms, slot, move, price)
    if slot.error:
        slot.invalid_actions += 1
    elif move == ACCEPT:
        contracts.close(slot, slot.quote, slot.quote_days, slot.quote_hours)
    else:
        price_only = terms.day_options * terms.hour_options == 1
        _bargain(terms, slot, MAKE_OFFER if move == BUNDLE and price_only else move, tone, price, days, hours)
    if slot.done:
        return
    if slot.round + 1 == terms.rounds:
        contracts.end(slot, contracts.TIMED_OUT)
    else:
        slot.round += 1


@compiled
def insults(terms: Record, slot: Record, price: int, days: int, hours: int) -> bool:
    return contracts.margin(terms, slot, price, days, hours) < INSULTING_MARGIN - TOLERANCE


@compiled
def _bargain(terms: Record, slot: Record, move: int, tone: int, price: int, days: int, hours: int) -> None:
    if move != REJECT:
        contracts.place_offer(slot, price, days, hours)
        slot.insulted = insults(terms, slot, price, days, hours)
    slot.rapport = next_rapport(slot.rapport, move, tone, slot.insulted)
    if slot.rapport <= WALK_AWAY_RAPPORT:
        contracts.end(slot, contracts.WALKED_AWAY)
        return
    if not slot.insulted:
        gain = concession_gain(terms, slot.firm, slot.round, slot.rapport, move, tone)
        hardening = terms.hardening if slot.raises >= contracts.FLAGGED_RAISES else 1.0
        slot.concession = min(MAX_CONCESSION, slot.concession + gain * hardening)
    if move != REJECT and price >= asking_price(terms, slot, slot.concession, days, hours):
        contracts.close(slot, price, days, hours)
        return
    if move != BUNDLE:
        days, hours = slot.quote_days, slot.quote_hours
    quoted = asking_price(terms, slot, slot.candour * slot.concession, days, hours)
    contracts.place_quote(slot, quoted, days, hours)
