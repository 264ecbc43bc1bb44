"""One round between a buyer and a simulated supplier."""

from rllib_envs.core.compiled import Record, compiled
from rllib_envs.tasks.negotiation import contracts, supplier
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, MAKE_OFFER, REJECT
from rllib_envs.tasks.negotiation.families import MAX_CONCESSION
from rllib_envs.tasks.negotiation.scenario import TOLERANCE

INSULTING_MARGIN = -0.05
WALK_AWAY_RAPPORT = 4


@compiled
def next_rapport(rapport: int, move: int, tone: int, insulted: bool) -> int:
    change = contracts.tone_effect(tone) - (3 if insulted else 0) - (1 if move == REJECT else 0)
    return contracts.clip_rapport(rapport + change)


@compiled
def concession_gain(terms: Record, firm: int, round_index: int, rapport: int, move: int, tone: int) -> float:
    """What the script would concede. The bound, `bayes` and the buyer's own estimate plan with this."""
    manner = supplier.tone_factor(terms.firm_factors[firm], rapport, tone) * supplier.move_factor(terms, move)
    return float(terms.pace[round_index] * manner)


@compiled
def conceded(terms: Record, concession: float, gain: float, raises: int) -> float:
    return min(MAX_CONCESSION, concession + gain * supplier.hardening(terms, raises))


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
    if move != REJECT:
        contracts.place_offer(slot, price, package)
        slot.insulted = slot.has_temper and insults(terms, price, contracts.cost(terms, slot, package))
    slot.rapport = next_rapport(slot.rapport, move, tone, slot.insulted)
    if slot.rapport <= WALK_AWAY_RAPPORT and slot.has_temper and slot.traits[contracts.HEED]:
        contracts.end(slot, contracts.WALKED_AWAY)
        return
    if not slot.insulted:
        supplier.concede(terms, slot, move, tone)
        note_concessions(terms, slot, move, tone)
    if supplier.takes(terms, slot, move):
        contracts.close(slot, price, package)
    else:
        contracts.place_quote(slot, *supplier.next_quote(terms, slot, move))
