"""The replies that a small model can be held to: every move of the numeric game, in one wording."""

import functools
import itertools
import json

from rllib_envs.tasks.negotiation import contracts, duel_rules, language
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, MAKE_OFFER, REJECT
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.tasks.negotiation.table import Table
from rllib_envs.text.env import MAX_VALID_REPLIES
from rllib_envs.utils.errors import InputError

Offers = tuple[int, int, int]  # a package, and the least and the most price for it


def valid_replies(table: Table) -> tuple[str, ...]:
    terms, slot = table.game.terms[0], table.slot
    is_buyer, budget, issues = (
        slot["current_player"] == duel_rules.BUYER,
        int(terms["budget"]),
        issues_of(table.scenario),
    )
    can_bundle = bool(issues) and len(table.game.agents) == 1
    if (
        count := (1 + can_bundle) * len(language.TONES) * (budget + 1) * int(terms["packages"])
    ) > MAX_VALID_REPLIES:
        raise InputError(
            f"this scenario has {count:,} offers, and a grammar at most {MAX_VALID_REPLIES:,}; "
            "use a larger tick or fewer values"
        )
    offers = []
    for positions in itertools.product(
        *([(each.place, n) for n in range(len(each.values))] for each in issues)
    ):
        package = contracts.package_of(positions)
        least = 0 if is_buyer else int(duel_rules.cost_price(terms, slot, package))
        offers.append((package, least, least + budget))
    error = contracts.buyer_error if is_buyer else _supplier_error
    return _replies(table.scenario, tuple(offers), not error(terms, slot, ACCEPT, 0), can_bundle)


def _supplier_error(terms: object, slot: object, move: int, price: int) -> int:
    return duel_rules.supplier_error(terms, slot, move, price, contracts.STANDARD)


@functools.lru_cache(maxsize=64)
def _replies(
    scenario: Scenario, offers: tuple[Offers, ...], can_accept: bool, can_bundle: bool
) -> tuple[str, ...]:
    kinds, tones = [MAKE_OFFER, *[BUNDLE] * can_bundle], range(len(language.TONES))
    moves = [(kind, (0, 0)) for kind in (REJECT, *[ACCEPT] * can_accept)]
    moves += [
        (kind, (price, package))
        for kind in kinds
        for package, least, most in offers
        for price in range(least, most + 1)
    ]
    return tuple(
        json.dumps(language.move_fields(scenario, kind, tone, *contract))
        for kind, contract in moves
        for tone in tones
    )
