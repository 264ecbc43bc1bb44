"""The replies that a small model can be held to: every move of the numeric game, in one wording."""

import functools
import itertools
import json

from rllib_envs.tasks.negotiation import contracts, duel_rules, language
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, MAKE_OFFER, REJECT
from rllib_envs.tasks.negotiation.scenario import Scenario
from rllib_envs.tasks.negotiation.table import Table
from rllib_envs.text.env import MAX_VALID_REPLIES
from rllib_envs.utils.errors import InputError

Package = tuple[int, int, int, int]  # steps of days and of hours, and the least and the most price for them


def valid_replies(table: Table) -> tuple[str, ...]:
    terms, slot = table.game.terms[0], table.slot
    is_buyer, packages = slot["current_player"] == duel_rules.BUYER, []
    budget = int(terms["budget"])
    for days, hours in itertools.product(range(terms["day_options"]), range(terms["hour_options"])):
        least = 0 if is_buyer else int(duel_rules.cost_price(terms, slot, days, hours))
        packages.append((days, hours, least, least + budget))
    error = contracts.buyer_error if is_buyer else _supplier_error
    can_accept = not error(terms, slot, ACCEPT, 0)
    can_bundle = len(packages) > 1 and len(table.game.agents) == 1
    return _replies(table.scenario, tuple(packages), can_accept, can_bundle)


def _supplier_error(terms: object, slot: object, move: int, price: int) -> int:
    return duel_rules.supplier_error(terms, slot, move, price, 0, 0)


@functools.lru_cache(maxsize=64)
def _replies(
    scenario: Scenario, packages: tuple[Package, ...], can_accept: bool, can_bundle: bool
) -> tuple[str, ...]:
    kinds, tones = [MAKE_OFFER, *[BUNDLE] * can_bundle], range(len(language.TONES))
    count = len(kinds) * len(tones) * sum(most - least + 1 for _, _, least, most in packages)
    if count > MAX_VALID_REPLIES:
        raise InputError(
            f"this scenario has {count:,} offers, and a grammar at most {MAX_VALID_REPLIES:,}; use a larger tick"
        )
    moves = [(kind, (0, 0, 0)) for kind in (REJECT, *[ACCEPT] * can_accept)]
    moves += [
        (kind, (price, days, hours))
        for kind in kinds
        for days, hours, least, most in packages
        for price in range(least, most + 1)
    ]
    return tuple(
        json.dumps(language.move_fields(scenario, kind, tone, contract))
        for kind, contract in moves
        for tone in tones
    )
