"""Negotiating at the terminal."""

import re
from collections.abc import Mapping
from typing import Protocol

from rllib_envs.tasks.negotiation import language, views
from rllib_envs.tasks.negotiation.amounts import typed_terms
from rllib_envs.tasks.negotiation.duel_rules import AGENTS, BUYER
from rllib_envs.tasks.negotiation.families import AGENT
from rllib_envs.tasks.negotiation.table import Table
from rllib_envs.text import money
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.person import Person
from rllib_envs.text.turns import Turn


class _AtTable(Protocol):
    table: Table


class Negotiator(Person):
    def __init__(self, agent: str | None) -> None:
        super().__init__(agent)
        self._side, self._told, self._has_moved = AGENTS.index(agent) if agent else BUYER, 0, False

    @classmethod
    def table(cls, env_id: str, role: str | None, has_opponent: bool) -> tuple[str, dict[str, object]]:
        is_duel = "Duel" in env_id or role not in (None, AGENTS[BUYER]) or has_opponent
        version = env_id.rpartition("-")[2] if "Text" in env_id else "v1"
        if is_duel:
            return f"NegotiationDuelText-{version}", {"suppliers": AGENT}
        return f"NegotiationText-{version}", {}

    def ask(self, env: _AtTable, turn: Turn) -> str | dict[str, object]:
        """Asks again after a typing mistake, which costs a person nothing."""
        table = env.table
        self._catch_up(table)
        while True:
            if (line := self.read_line()).lower() in ("", "help", "?"):
                self.say(_usage(table))
                continue
            try:
                action = line if line.startswith("{") else typed_action(line, table)
                table.read(action, self._side)
            except InvalidReply as problem:
                cause = problem if line.startswith("{") else _in_typed_words(problem, line, table)
                self.say(f"{cause}.\n{_usage(table)}")
            else:
                self._has_moved = True
                return action

    def conclude(self, env: _AtTable, observation: str, outcome: Mapping[str, float]) -> None:
        self._catch_up(env.table)
        self.say(
            f"The buyer's grade is {outcome['grade']:.3f}; the bound, knowing every secret, was {outcome['bound']:.3f}."
        )
        if self.agent:
            self.say(
                f"The supplier's utility is {outcome['supplier_utility']:.3f}; "
                f"welfare is {outcome['welfare']:.1%} of the best."
            )

    def _catch_up(self, table: Table) -> None:
        if not self._has_moved:
            self.say(f"{views.briefing(table, self._side)}\n\n{_usage(table)}")
        elif self._side in table.errors:
            self.say(f"That used up your turn: {table.errors[self._side][1]}.")
        for exchange in table.exchanges[self._told :]:
            self.say(views.narrate(table.scenario, exchange))
        self._told = len(table.exchanges)
        self.say(f"\n{views.status(table, self._side)}")


def _usage(table: Table) -> str:
    terms = " ".join(issue.upper() for issue in language.term_names(table.scenario))
    usage = f"Type: offer {terms} [message] | bundle {terms} [message] | accept | reject [message] | quit"
    return usage + ("\nBegin a message with warm or firm to set your tone." if table.has_tone else "")


def _in_typed_words(problem: InvalidReply, line: str, table: Table) -> str:
    """A model is told of JSON's keys, which a person never typed."""
    if str(problem).startswith("move_type"):
        return f"{line.split()[0]!r} is not a move"
    if str(problem).startswith("terms"):
        issues = [issue.replace("_", " ") for issue in language.term_names(table.scenario)]
        example = " ".join(map(str, table.terms("quote").values()))
        return f"An offer needs the {' and '.join(issues)}, such as: offer {example}"
    return str(problem)


def typed_action(line: str, table: Table) -> dict[str, object]:
    if re.match(rf"(\$|{money.name_pattern(table.scenario.currency)})? ?\d", line, re.IGNORECASE):
        line = f"offer {line}"
    move, *words = line.split() or [""]
    action: dict[str, object] = {"move_type": move}
    if move.lower() in ("offer", "make_offer", "bundle"):
        action["terms"], words = typed_terms(words, table.scenario)
    if table.has_tone and words and (tone := words[0].lower().rstrip(",:")) in language.TONES:
        action["tone"], words = tone, words[1:]
    return action | {"message": " ".join(words)}
