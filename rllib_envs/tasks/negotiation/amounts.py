"""Reading prices and issues' values as people and models write them."""

import contextlib
import re
from collections.abc import Collection, Sequence

from rllib_envs.tasks.negotiation.issues import Term, spelling
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.text import money
from rllib_envs.text.errors import InvalidReply, brief
from rllib_envs.text.money import read_number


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


def typed_terms(
    words: Sequence[str], scenario: Scenario, endings: Collection[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """Reads a price and then issues' values, up to one of the `endings`. Returns them and the words that are left.

    Issues may be skipped or out of order, where a value can belong to only one.
    """
    if not words:
        return {}, []
    is_currency = re.compile(money.name_pattern(scenario.currency) + "[,;]?", re.IGNORECASE).fullmatch
    length = 2 if any(map(is_currency, words[:2])) else 1
    terms = {"price": money.with_decimal_point(_joined(words[:length]), scenario.target)}
    rest, missing, is_in_order = list(words[length:]), list(issues_of(scenario)), True
    while rest and missing:
        fitting = {issue: found for issue in missing if (found := _value_at_start(issue, rest, scenario))}
        if not fitting and rest[0].lower() in endings:
            break
        issue = next(iter(fitting), missing[0])
        is_in_order &= issue is missing[0]
        if len(fitting) > 1 and not is_in_order:
            names = " or ".join(each.name for each in fitting)
            raise InvalidReply(f"{brief(rest[0])} could be {names}; give every issue, in order")
        # A word that fits no issue goes to the next, whose refusal lists its values.
        terms[issue.name], length = fitting.get(issue) or (_joined(rest[:1]), 1)
        rest = rest[length:]
        missing.remove(issue)
    return terms, rest


def _value_at_start(issue: Term, words: Sequence[str], scenario: Scenario) -> tuple[str, int] | None:
    """A value may take several words, and follow its issue's name. The longest is returned, with their count."""
    name = re.compile("^" + "[ _]".join(map(re.escape, issue.key.split("_"))) + "[ :=]+", re.IGNORECASE)
    for length in range(min(len(words), 30), 0, -1):
        text = _joined(words[:length])
        bare = name.sub("", text)
        for value in (text, bare, money.with_decimal_point(bare, 0)):
            with contextlib.suppress(InvalidReply):
                read_position(issue, value, scenario)
                return value, length
    return None


def _joined(words: Sequence[str]) -> str:
    text = " ".join(words).rstrip(",;")
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "\"'" else text
