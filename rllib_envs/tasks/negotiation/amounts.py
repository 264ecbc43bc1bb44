"""Reading prices and issues' values as people and models write them."""

import contextlib
import functools
import math
import numbers
import re
from collections.abc import Sequence

from rllib_envs.tasks.negotiation import money
from rllib_envs.tasks.negotiation.issues import Term, spelling
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.text.errors import InvalidReply, brief
from rllib_envs.text.loose_json import WrittenNumber


@functools.lru_cache(maxsize=64)
def _amount_pattern(currency: str, units: str) -> re.Pattern[str]:
    name = money.name_pattern(currency)
    return re.compile(rf"{name}?\s?(-?\d{{1,3}}(?:,\d{{3}})+|-?\d+)(\.\d+)?\s?(k?)\s?(?:{name}|{units})?")


def read_number(
    name: str, value: object, typical: float, currency: str, units: str = "days?|hours?"
) -> float:
    """Three digits after a point may be thousands, unless the number is already about the `typical` size."""
    number, written = math.nan, value.written if isinstance(value, WrittenNumber) else value
    if isinstance(written, str) and len(written) < 40 and re.search(r"\d,\d\d?(?![\d,])", written):
        raise InvalidReply(
            f"{name} must be one finite number, and {brief(written)} is ambiguous; use a decimal point"
        )
    if (
        isinstance(written, str)
        and len(written) < 40
        and (match := _amount_pattern(currency, units).fullmatch(written.strip().lower()))
    ):
        whole, fraction, thousands = match.groups("")
        number = float(whole.replace(",", "") + fraction + ("e3" if thousands else ""))
        if len(whole) <= 3 and len(fraction) == 4 and not thousands and 1 <= number < typical / 2:
            raise InvalidReply(f"{name} {brief(written)} is ambiguous; write it without a separator")
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(OverflowError):
            number = float(value)
    if not math.isfinite(number):
        unit = f" of {currency}" if name == "price" and currency != "USD" else ""
        raise InvalidReply(f"{name} must be one finite number{unit}, not {brief(value)}")
    return number


def read_price(value: object, scenario: Scenario) -> float:
    return read_number("price", value, scenario.target, scenario.currency)


def read_position(issue: Term, value: object, scenario: Scenario, rounds_down: bool = True) -> int:
    """Days and hours round down to a value, and any other issue takes only its own."""
    spelt = [spelling(each) for each in issue.values]
    if issue.phrase:
        low, high = float(issue.values[0]), float(issue.values[-1])
        amount = read_number(issue.name, value, low, scenario.currency)
        if not low <= amount <= high:
            raise InvalidReply(f"{issue.name} must be between {low:g} and {high:g}")
        if rounds_down:
            return sum(float(each) <= amount for each in issue.values) - 1
    if isinstance(value, str | bool) and spelling(str(value)) in spelt:
        return spelt.index(spelling(str(value)))
    # A number may be followed by its unit, where the issue's name says what that is.
    units = "|".join(["%", *(f"{re.escape(word.removesuffix('s'))}s?" for word in issue.key.split("_"))])
    with contextlib.suppress(InvalidReply, ValueError):
        return spelt.index(spelling(read_number(issue.name, value, 0, scenario.currency, units)))
    raise InvalidReply(f"{issue.name} must be one of {', '.join(map(str, issue.values))}, not {brief(value)}")


def typed_terms(words: Sequence[str], scenario: Scenario) -> tuple[dict[str, str], list[str]]:
    """A price and then each issue's value, as far as the words go, and the words that are left."""
    rest, terms = list(words), {}
    is_currency = re.compile(money.name_pattern(scenario.currency) + "[,;]?", re.IGNORECASE).fullmatch
    for issue in (None, *issues_of(scenario)):
        if not rest:
            break
        length = 2 if issue is None and any(map(is_currency, rest[:2])) else 1
        for longer in range(2, min(len(rest), 30) + 1) if issue else ():
            with contextlib.suppress(InvalidReply):
                assert issue
                read_position(issue, _joined(rest[:longer]), scenario)
                length = longer
        terms[issue.name if issue else "price"], rest = _joined(rest[:length]), rest[length:]
    return terms, rest


def _joined(words: Sequence[str]) -> str:
    text = " ".join(words).rstrip(",;")
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "\"'" else text
