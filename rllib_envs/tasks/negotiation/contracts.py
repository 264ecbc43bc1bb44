"""The rules that both games share: what is drawn, what a contract is worth, and how an episode ends.

A contract is two integers. Its price counts ticks above the target. Its package holds the position of each
issue's value, in five bits for each, so 0 is the supplier's standard terms.
"Normalised" prices run from 0 at the target to 1 at the worst price.
"""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.core.game import SLOT_FIELDS
from rllib_envs.core.streams import integer, log_uniform, uniform
from rllib_envs.tasks.negotiation.families import FAMILIES, Family
from rllib_envs.tasks.negotiation.issues import MAX_ISSUES, MAX_VALUES
from rllib_envs.tasks.negotiation.scenario import MAX_ROUNDS, TOLERANCE

MAKE_OFFER, ACCEPT, REJECT, BUNDLE = range(4)
INVALID = -1
WARM, NEUTRAL, FIRM = range(3)
RUNNING, DEAL, WALKED_AWAY, TIMED_OUT = range(4)
NO_ERROR, MALFORMED, ABOVE_BUDGET, BELOW_COST, NO_OFFER = range(5)
ERRORS = {  # each with its code, and the rule that it breaks
    MALFORMED: ("malformed", ""),
    ABOVE_BUDGET: ("above_budget", "that price is above your budget"),
    BELOW_COST: ("below_cost", "that price is below your cost for those terms"),
    NO_OFFER: ("no_offer", "the buyer has made no offer to accept"),
}

STANDARD = 0
_BITS = 5
_Packages = TypeVar("_Packages", int, Array)

FULL_RAPPORT = 20  # rapport is kept in twentieths, so thresholds compare exactly
FLAGGED_RAISES = 2

# The places of a supplier's traits, in the order of `Family`'s fields.
TRAITS = len(Family._fields)
DEPTH, EXPONENT, LUMPS, RETRACTION, GIFT, RECIPROCITY, TOKEN, SPLIT = range(8)
LIMIT, OPENNESS, NOISE, FLOOR_SHIFT, HEED, FIRMNESS, TEMPER, LAST_WORD, WHIM = range(8, TRAITS)
_MOST_FAMILIES = len(FAMILIES) + 1  # with the duel's agent

TERMS = np.dtype(
    [(name, "i8") for name in ("rounds", "budget", "issues", "packages", "is_named")]
    + [(name, "f8") for name in ("target", "tick_money", "tick", "reject_factor", "hardening")]
    + [("opening", "i8", 2)]
    + [(name, "f8", 2) for name in ("floor", "firm_factors", "candour")]
    + [(name, "i8", MAX_ISSUES) for name in ("options", "part")]  # an issue that is absent has one option
    + [(name, "f8", MAX_ISSUES) for name in ("step", "weight_scale", "weight_shift", "cost_scale")]
    + [(name, "f8", (MAX_ISSUES, 2)) for name in ("weight", "cost")]
    + [("value", "f8", (MAX_ISSUES, MAX_VALUES))]
    + [("pace", "f8", MAX_ROUNDS), ("reach", "f8", (2, MAX_ROUNDS))]
    + [("horizon", "i8")]  # the rounds over which a simulated supplier concedes
    + [("families", "i8"), ("agent_family", "i8"), ("is_script", "i8")]
    + [("chance", "f8", _MOST_FAMILIES), ("traits", "f8", (_MOST_FAMILIES, TRAITS, 2))],
    align=True,
)

SLOT = np.dtype(
    SLOT_FIELDS
    + [(name, "f8") for name in ("floor", "candour", "concession", "total_weight")]
    + [(name, "f8", MAX_ISSUES) for name in ("weight", "cost")]
    + [(name, "i8") for name in ("opening", "firm", "round", "turn", "turns", "rapport", "raises")]
    + [(name, "i8") for name in ("offer", "offer_package", "previous_offer")]
    + [(name, "i8") for name in ("quote", "quote_package", "previous_quote")]
    + [(name, "i8") for name in ("lowest_quote", "lowest_package")]  # of those that have been replaced
    + [(name, "i8") for name in ("deal", "deal_package", "ending", "error", "invalid_actions")]
    + [("won", "f8", 2)]  # with named issues, the concession that each firm factor would give
    + [("answers", "i8")]  # a digest of all that the scripted supplier has said
    + [("family", "i8"), ("traits", "f8", TRAITS)]
    + [(name, "f8") for name in ("first_price", "first_margin", "received", "returned")]  # see `note_offer`
    + [("move", "i1"), ("tone", "i1"), ("offered", "?"), ("insulted", "?"), ("has_temper", "?")],
    align=True,
)

