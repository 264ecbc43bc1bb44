"""`NegotiationText`: a buyer who writes, against a simulated supplier."""

from typing import Any

from pydantic import BaseModel, Field

from rllib_envs.tasks.negotiation import language
from rllib_envs.tasks.negotiation.arguments import NegotiationArguments, TextArguments
from rllib_envs.tasks.negotiation.duel_rules import BUYER
from rllib_envs.tasks.negotiation.games import Negotiation
from rllib_envs.tasks.negotiation.scenario import TASKS
from rllib_envs.tasks.negotiation.table import ENDINGS, Table, valid_replies
from rllib_envs.tasks.negotiation.views import view
from rllib_envs.text.env import TextEnv
from rllib_envs.text.served import Served
from rllib_envs.utils.errors import refuse_unknown


class NegotiationTextEnv(TextEnv):
    arguments: TextArguments

    def __init__(self, arguments: TextArguments) -> None:
        super().__init__(arguments)
        self.table = self._table_for(arguments.task)
        self.outcome_schema = self.table.game.outcome_schema

    @property
    def state(self) -> dict[str, object]:
        return self.table.state()

    def valid_replies(self) -> tuple[str, ...]:
        return valid_replies(self.table)

    def _table_for(self, task: object) -> Table:
        arguments = NegotiationArguments.parse({"task": task, "suppliers": self.arguments.suppliers}, "reset")
        return Table(Negotiation(arguments, 1), self.arguments)

    def start_episode(self, seed: int | None, options: dict[str, object]) -> tuple[str, dict[str, object]]:
        refuse_unknown("reset option", options, ["task"])
        task = options.get("task", self.arguments.task)
        if task is not self.table.scenario:
            stream, self.table = self.table.slot["stream"], self._table_for(task)
            self.table.slot["stream"] = stream
        self.table.start(seed)
        self._answer(0, "opening")
        seen = view(self.table, BUYER)
        return seen.text, seen.info()

    def play_turn(self, reply: object) -> tuple[str, float, bool, bool, dict[str, object]]:
        table = self.table
        said = table.play(reply)
        if table.done:
            event = ENDINGS[table.slot["ending"]]
        elif table.slot["insulted"]:
            event = "insulted"
        else:
            bundle = "bundle_quote" if len(said.terms) > 1 else "counter"
            event = {"invalid": "invalid", "bundle": bundle}.get(said.move_type, "counter")
        self._answer(said.round, event)
        seen = view(table, BUYER)
        return seen.text, seen.fields["reward"], table.done, False, seen.info(table.outcome())

    def _answer(self, round_number: int, event: str) -> None:
        table = self.table
        terms = table.terms("deal" if event == "deal" else "quote")
        message = language.supplier_says(table.scenario, event, table.hint, terms, self.np_random)
        table.record(round_number, "supplier", "quote", terms, message)


# What OpenEnv clients see.


class CueAction(BaseModel):
    move_type: str = Field("", description="make_offer, bundle, accept or reject")
    terms: dict[str, float | str] = Field({}, description="the same keys as current_offer")
    message: str = ""


class NegotiationAction(CueAction):
    tone: str = Field("neutral", description="warm, neutral or firm")


class NegotiationObservation(BaseModel):
    task_id: str
    round_number: int
    max_rounds: int
    supplier_message: str
    current_offer: dict[str, int | float | str]
    last_4_exchanges: list[dict[str, Any]]
    buyer_constraints: dict[str, Any]
    rapport_hint: str


SERVED = Served(NegotiationAction, NegotiationObservation, options={"task": TASKS})
SERVED_WITH_CUES = Served(CueAction, NegotiationObservation, options={"task": TASKS})
