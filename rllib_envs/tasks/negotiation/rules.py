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
def conceded(terms: Record, concession: float, gain: float, raises: int) -> float:
    hardening = terms.hardening if raises >= contracts.FLAGGED_RAISES else 1.0
    return float(min(MAX_CONCESSION, concession + gain * hardening))


@compiled
def asking_price(terms: Record, slot: Record, concession: float, cost: float) -> int:
    """The lowest price on the grid that leaves the supplier the margin it has not conceded."""
    opening_margin = slot.opening * terms.tick - slot.floor
    return contracts.ticks_up(terms, cost + opening_margin * (1 - concession))


@compiled
def next_answers(answers: int, quote: int, insulted: bool) -> int:
    return (answers * 4099 + 2 * quote + insulted + 1) % 1_000_000_000_000_037


@compiled
def play_round(terms: Record, slot: Record, move: int, tone: int, price: int, package: int) -> None:
    slot.insulted = False
    slot.move, slot.tone = MAKE_OFFER if move == BUNDLE and terms.packages == 1 else move, tone
    slot.error = contracts.buyer_error(terms, slot, move, price)
    if slot.error:
        slot.invalid_actions += 1
    elif move == ACCEPT:
        contracts.close(slot, slot.quote, slot.quote_package)
    else:
        _bargain(terms, slot, slot.move, tone, price, package)
    slot.answers = next_answers(slot.answers, slot.quote, slot.insulted)
    end_round(terms, slot)


@compiled
def end_round(terms: Record, slot: Record) -> None:
    if slot.done:
        return
    if slot.round + 1 == terms.rounds:
        contracts.end(slot, contracts.TIMED_OUT)
    else:
        slot.round += 1


@compiled
def insults(terms: Record, price: int, cost: float) -> bool:
    return bool(price * terms.tick - cost < INSULTING_MARGIN - TOLERANCE)


@compiled
def note_concessions(terms: Record, slot: Record, move: int, tone: int) -> None:
    """These follow from the buyer's own moves, so they are no secret."""
    for firm in range(2 if terms.is_named else 0):
        gain = concession_gain(terms, firm, slot.round, slot.rapport, move, tone)
        slot.won[firm] = conceded(terms, slot.won[firm], gain, slot.raises)


@compiled
def _bargain(terms: Record, slot: Record, move: int, tone: int, price: int, package: int) -> None:
    cost = contracts.cost(terms, slot, package)
    if move != REJECT:
        contracts.place_offer(slot, price, package)
        slot.insulted = insults(terms, price, cost)
    slot.rapport = next_rapport(slot.rapport, move, tone, slot.insulted)
    if slot.rapport <= WALK_AWAY_RAPPORT:
        contracts.end(slot, contracts.WALKED_AWAY)
        return
    if not slot.insulted:
        gain = concession_gain(terms, slot.firm, slot.round, slot.rapport, move, tone)
        slot.concession = conceded(terms, slot.concession, gain, slot.raises)
        note_concessions(terms, slot, move, tone)
    if move != REJECT and price >= asking_price(terms, slot, slot.concession, cost):
        contracts.close(slot, price, package)
        return
    if move != BUNDLE:
        package, cost = slot.quote_package, contracts.cost(terms, slot, slot.quote_package)
    contracts.place_quote(slot, asking_price(terms, slot, slot.candour * slot.concession, cost), package)
