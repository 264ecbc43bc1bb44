"""Bidding at the terminal."""

import re
from collections.abc import Mapping
from typing import Protocol

from rllib_envs.tasks.sourcing import views
from rllib_envs.tasks.sourcing.rules import BASE, SPAN
from rllib_envs.tasks.sourcing.table import Table, dollars
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.money import with_decimal_point
from rllib_envs.text.person import Person
from rllib_envs.text.turns import Turn


class _AtTable(Protocol):
    table: Table


class Bidder(Person):
    _seat: int | None = None

    @classmethod
    def table(cls, env_id: str, role: str | None, has_opponent: bool) -> tuple[str, dict[str, object]]:
        if "Market" in env_id or has_opponent or role == "buyer":
            return "SourcingMarketText-v0", {"reserve": "chosen"} if role == "buyer" else {}
        return "SourcingText-v0", {}

    def ask(self, env: _AtTable, turn: Turn) -> dict[str, object]:
        """Asks again after a typing mistake, which costs a person nothing."""
        table = env.table
        self.say("\n\n".join(views.paragraphs(table, table.seat)[self._seat is not None :]))
        self._seat, form = table.seat, table.form(table.seat)
        decline = " | decline" if form["move_type"] == "bid" else ""
        usage = f"Type: {' '.join(form['terms']).upper()}{decline} | quit"
        while True:
            self.say(usage)
            line = self.read_line()
            words = re.sub(r"(?i)^(bid|set_reserve|reserve) |, | days$", " ", line).split()
            words[:1] = [with_decimal_point(price, BASE) for price in words[:1]]
            action: dict[str, object] = {
                "move_type": form["move_type"],
                "terms": dict(zip(form["terms"], words, strict=False)),
            }
            if line.lower() == "decline":
                action = {"move_type": line}
            elif len(words) != len(form["terms"]):
                continue
            try:
                table.read(action)
            except InvalidReply as problem:
                self.say(f"{problem}.")
            else:
                return action

    def conclude(self, env: _AtTable, observation: str, outcome: Mapping[str, float]) -> None:
        self.say(views.result(env.table, self._seat or 0))
        if outcome["deal"]:
            price, competitive = (
                dollars(round(outcome[name])) for name in ("net_price", "competitive_price")
            )
            self.say(f"The net price was {price}, and the competitive price {competitive}.")
        if "bound" in outcome:
            expected, best = (dollars(round(SPAN * outcome[name])) for name in ("expected_reward", "bound"))
            self.say(f"Your move earns {expected} on average, and the best one {best}.")