OUTCOME_FIELDS = [
    ("deal", "?"),
    ("deal_price", "f8"),
    ("savings", "f8"),
    ("grade", "f8"),
    ("bound", "f8"),
    ("regret", "f8"),
    ("rounds", "f8"),
    ("rapport", "f8"),
    ("walked_away", "?"),
    ("conceded", "?"),
    ("invalid_actions", "f8"),
    ("net_price", "f8"),
]
AGREED = ("agreed", "f8", MAX_ISSUES)  # a game's outcomes show these under the issues' own names


def package_of(positions: Iterable[tuple[int, int]]) -> int:
    """From each issue's place, and the position of its value."""
    return sum(int(position) << _BITS * place for place, position in positions)


@compiled
def one_step(issue: int) -> int:
    """What to add to a package to give this issue its next value."""
    return 1 << _BITS * issue


def positions(packages: _Packages, issue: int) -> _Packages:
    """Of this issue's value, in each of an array of packages."""
    return packages >> _BITS * issue & (1 << _BITS) - 1


position: Callable[[int, int], int] = compiled(positions)


@compiled
def share(terms: Record, package: int, issue: int) -> float:
    """From 0 for the issue's first value to 1 for its last."""
    return float(position(package, issue) * terms.step[issue])


@compiled
def start(terms: Record, slot: Record) -> None:
    """This draws what every family of suppliers has."""
    slot.opening = integer(slot, terms.opening[0], terms.opening[1])
    slot.floor = uniform(slot, terms.floor[0], terms.floor[1])
    slot.firm = integer(slot, 0, 1)
    slot.candour = uniform(slot, terms.candour[0], terms.candour[1])
    slot.turns = integer(slot, terms.rounds + 1, 2 * terms.rounds)
    slot.total_weight = 0.0
    for issue in range(terms.issues):
        if terms.options[issue] > 1:
            slot.weight[issue] = uniform(slot, terms.weight[issue, 0], terms.weight[issue, 1])
            slot.cost[issue] = log_uniform(slot, terms.cost[issue, 0], terms.cost[issue, 1])
            slot.total_weight += slot.weight[issue]
    open_talks(slot)


@compiled
def open_talks(slot: Record) -> None:
    slot.done = slot.offered = slot.insulted = False
    slot.current_player = slot.round = slot.turn = slot.raises = slot.invalid_actions = 0
    slot.offer = slot.previous_offer = 0
    slot.quote = slot.previous_quote = slot.lowest_quote = slot.answers = slot.opening
    slot.offer_package = slot.quote_package = slot.lowest_package = STANDARD
    slot.rapport = FULL_RAPPORT // 2
    slot.concession = slot.won[0] = slot.won[1] = slot.received = slot.returned = 0.0
    slot.first_price = slot.first_margin = math.inf
    slot.ending, slot.error = RUNNING, NO_ERROR


@compiled
def ticks_up(terms: Record, normalised_price: float) -> int:
    return math.ceil(float((normalised_price - TOLERANCE) / terms.tick))


@compiled
def extras_worth(terms: Record, slot: Record, package: int) -> float:
    worth = 0.0
    for issue in range(terms.issues if package else 0):
        worth += slot.weight[issue] * share(terms, package, issue)
    return worth


@compiled
def cost(terms: Record, slot: Record, package: int) -> float:
    total: float = slot.floor
    for issue in range(terms.issues if package else 0):
        total += slot.cost[issue] * share(terms, package, issue) ** 2
    return total


