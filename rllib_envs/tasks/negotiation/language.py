"""Between words and moves: reading an action, and writing terms, tones and the supplier's voice."""

import contextlib
import dataclasses
import functools
import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rllib_envs.tasks.negotiation import contracts
from rllib_envs.tasks.negotiation.scenario import Scenario, as_decimal
from rllib_envs.text.errors import InvalidReply, brief, checked_text
from rllib_envs.text.loose_json import WrittenNumber
from rllib_envs.text.replies import json_action, lower_fields, snake_case
from rllib_envs.utils.files import read_toml

MOVES = ("make_offer", "accept", "reject", "bundle")
TONES = ("warm", "neutral", "firm")
HINTS = {1: "positive", 0: "neutral", -1: "negative"}

FIRM_CUES = (
    "final offer",
    "competitor",
    "competitors",
    "take it or leave it",
    "walk away",
    "unacceptable",
    "non-negotiable",
    "insist",
)
WARM_CUES = ("appreciate", "partnership", "thank", "thanks", "together", "mutual", "long-term", "understand")
TONE_EXAMPLES = ("I appreciate your help with this.", "Here is where I stand.", "I insist on this.")

_GRIDS = {"payment_days": contracts.DAYS, "support_hours": contracts.HOURS}
_AMOUNT = re.compile(r"(?:us)?\$?\s?(\d{1,3}(?:,\d{3})+|\d+)(\.\d+)?\s?(k?)\s?(?:usd|dollars|days?|hours?)?")


@dataclasses.dataclass(frozen=True)
class Move:
    kind: int
    message: str = ""
    contract: tuple[int, int, int] = (0, 0, 0)


