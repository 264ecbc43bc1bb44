"""What OpenEnv clients see."""

from typing import Any

from pydantic import BaseModel, Field

from rllib_envs.tasks.negotiation.scenario import TASKS
from rllib_envs.text.served import Served


class NegotiationAction(BaseModel):
    move_type: str = Field("", description="make_offer, bundle, accept or reject")
    terms: dict[str, float | str] = Field({}, description="the same keys as current_offer")
    message: str = ""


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
