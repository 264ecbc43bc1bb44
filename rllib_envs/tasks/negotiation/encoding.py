"""The numeric games' vocabulary: actions to moves, and episodes to observations."""

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.core.game import OBSERVATION_LIMIT
from rllib_envs.tasks.negotiation import contracts, duel_rules
from rllib_envs.tasks.negotiation.contracts import ACCEPT, DAY_STEPS, HOUR_STEPS, INVALID, REJECT

MIN_ROUND_SLOTS = 10
FEATURES = 15  # after the one-hot round
MOVES, TONES = 4, 3

# Positions among the features, for policies that read observations.
QUOTE, QUOTE_DAYS, QUOTE_HOURS, DAY_WEIGHT, HOUR_WEIGHT, UNAFFORDABLE = 1, 4, 5, 9, 10, 14
OFFER_MARGIN, ANY_OFFER = 6, 13  # in the supplier's view


@compiled
def round_slots(terms: Record) -> int:
    return int(max(MIN_ROUND_SLOTS, terms.rounds))


@compiled
def price_bonus(terms: Record, extras_worth: float) -> int:
    """Half of what the extras are worth, so that a learner can change package without relearning price."""
    return round(float(extras_worth / (2 * terms.tick)))


@compiled
def decode(terms: Record, slot: Record, action: Array) -> tuple[int, int, int, int, int]:
    """Move, tone and contract. An action has all five parts, or only those of the scenario's issues."""
    move, tone, base = action[0], action[1], action[2]
    padded = len(action) == 5
    days = action[3] if padded or terms.day_options > 1 else 0
    hours = action[-1] if padded or terms.hour_options > 1 else 0
    if not (0 <= move < MOVES and 0 <= tone < TONES):
        return INVALID, 0, 0, 0, 0
    if move == ACCEPT or move == REJECT:  # noqa: SIM109 - Numba compiles `in` to a slower loop
        return move, tone, 0, 0, 0
    if not (0 <= base <= terms.budget and 0 <= days < terms.day_options and 0 <= hours < terms.hour_options):
        return INVALID, 0, 0, 0, 0
    if slot.current_player == duel_rules.SUPPLIER:
        return move, tone, duel_rules.cost_price(terms, slot, days, hours) + base, days, hours
    price = base + price_bonus(terms, contracts.extras_worth(slot, days, hours))
    return move, tone, min(price, terms.budget), days, hours


@compiled
def observe(terms: Record, slot: Record, agent: int, out: Array) -> None:
    first = round_slots(terms)
    for index in range(first):
        out[index] = index == slot.round
    features = _buyer_view(terms, slot) if agent == duel_rules.BUYER else _supplier_view(terms, slot)
    for index in range(FEATURES):
        out[first + index] = min(max(features[index], -OBSERVATION_LIMIT), OBSERVATION_LIMIT)


@compiled
def _buyer_view(terms: Record, slot: Record) -> tuple[float, ...]:
    opening, quote = slot.opening * terms.tick, slot.quote * terms.tick
    return (
        4 * (opening - 0.8),
        4 * (quote - 0.8),
        5 * (opening - quote),
        5 * (slot.quote - slot.previous_quote) * terms.tick,
        slot.quote_days / DAY_STEPS,
        slot.quote_hours / HOUR_STEPS,
        4 * (slot.offer * terms.tick - 0.5) if slot.offered else 0.0,
        slot.offer_days / DAY_STEPS,
        slot.offer_hours / HOUR_STEPS,
        5 * slot.day_weight - 1.5 if terms.day_options > 1 else 0.0,
        5 * slot.hour_weight - 1.5 if terms.hour_options > 1 else 0.0,
        float(contracts.rapport_hint(slot.rapport)),
        min(slot.raises, 2) / 2,
        1.0 if slot.insulted else 0.0,
        1.0 if slot.quote > terms.budget else 0.0,
    )


@compiled
def _supplier_view(terms: Record, slot: Record) -> tuple[float, ...]:
    offered = 1.0 if slot.offered else 0.0
    return (
        5 * slot.floor - 1.5,
        2 * slot.day_cost,
        2 * slot.hour_cost,
        4 * (slot.offer * terms.tick - 0.5) * offered,
        slot.offer_days / DAY_STEPS,
        slot.offer_hours / HOUR_STEPS,
        4 * contracts.margin(terms, slot, slot.offer, slot.offer_days, slot.offer_hours) * offered,
        5 * (slot.offer - slot.previous_offer) * terms.tick,
        4 * (slot.quote * terms.tick - 0.8),
        slot.quote_days / DAY_STEPS,
        slot.quote_hours / HOUR_STEPS,
        float(contracts.rapport_hint(slot.rapport)),
        min(slot.raises, 2) / 2,
        offered,
        1.0 if slot.quote > terms.budget else 0.0,
    )
