"""Between words and moves: reading an action, and writing terms, tones and the supplier's voice."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rllib_envs.tasks.negotiation import contracts
from rllib_envs.tasks.negotiation.amounts import read_position
from rllib_envs.tasks.negotiation.issues import DAYS, HOURS
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.text.errors import InvalidReply, brief, checked_text
from rllib_envs.text.money import read_number, with_decimal_point
from rllib_envs.text.replies import json_action, lower_fields, snake_case
from rllib_envs.utils.files import read_toml

Terms: TypeAlias = dict[str, Any]  # the price, and each issue's value

MOVES = ("make_offer", "accept", "reject", "bundle")
TONES = ("warm", "neutral", "firm")
HINTS = {1: "positive", 0: "neutral", -1: "negative"}

_STANDARD_TERMS = {"payment_days": DAYS[0], "support_hours": HOURS[0]}  # of a scenario that lacks the issue


@dataclasses.dataclass(frozen=True)
class Move:
    kind: int
    message: str = ""
    tone: str = "neutral"
    contract: tuple[int, int] = (0, contracts.STANDARD)


def term_names(scenario: Scenario) -> list[str]:
    return ["price", *(issue.name for issue in issues_of(scenario))]


def reply_form(scenario: Scenario, has_tone: bool) -> dict[str, object]:
    return {
        "move_type": "make_offer",
        **({"tone": "<warm, neutral or firm>"} if has_tone else {}),
        "terms": {name: f"<{name}>" for name in term_names(scenario)},
        "message": "...",
    }


def action_in(reply: object, scenario: Scenario, has_tone: bool = True) -> Mapping[str, object]:
    placeholders = lower_fields({name: f"<{name}>" for name in term_names(scenario)})
    return json_action(reply, "move_type", reply_form(scenario, has_tone) | {"terms": placeholders})


_remembered_action = functools.lru_cache(4096)(action_in)  # a model in training repeats its replies


def read_move(
    reply: object, scenario: Scenario, highest_price: float, standing: Terms, has_tone: bool
) -> Move:
    """`standing` is the terms that `accept` would sign, if there are any."""
    is_short = isinstance(reply, str) and len(reply) < 200
    action = (_remembered_action if is_short else action_in)(reply, scenario, has_tone)
    named = action["move_type"]
    name = snake_case(named) if isinstance(named, str) else None
    if name not in (*MOVES, "offer"):
        raise InvalidReply(f"move_type must be one of {', '.join(MOVES)}, not {brief(named)}")
    kind = contracts.MAKE_OFFER if name == "offer" else MOVES.index(str(name))
    message = action.get("message")
    if not isinstance(message, str | None):
        raise InvalidReply("message must be a string")
    # Above the highest price, the rules refuse it whatever terms it names, and say why.
    if kind == contracts.ACCEPT and standing and standing["price"] <= highest_price:
        _require_same_terms(action, scenario, standing)
    move = Move(kind, checked_text(message or ""), _read_tone(action.get("tone") if has_tone else None))
    if kind in (contracts.ACCEPT, contracts.REJECT):
        return move
    return dataclasses.replace(move, contract=_read_contract(action.get("terms"), scenario, highest_price))


def _read_tone(named: object) -> str:
    tone = named.strip().lower() if isinstance(named, str) else named
    if tone is not None and not (isinstance(tone, str) and tone in (*TONES, "")):
        raise InvalidReply(f"tone must be one of {', '.join(TONES)}, not {brief(named)}")
    return tone or "neutral"


def _require_same_terms(action: Mapping[str, object], scenario: Scenario, standing: Terms) -> None:
    """An `accept` that names other terms, under `terms` or beside it, has not agreed to these."""
    listed = {issue.key: issue for issue in issues_of(scenario) if not issue.phrase}
    signed, terms = _STANDARD_TERMS | lower_fields(standing), action.get("terms")
    named = [*lower_fields(terms).items()] if isinstance(terms, Mapping) else [("price", terms)]
    for key, value in named + [(key, action[key]) for key in signed if key in action]:
        if value is None or (isinstance(value, str | list) and not value):
            continue
        if issue := listed.get(key):
            is_same = issue.values[read_position(issue, value, scenario)] == signed[key]
        else:
            is_same = key in signed and math.isclose(
                read_number(key, value, signed[key], scenario.currency), signed[key], rel_tol=1e-12
            )
        if not is_same:
            raise InvalidReply(
                f"accept signs the standing terms, {describe(scenario, standing)}, and yours differ; "
                "leave them out, or use make_offer"
            )


def read_terms(terms: object, scenario: Scenario, from_person: bool = False) -> tuple[float, int]:
    """The price as it was written, and the package. A person may write a decimal comma, and is never rounded."""
    issues, given = issues_of(scenario), lower_fields(terms) if isinstance(terms, Mapping) else {}
    if given.keys() != {"price", *(issue.key for issue in issues)}:
        raise InvalidReply(
            f"terms must be an object with exactly these keys: {', '.join(term_names(scenario))}"
        )
    price = given["price"]
    if from_person and isinstance(price, str):
        price = with_decimal_point(price, scenario.target)
    return read_number("price", price, scenario.target, scenario.currency), contracts.package_of(
        (issue.place, read_position(issue, given[issue.key], scenario, not from_person)) for issue in issues
    )


def _read_contract(terms: object, scenario: Scenario, highest_price: float) -> tuple[int, int]:
    price, package = read_terms(terms, scenario)
    if not 0 < price <= highest_price:
        raise InvalidReply(f"price must be above 0 and at most {scenario.money(highest_price)}")
    return scenario.ticks_down(price), package


def terms_for(scenario: Scenario, price: int, package: int) -> Terms:
    amount = scenario.price_at(int(price))
    values = {
        issue.name: issue.values[contracts.position(package, issue.place)] for issue in issues_of(scenario)
    }
    return {
        "price": int(amount) if scenario.target.is_integer() and scenario.tick.is_integer() else amount
    } | values


def offered_terms(scenario: Scenario, kind: int, price: int, package: int) -> Terms:
    return terms_for(scenario, price, package) if kind in (contracts.MAKE_OFFER, contracts.BUNDLE) else {}


def describe(scenario: Scenario, terms: Terms) -> str:
    values = (issue.in_words(terms[issue.name]) for issue in issues_of(scenario))
    return ", ".join([scenario.money(terms["price"]), *values])


@functools.cache
def _voices() -> dict[str, dict[str, dict[str, list[str]]]]:
    return read_toml(Path(__file__).with_name("voices.toml"))


def supplier_says(scenario: Scenario, event: str, hint: str, terms: Terms, rng: np.random.Generator) -> str:
    voice = _voices()[scenario.persona]
    mood, line = (lines[rng.integers(len(lines))] for lines in (voice["mood"][hint], voice["event"][event]))
    return f"{mood} {line.format(terms=describe(scenario, terms))}"