def _cue_pattern(cues: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(r"\b(?:{})\b".format("|".join(cue.replace(" ", r"\s+") for cue in cues)))


_FIRM, _WARM = _cue_pattern(FIRM_CUES), _cue_pattern(WARM_CUES)


def tone_by_cues(message: str) -> str:
    folded = message.casefold()
    return "firm" if _FIRM.search(folded) else "warm" if _WARM.search(folded) else "neutral"


def issues_of(scenario: Scenario) -> list[str]:
    return ["price"] + ["payment_days"] * bool(scenario.days) + ["support_hours"] * bool(scenario.hours)


def reply_form(scenario: Scenario) -> dict[str, Any]:
    return {
        "move_type": "make_offer",
        "terms": {name: f"<{name}>" for name in issues_of(scenario)},
        "message": "...",
    }


def _action_in(reply: Any, scenario: Scenario) -> Mapping[str, Any]:
    return json_action(reply, "move_type", reply_form(scenario))


_remembered_action = functools.lru_cache(4096)(_action_in)  # a model in training repeats its replies


def read_move(reply: object, scenario: Scenario, highest_price: float, standing: Mapping[str, float]) -> Move:
    """`standing` is the terms that `accept` would sign, if there are any."""
    is_short = isinstance(reply, str) and len(reply) < 200
    action = (_remembered_action if is_short else _action_in)(reply, scenario)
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
        _require_same_terms(action, standing)
    if kind in (contracts.ACCEPT, contracts.REJECT):
        return Move(kind, checked_text(message or ""))
    return Move(
        kind, checked_text(message or ""), _read_contract(action.get("terms"), scenario, highest_price)
    )


def _require_same_terms(action: Mapping[str, Any], standing: Mapping[str, float]) -> None:
    """An `accept` that names other terms, under `terms` or beside it, has not agreed to these."""
    terms = action.get("terms")
    named = [*lower_fields(terms).items()] if isinstance(terms, Mapping) else [("price", terms)]
    named += [(name, action[name]) for name in ("price", *_GRIDS) if name in action]
    # Without the issue, a contract has the least of it.
    signed = {name: float(grid[0]) for name, grid in _GRIDS.items()} | dict(standing)
    for name, value in named:
        if value is None or (isinstance(value, str | list) and not value):
            continue
        if name not in signed or not math.isclose(
            _read_number(name, value, signed[name]), signed[name], rel_tol=1e-12
        ):
            raise InvalidReply(
                f"accept signs the standing terms, {describe(standing)}, and yours differ; "
                "leave them out, or use make_offer"
            )


def _read_contract(terms: object, scenario: Scenario, highest_price: float) -> tuple[int, int, int]:
    issues = issues_of(scenario)
    given = lower_fields(terms) if isinstance(terms, Mapping) else {}
    if given.keys() != set(issues):
        raise InvalidReply(f"terms must be an object with exactly these keys: {', '.join(issues)}")
    price = _read_number("price", given["price"], scenario.target)
    if not 0 < price <= highest_price:
        raise InvalidReply(f"price must be above 0 and at most {dollars(highest_price)}")
    steps = []
    for name, grid in _GRIDS.items():
        amount = _read_number(name, given.get(name, grid[0]), grid[0])
        if not grid[0] <= amount <= grid[-1]:
            raise InvalidReply(f"{name} must be between {grid[0]} and {grid[-1]}")
        steps.append(int(amount - grid[0]) // grid.step)
    return scenario.ticks_down(price), steps[0], steps[1]


def _read_number(name: str, value: object, typical: float) -> float:
    """Three digits after a point may be thousands, unless the number is already about the `typical` size."""
    number, written = math.nan, value.written if isinstance(value, WrittenNumber) else value
    if (
        isinstance(written, str)
        and len(written) < 40
        and (match := _AMOUNT.fullmatch(written.strip().lower()))
    ):
        whole, fraction, thousands = match.groups("")
        number = float(whole.replace(",", "") + fraction + ("e3" if thousands else ""))
        if len(whole) <= 3 and len(fraction) == 4 and not thousands and 1 <= number < typical / 2:
            raise InvalidReply(f"{name} {brief(written)} is ambiguous; write it without a separator")
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(OverflowError):
            number = float(value)
    if not math.isfinite(number):
        raise InvalidReply(f"{name} must be one finite number, not {brief(value)}")
    return number


def terms_for(scenario: Scenario, price: int, days: int, hours: int) -> dict[str, float]:
    amount = scenario.price_at(int(price))
    whole = scenario.target.is_integer() and scenario.tick.is_integer()
    terms = {
        "price": int(amount) if whole else amount,
        "payment_days": contracts.DAYS[days],
        "support_hours": contracts.HOURS[hours],
    }
    return {name: terms[name] for name in issues_of(scenario)}


def move_fields(scenario: Scenario, kind: int, tone: int, contract: Sequence[int]) -> dict[str, Any]:
    terms = terms_for(scenario, *contract) if kind in (contracts.MAKE_OFFER, contracts.BUNDLE) else {}
    # With the terms last, replies share the most tokens, which a model can cache.
    return {"move_type": MOVES[kind], "message": TONE_EXAMPLES[tone], "terms": terms}


def dollars(amount: float) -> str:
    """With cents if there are any, and every further digit."""
    exact = as_decimal(amount).normalize()
    places = -int(exact.as_tuple().exponent)
    return f"${exact:,.{max(places, 2) if places > 0 else 0}f}"


def describe(terms: Mapping[str, float]) -> str:
    phrases: dict[str, Callable[[float], str]] = {
        "price": dollars,
        "payment_days": "payment in {} days".format,
        "support_hours": "{} support hours".format,
    }
    return ", ".join(phrases[name](value) for name, value in terms.items())


@functools.cache
def _voices() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("voices.toml"))


def supplier_says(
    persona: str, event: str, hint: str, terms: Mapping[str, float], rng: np.random.Generator
) -> str:
    voice = _voices()[persona]
    mood, line = (lines[rng.integers(len(lines))] for lines in (voice["mood"][hint], voice["event"][event]))
    return f"{mood} {line.format(terms=describe(terms))}"
