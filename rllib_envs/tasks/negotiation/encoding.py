"""The numeric games' vocabulary: actions to moves, and episodes to observations."""

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.core.game import OBSERVATION_LIMIT
from rllib_envs.tasks.negotiation import contracts, duel_rules
from rllib_envs.tasks.negotiation.contracts import ACCEPT, INVALID, REJECT, STANDARD, share

MIN_ROUND_SLOTS = 10
FEATURES = 15  # after the one-hot round; they have room for two issues
PER_ISSUE = 3  # for each further one: its quoted value, its offered value, and one's own weight or cost
PROGRESS = 2  # with named issues, these come last: the exact rapport, and the concession so far
MOVES, TONES = 4, 3
FIRST_ISSUE, NO_PART = 3, -1  # among an action's parts

# Positions among the features, for policies that read observations.
QUOTE, UNAFFORDABLE = 1, 14
OFFER_MARGIN, ANY_OFFER = 6, 13  # in the supplier's view


@compiled
def round_slots(terms: Record) -> int:
    return int(max(MIN_ROUND_SLOTS, terms.rounds))


@compiled
def feature_count(terms: Record) -> int:
    return int(FEATURES + PER_ISSUE * max(terms.issues - 2, 0) + PROGRESS * terms.is_named)


@compiled
def issue_features(agent: int, issue: int) -> tuple[int, int, int]:
    """The positions of its quoted value, its offered value, and the agent's own weight or cost."""
    if issue >= 2:
        first = FEATURES + PER_ISSUE * (issue - 2)
        return first, first + 1, first + 2
    return (
        (4 + issue, 7 + issue, 9 + issue) if agent == duel_rules.BUYER else (9 + issue, 4 + issue, 1 + issue)
    )


@compiled
def price_bonus(terms: Record, worth: float) -> int:
    """Half of what days and hours are worth, so that a learner can change package without relearning price.

    Named issues can be worth so much that it would put low prices out of reach, and pin most actions at the budget.
    """
    return 0 if terms.is_named else round(float(worth / (2 * terms.tick)))


@borrowing
def decode(terms: Record, slot: Record, action: Array) -> tuple[int, int, int, int]:
    """Move, tone, price and package."""
    move, tone, base, package = action[0], action[1], action[2], STANDARD
    if not (0 <= move < MOVES and 0 <= tone < TONES):
        return INVALID, 0, 0, 0
    if move == ACCEPT or move == REJECT:  # noqa: SIM109 - Numba compiles `in` to a slower loop
        return move, tone, 0, 0
    if not 0 <= base <= terms.budget:
        return INVALID, 0, 0, 0
    for issue in range(terms.issues):
        if terms.part[issue] != NO_PART:
            position = action[terms.part[issue]]
            if not 0 <= position < terms.options[issue]:
                return INVALID, 0, 0, 0
            package += position * contracts.one_step(issue)
    if slot.current_player == duel_rules.SUPPLIER:
        return move, tone, duel_rules.cost_price(terms, slot, package) + base, package
    price = base + price_bonus(terms, contracts.extras_worth(terms, slot, package))
    return move, tone, min(price, terms.budget), package


@borrowing
def write_action(terms: Record, move: int, tone: int, base: int, package: int, out: Array) -> None:
    out[0], out[1], out[2] = move, tone, min(max(base, 0), terms.budget)
    for issue in range(terms.issues):
        if terms.part[issue] != NO_PART:
            out[terms.part[issue]] = contracts.position(package, issue)


@compiled
def _clipped(feature: float) -> float:
    return min(max(feature, -OBSERVATION_LIMIT), OBSERVATION_LIMIT)


@borrowing
def observe(terms: Record, slot: Record, agent: int, out: Array) -> None:
    first, is_buyer = round_slots(terms), agent == duel_rules.BUYER
    for index in range(first):
        out[index] = index == slot.round
    features = _buyer_view(terms, slot) if is_buyer else _supplier_view(terms, slot)
    for index in range(FEATURES):
        out[first + index] = _clipped(features[index])
    for issue in range(terms.issues):
        quoted, offered, private = issue_features(agent, issue)
        out[first + quoted] = share(terms, slot.quote_package, issue)
        out[first + offered] = share(terms, slot.offer_package, issue)
        out[first + private] = _clipped(
            terms.weight_scale[issue] * slot.weight[issue] - terms.weight_shift[issue]
            if is_buyer
            else terms.cost_scale[issue] * slot.cost[issue]
        )
    if terms.is_named:
        last = first + feature_count(terms) - 1
        out[last - 1] = 8 * slot.rapport / contracts.FULL_RAPPORT - 5
        out[last] = 2.5 * (slot.won[0] + slot.won[1])


@compiled
def _buyer_view(terms: Record, slot: Record) -> tuple[float, ...]:
    """The zeros are the issues' places, which `observe` fills."""
    opening, quote = slot.opening * terms.tick, slot.quote * terms.tick
    return (
        4 * (opening - 0.8),
        4 * (quote - 0.8),
        5 * (opening - quote),
        5 * (slot.quote - slot.previous_quote) * terms.tick,
        0.0,
        0.0,
        4 * (slot.offer * terms.tick - 0.5) if slot.offered else 0.0,
        0.0,
        0.0,
        0.0,
        0.0,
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
        0.0,
        0.0,
        4 * (slot.offer * terms.tick - 0.5) * offered,
        0.0,
        0.0,
        4 * contracts.margin(terms, slot, slot.offer, slot.offer_package) * offered,
        5 * (slot.offer - slot.previous_offer) * terms.tick,
        4 * (slot.quote * terms.tick - 0.8),
        0.0,
        0.0,
        float(contracts.rapport_hint(slot.rapport)),
        min(slot.raises, 2) / 2,
        offered,
        1.0 if slot.quote > terms.budget else 0.0,
    )