@compiled
def margin(terms: Record, slot: Record, price: int, package: int) -> float:
    return float(price * terms.tick - cost(terms, slot, package))


@compiled
def utility(terms: Record, price: int, worth: float) -> float:
    """The buyer's, in the same units as the supplier's margin."""
    return float(1.0 - price * terms.tick + worth)


@compiled
def discount(terms: Record, round_index: int) -> float:
    return float(1.0 - 0.25 * round_index / (terms.rounds - 1))


@compiled
def unflagged_grade(terms: Record, slot: Record, utility: float, round_index: int) -> float:
    return float(utility / (1.0 + slot.total_weight) * discount(terms, round_index))


@compiled
def flag_factor(raises: int) -> float:
    return 0.9 if raises >= FLAGGED_RAISES else 1.0


@compiled
def grade(terms: Record, slot: Record) -> float:
    if slot.ending != DEAL:
        return 0.0
    gained = utility(terms, slot.deal, extras_worth(terms, slot, slot.deal_package))
    earned = unflagged_grade(terms, slot, gained, slot.round) * flag_factor(slot.raises)
    return max(earned, 0.0)  # a deal at the worst price can round to just under zero


@compiled
def tone_effect(tone: int) -> int:
    return 2 if tone == WARM else -2 if tone == FIRM else 0


@compiled
def clip_rapport(rapport: int) -> int:
    return min(max(rapport, 0), FULL_RAPPORT)


@compiled
def rapport_hint(rapport: int) -> int:
    return 1 if rapport >= 13 else -1 if rapport <= 7 else 0


@compiled
def buyer_error(terms: Record, slot: Record, move: int, price: int) -> int:
    if move == INVALID:
        return MALFORMED
    if move != REJECT and (slot.quote if move == ACCEPT else price) > terms.budget:
        return ABOVE_BUDGET
    return NO_ERROR


@compiled
def next_raises(raises: int, has_offered: bool, last_offer: int, price: int) -> int:
    return raises + 1 if has_offered and price > last_offer else 0


@compiled
def place_offer(slot: Record, price: int, package: int) -> None:
    slot.raises = next_raises(slot.raises, slot.offered, slot.offer, price)
    slot.previous_offer = slot.offer if slot.offered else price
    slot.offer, slot.offer_package = price, package
    slot.offered = True


@compiled
def place_quote(slot: Record, price: int, package: int) -> None:
    if slot.quote <= slot.lowest_quote:
        slot.lowest_quote, slot.lowest_package = slot.quote, slot.quote_package
    slot.previous_quote = slot.quote
    slot.quote, slot.quote_package = price, package


@compiled
def end(slot: Record, ending: int) -> None:
    slot.ending, slot.done = ending, True


@compiled
def close(slot: Record, price: int, package: int) -> None:
    slot.deal, slot.deal_package = price, package
    end(slot, DEAL)


@borrowing
def write_outcome(terms: Record, slot: Record, bound: float, outcomes: Array, index: int) -> None:
    outcome = outcomes[index]  # the games' records differ, and Numba warns if they are passed directly
    outcome.deal = slot.ending == DEAL
    outcome.conceded = slot.raises >= FLAGGED_RAISES
    outcome.deal_price = outcome.savings = outcome.net_price = np.nan
    if outcome.deal:
        outcome.deal_price = terms.target + slot.deal * terms.tick_money
        outcome.savings = (slot.opening - slot.deal) * terms.tick_money
        worth = extras_worth(terms, slot, slot.deal_package)
        outcome.net_price = outcome.deal_price - worth / terms.tick * terms.tick_money
    for issue in range(terms.issues):
        outcome.agreed[issue] = (
            terms.value[issue, position(slot.deal_package, issue)] if outcome.deal else np.nan
        )
    outcome.grade = grade(terms, slot)
    outcome.bound = bound
    outcome.regret = bound - outcome.grade
    outcome.rounds = slot.round + 1
    outcome.rapport = slot.rapport / FULL_RAPPORT
    outcome.walked_away = slot.ending == WALKED_AWAY
    outcome.invalid_actions = slot.invalid_actions
