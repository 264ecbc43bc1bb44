"""What OpenEnv clients see."""

from typing import Any

from pydantic import BaseModel, Field

from rllib_envs.text.served import Served


class WebShopAction(BaseModel):
    action: str = Field("", description="search or click")
    argument: str = Field("", description="the words, or one of the clickables")


class WebShopObservation(BaseModel):
    instruction: str
    page: str
    query: str
    selected_options: list[str]
    step_count: int
    error: str | None
    available_actions: dict[str, Any]
    task_score: float
    won: bool


SERVED = Served(WebShopAction, WebShopObservation, options={"goal": None})
