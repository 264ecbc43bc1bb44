"""The WebShop baselines. Each searches for the instruction, and buys from the first page of results."""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Protocol

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Player, random_player
from rllib_envs.tasks.webshop.features import is_mentioned, is_named
from rllib_envs.tasks.webshop.game import WebShop
from rllib_envs.tasks.webshop.session import BUY, Session, choices_of

Purchase = tuple[int, dict[str, str]]  # a product, and the label to click in each group


class _InSession(Protocol):
    session: Session


def _clickable(session: Session, number: int) -> dict[str, dict[str, str]]:
    """The result maps each group to its labels, and each label to its value."""
    owners = {
        label: (group, value)
        for group, value, label in choices_of(session.catalogue, number, session.arguments.rules)
    }
    groups: dict[str, dict[str, str]] = {}
    for label, (group, value) in owners.items():
        if label:
            groups.setdefault(group, {})[label] = value
    return groups


def first_result(session: Session) -> Purchase:
    return session.shown_results[0], {}


def named_options(session: Session) -> Purchase:
    """The first result, with the options that the instruction names."""
    number, instruction, clicks = session.shown_results[0], session.goal.instruction, {}
    for group, values in _clickable(session, number).items():
        ranked = [
            (is_named(instruction, group, v), len(v), label)
            for label, v in values.items()
            if is_named(instruction, group, v) or is_mentioned(instruction, v)
        ]
        if ranked:
            clicks[group] = max(ranked)[2]
    return number, clicks


def best_purchase(session: Session, number: int) -> tuple[float, dict[str, str]]:
    tests, groups = session.option_tests(), _clickable(session, number)
    # Of a group's values that meet the same options, one is enough to try.
    useful = [
        {
            hits: (group, label)
            for label, value in values.items()
            if any(hits := tuple(test(value) for test in tests))
        }
        for group, values in groups.items()
    ]
    tries = map(dict, itertools.product(*(options.values() for options in useful if options)))
    scored = (
        (session.appraise(number, [groups[g][label] for g, label in clicks.items()])[0], clicks)
        for clicks in tries
    )
    return max(scored, key=lambda pair: pair[0])


def oracle(session: Session) -> Purchase:
    """The best purchase on the page, found with the reward function."""
    best = {number: best_purchase(session, number) for number in session.shown_results}
    number = max(best, key=lambda number: best[number][0])
    return number, best[number][1]


def _clicker(choose: Callable[[Session], Purchase]) -> Callable[[Session], str]:
    plans = weakref.WeakKeyDictionary[Session, Purchase]()

    def next_click(session: Session) -> str:
        if not session.shown_results or session.page == "done":
            return BUY
        if session not in plans:
            plans[session] = choose(session)
        number, clicks = plans[session]
        if session.page == "results":
            return session.catalogue.product(number).asin.lower()
        return next((label for group, label in clicks.items() if group not in session.selected), BUY)

    return next_click


def _in_numbers(choose: Callable[[Session], Purchase], game: WebShop) -> Player:
    next_click = _clicker(choose)

    def play(played: WebShop) -> Array:
        wanted = [(shopper.labels, next_click(shopper.session)) for shopper in played.shoppers.values()]
        return np.array([[labels.index(label) if label in labels else 0] for labels, label in wanted])

    return play


def search_for_instruction(session: Session) -> str:
    return f"search[{session.goal.instruction.replace('[', '(').replace(']', ')')}]"


def _in_words(choose: Callable[[Session], Purchase], env: _InSession) -> Callable[[_InSession], str]:
    next_click = _clicker(choose)

    def play(played: _InSession) -> str:
        session = played.session
        if session.page == "search":
            return search_for_instruction(session)
        return f"click[{next_click(session)}]"

    return play


_CHOOSERS = (first_result, named_options, oracle)
BASELINES = {"random": random_player} | {
    choose.__name__: functools.partial(_in_numbers, choose) for choose in _CHOOSERS
}
TEXT_BASELINES = {choose.__name__: functools.partial(_in_words, choose) for choose in _CHOOSERS}
