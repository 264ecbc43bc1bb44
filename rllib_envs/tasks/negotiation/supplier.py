"""How a simulated supplier of any family answers the buyer, in either game."""

import math

from rllib_envs.core import concessions
from rllib_envs.core.compiled import Record, compiled
from rllib_envs.core.streams import integer, log_uniform, uniform
from rllib_envs.tasks.negotiation import contracts
from rllib_envs.tasks.negotiation.contracts import BUNDLE, FIRM, REJECT, STANDARD, WARM
from rllib_envs.tasks.negotiation.scenario import TOLERANCE

_RETRACTS_AFTER = 0.6  # of its time


@compiled
def draw(terms: Record, slot: Record) -> None:
    """What is fixed takes no draw, so the script alone meets the same episodes as it always has."""
    chance = uniform(slot, 0.0, 1.0) if terms.families > 1 else 0.0
    slot.family = 0
    while slot.family + 1 < terms.families and chance >= terms.chance[slot.family]:
        chance -= terms.chance[slot.family]
        slot.family += 1
    for trait in range(contracts.TRAITS):
        low, high = terms.traits[slot.family, trait, 0], terms.traits[slot.family, trait, 1]
        if low == high:
            slot.traits[trait] = low
        else:
            is_ratio = trait == contracts.EXPONENT
            slot.traits[trait] = log_uniform(slot, low, high) if is_ratio else uniform(slot, low, high)
    slot.has_temper = _happens(slot, slot.traits[contracts.TEMPER])
    slot.candour += (1 - slot.candour) * min(slot.traits[contracts.OPENNESS], 1.0)
    if slot.traits[contracts.FLOOR_SHIFT]:
        shifted = slot.floor + slot.traits[contracts.FLOOR_SHIFT]
        slot.floor = min(max(shifted, 0.0), slot.opening * terms.tick)


@compiled
def _happens(slot: Record, chance: float) -> bool:
    return chance >= 1 or (chance > 0 and uniform(slot, 0.0, 1.0) < chance)


@compiled
def tone_factor(firm_factor: float, rapport: int, tone: int) -> float:
    return (
        2 * rapport / contracts.FULL_RAPPORT * (0.7 if tone == WARM else firm_factor if tone == FIRM else 1.0)
    )


@compiled
def move_factor(terms: Record, move: int) -> float:
    return float(terms.reject_factor if move == REJECT else 0.6 if move == BUNDLE else 1.0)


@compiled
def hardening(terms: Record, raises: int) -> float:
    return float(terms.hardening if raises >= contracts.FLAGGED_RAISES else 1.0)


@compiled
def asking_price(terms: Record, slot: Record, concession: float, cost: float) -> int:
    """The lowest price on the grid that leaves the supplier the margin it has not conceded."""
    opening_margin = slot.opening * terms.tick - slot.floor
    return contracts.ticks_up(terms, cost + opening_margin * (1 - concession))


@compiled
def _by_clock(terms: Record, slot: Record, rounds: int) -> float:
    elapsed, lumps = rounds / terms.horizon, math.floor(slot.traits[contracts.LUMPS])
    if lumps:  # the last comes in time to be quoted
        elapsed = math.floor(lumps * rounds / max(terms.horizon - 1, 1)) / lumps
    return concessions.by_clock(elapsed, slot.traits[contracts.DEPTH], slot.traits[contracts.EXPONENT])


@compiled
def note_offer(terms: Record, slot: Record) -> None:
    """An offer counts for how far both its price and its margin are above the first one's.

    So a buyer earns nothing by going down and up again, nor by asking for extras only to drop them.
    """
    price, margin = slot.offer * terms.tick, contracts.margin(terms, slot, slot.offer, slot.offer_package)
    if slot.first_price == math.inf:
        slot.first_price, slot.first_margin = price, margin
    slot.received = max(slot.received, min(price - slot.first_price, margin - slot.first_margin))


@compiled
def concede(terms: Record, slot: Record, move: int, tone: int) -> None:
    traits, margin = slot.traits, max(slot.opening * terms.tick - slot.floor, terms.tick)
    gain = _by_clock(terms, slot, slot.round + 1) - _by_clock(terms, slot, slot.round)
    firm_factor = terms.firm_factors[slot.firm] * traits[contracts.FIRMNESS]
    gain *= 1 + traits[contracts.HEED] * (tone_factor(firm_factor, slot.rapport, tone) - 1)
    if slot.has_temper:
        gain *= move_factor(terms, move) * hardening(terms, slot.raises)
    if move != REJECT:
        received = slot.received
        note_offer(terms, slot)
        gain += traits[contracts.TOKEN] if slot.received > received + TOLERANCE else 0.0
        offered = contracts.margin(terms, slot, slot.offer, slot.offer_package) / margin
        gain += traits[contracts.SPLIT] * max(1 - slot.concession - offered, 0.0)
    returned = concessions.in_return(
        slot.received / margin, traits[contracts.GIFT], traits[contracts.RECIPROCITY]
    )
    gain, slot.returned = gain + returned - slot.returned, returned
    slot.concession = min(max(slot.concession + gain, 0.0), traits[contracts.LIMIT])
    if slot.round >= _RETRACTS_AFTER * terms.horizon:
        slot.concession *= 1 - traits[contracts.RETRACTION]


@compiled
def takes(terms: Record, slot: Record, move: int) -> bool:
    if slot.traits[contracts.LAST_WORD] and slot.round + 1 == terms.rounds and slot.quote <= terms.budget:
        return False
    cost = contracts.cost(terms, slot, slot.offer_package)
    return move != REJECT and slot.offer >= asking_price(terms, slot, slot.concession, cost)


@compiled
def next_quote(terms: Record, slot: Record, move: int) -> tuple[int, int]:
    """This gives a price and a package."""
    package, shown = (
        slot.offer_package if move == BUNDLE else slot.quote_package,
        slot.candour * slot.concession,
    )
    if _happens(slot, slot.traits[contracts.WHIM]):
        package = STANDARD
        for issue in range(terms.issues):
            package += integer(slot, 0, terms.options[issue] - 1) * contracts.one_step(issue)
    if slot.traits[contracts.NOISE]:
        shown -= uniform(slot, 0.0, slot.traits[contracts.NOISE])
    return asking_price(terms, slot, shown, contracts.cost(terms, slot, package)), package
