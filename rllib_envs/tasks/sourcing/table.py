"""One auction in words: reading replies, and saying numeric moves."""

import functools
import json
import math
from collections.abc import Mapping
from typing import TypedDict

import numpy as np
from typing_extensions import NotRequired

from rllib_envs.adapters.gym_envs import outcome_of
from rllib_envs.core.compiled import Array, Record
from rllib_envs.tasks.sourcing import rules
from rllib_envs.tasks.sourcing.games import Auction
from rllib_envs.tasks.sourcing.rules import BASE, BUYER, CREDIT, DAYS, SPAN, TICKS
from rllib_envs.text.errors import InvalidReply, brief
from rllib_envs.text.money import read_number, written
from rllib_envs.text.replies import json_action, lower_fields, snake_case

STEP = SPAN // TICKS  # dollars
_OUT = 1000  # a markup that is above any reserve
_INVALID = -1


class Form(TypedDict):
    """A move with placeholders, as a prompt shows it."""

    move_type: str
    terms: dict[str, str]


class Move(TypedDict):
    move_type: str
    terms: NotRequired[dict[str, int]]


def dollars(amount: float) -> str:
    return written(round(float(amount), 2), "USD")


def price_at(ticks: int, days: int = 0) -> int:
    """The price that is paid for a net one."""
    return int(BASE + STEP * (ticks + CREDIT * days))


class Table:
    def __init__(self, game: Auction) -> None:
        self.game, self.is_scored = game, game.arguments.task == "scored"
        self.errors: dict[int, str] = {}  # by seat, what was wrong with its last reply

    @property
    def slot(self) -> Record:
        return self.game.slots[0]

    @property
    def seat(self) -> int:
        return int(self.slot["seat"])

    def start(self, seed: int | None, options: Mapping[str, object] | None) -> None:
        if seed is not None:
            self.game.seed(seed)
        self.game.reset(options)
        self.errors = {}

    def form(self, seat: int) -> Form:
        names = ["price", "payment_days"] if self.is_scored and seat != BUYER else ["price"]
        return {
            "move_type": "set_reserve" if seat == BUYER else "bid",
            "terms": {name: f"<{name}>" for name in names},
        }

    def play(self, reply: object) -> dict[str, object] | None:
        """Returns the outcome if the reply ends the auction."""
        self.errors.pop(seat := self.seat, None)
        try:
            action = self.read(reply)
        except InvalidReply as problem:
            action, self.errors[seat] = (_INVALID, 0), str(problem)
        self.game.play(np.array([action[: len(self.game.choices)]]), _OUT)
        return outcome_of(self.game) if self.slot["done"] else None

    def read(self, reply: object) -> tuple[int, int]:
        """The numeric action of whoever is due."""
        seat, form = self.seat, self.form(self.seat)
        action = json_action(reply, "move_type", form)
        allowed = ("set_reserve",) if seat == BUYER else ("bid", "decline")
        if (move := snake_case(str(action["move_type"]))) not in allowed:
            raise InvalidReply(f"move_type must be {' or '.join(allowed)}, not {brief(action['move_type'])}")
        if move == "decline":
            return _OUT, 0
        terms = lower_fields(action["terms"]) if isinstance(action.get("terms"), Mapping) else {}
        if terms.keys() != form["terms"].keys():
            raise InvalidReply(f"terms must be an object with exactly these keys: {', '.join(form['terms'])}")
        ticks = math.floor((read_number("price", terms["price"], BASE, "USD") - BASE) / STEP + 1e-9)
        if seat == BUYER:
            if not 0 <= ticks <= TICKS:
                raise InvalidReply(f"the reserve must be between {dollars(BASE)} and {dollars(BASE + SPAN)}")
            return ticks, 0
        waited = read_number("payment_days", terms.get("payment_days", DAYS[0]), DAYS[0], "USD")
        if not DAYS[0] <= waited <= DAYS[-1]:
            raise InvalidReply(f"payment_days must be between {DAYS[0]} and {DAYS[-1]}")
        days = int(waited - DAYS[0]) // DAYS.step
        if (markup := ticks - CREDIT * days - self._at_cost(days)) < 0:
            raise InvalidReply("that price is below your cost for those terms")
        return min(markup, _OUT), days

    def in_words(self, action: Array) -> Move:
        """The structured action that makes the same move as a numeric one."""
        amount, days = (*map(int, action), 0)[:2]
        if not 0 <= amount <= TICKS or (self.seat != BUYER and not 0 <= days < len(DAYS)):
            return {"move_type": "invalid"}
        if self.seat == BUYER:
            return {"move_type": "set_reserve", "terms": {"price": price_at(amount)}}
        return _bid(self._at_cost(days) + amount, days, self.is_scored)

    def valid_replies(self) -> tuple[str, ...]:
        if self.seat == BUYER:
            return _reserves()
        least = tuple(map(self._at_cost, range(len(DAYS) if self.is_scored else 1)))
        return _bids(least, int(self.slot["reserve"]))

    def _at_cost(self, days: int) -> int:
        return rules.ticks_up(rules.supplier_cost(self.slot, self.seat, days))


def _bid(net: int, days: int, is_scored: bool) -> Move:
    terms = {"price": price_at(net, days)} | ({"payment_days": DAYS[days]} if is_scored else {})
    return {"move_type": "bid", "terms": terms}


@functools.cache
def _reserves() -> tuple[str, ...]:
    return tuple(
        json.dumps({"move_type": "set_reserve", "terms": {"price": price_at(n)}}) for n in range(TICKS + 1)
    )


@functools.lru_cache(maxsize=256)
def _bids(least: tuple[int, ...], reserve: int) -> tuple[str, ...]:
    bids = (
        _bid(net, days, len(least) > 1) for days, low in enumerate(least) for net in range(low, reserve + 1)
    )
    return tuple(map(json.dumps, [{"move_type": "decline"}, *bids]))
