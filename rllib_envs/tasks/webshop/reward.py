"""What a purchase scores, under the original rules or the fixed ones."""

import functools
import re
from collections.abc import Callable, Collection

from rapidfuzz import fuzz

from rllib_envs.tasks.webshop.analyzer import STOP_WORDS
from rllib_envs.tasks.webshop.goals import Goal
from rllib_envs.tasks.webshop.products import Product

OptionTest = Callable[[str], bool]  # whether a selected value meets one of a goal's options

_WORD = re.compile(r"(?<!['\u2019])\b[a-z]+\b")  # and not the s of a possessive
_NOT_NOUNS = STOP_WORDS | {"from", "up"}
_CATEGORY_SEPARATOR = "\u203a"


@functools.lru_cache(maxsize=1 << 16)
def _words(text: str) -> str:
    return re.sub(r"\W", " ", re.sub("[\x80-\xff]", "", text)).lower()


def _similarity(found: str, wanted: str) -> int:
    return round(fuzz.token_set_ratio(_words(found), _words(wanted)))


@functools.lru_cache(maxsize=1 << 16)
def _matches(found: str, wanted: str) -> bool:
    return _similarity(found, wanted) > 85


@functools.lru_cache(maxsize=1 << 16)
def _as_color(option: str | tuple[str, str], colors: tuple[str, ...]) -> str:
    """As in the original, `in` finds a colour anywhere in a string, but only a whole one in a pair."""
    return next((color for color in colors if color in option), str(option))


def _loose_test(wanted: str | tuple[str, str], colors: tuple[str, ...]) -> OptionTest:
    target = _as_color(wanted, colors)
    return lambda value: _matches(_as_color(value, colors), target)


def _spelling(value: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)?|[^\W\d]+", value.lower()) or [value]


def _exact_test(*accepted: str) -> OptionTest:
    spellings = [_spelling(value) for value in accepted]
    return lambda value: _spelling(value) in spellings


def option_tests(goal: Goal, rules: str, colors: tuple[str, ...]) -> list[OptionTest]:
    options = goal.options
    if rules == "original":
        wanted: Collection[str | tuple[str, str]] = options.items() if isinstance(options, dict) else options
        return [_loose_test(option, colors) for option in wanted]
    if isinstance(options, dict):
        return [_exact_test(value) for value in options.values() if value]
    # A person paraphrases, so each option also stands for its product's closest value, one per group.
    tests, free = [], dict(goal.product.options)
    for option in options:
        ranked = [
            (_similarity(v, option), fuzz.ratio(v, option), group, v)
            for group in free
            for v in free[group]
            if v
        ]
        if ranked:
            *_, group, value = max(ranked)
            tests.append(_exact_test(option, value))
            del free[group]
    return tests


@functools.lru_cache(maxsize=1 << 14)
def _guessed_nouns(name: str) -> list[str]:
    """This stands in for spaCy's tags. One letter can be a noun: the T is all that many shirts' titles share."""
    return [word for word in _WORD.findall(name.lower()) if word not in _NOT_NOUNS]


def _nouns(product: Product) -> list[str]:
    return _guessed_nouns(product.name) if product.nouns is None else product.nouns


@functools.lru_cache(maxsize=1 << 14)
def _category_parts(path: str) -> frozenset[str]:
    return frozenset(part.strip() for part in path.split(_CATEGORY_SEPARATOR))


def _type_parts(bought: Product, wanted: Product) -> dict[str, float]:
    categories = _category_parts(bought.product_category), _category_parts(wanted.product_category)
    query_match, category_match = bought.query == wanted.query, len(categories[0] & categories[1]) >= 2
    nouns = _nouns(wanted)
    title = len(set(nouns).intersection(_nouns(bought))) / len(nouns) if nouns else 0.2
    alike = query_match or category_match or title > 0.2
    r_type = 0.0 if title == 0 else 0.1 if title < 0.1 else 1.0 if alike else 0.5
    return {
        "r_type": r_type,
        "query_match": query_match,
        "category_match": category_match,
        "title_score": title,
    }


def _has_attribute(product: Product, attribute: str) -> bool:
    return (
        attribute in product.name.lower()
        or any(_matches(listed, attribute) for listed in product.attributes)
        or attribute in product.description.lower()
        or attribute in " ".join(product.bullets).lower()
    )


def score(
    goal: Goal, tests: list[OptionTest], product: Product, selected: Collection[str], price: float
) -> tuple[float, dict[str, float]]:
    """The score, and its parts under the original's names."""
    attribute_hits = sum(_has_attribute(product, attribute) for attribute in goal.attributes)
    option_hits = sum(any(map(test, selected)) for test in tests)
    total = len(goal.attributes) + len(tests) + 1
    parts = _type_parts(product, goal.product) | {
        "r_att": attribute_hits / len(goal.attributes) if goal.attributes else 1.0,
        "w_att": len(goal.attributes) / total,
        "r_price": price <= goal.price_cap,
        "w_price": 1 / total,
    }
    if tests:
        parts |= {"r_option": option_hits / len(tests), "w_option": len(tests) / total}
    return (attribute_hits + option_hits + parts["r_price"]) / total * parts["r_type"], parts
