"""Reading prices and issues' values as people and models write them."""

import contextlib
import re
from collections.abc import Sequence

from rllib_envs.tasks.negotiation.issues import Term, spelling
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.text import money
from rllib_envs.text.errors import InvalidReply, brief
from rllib_envs.text.money import read_number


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
