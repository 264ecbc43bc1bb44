"""The sourcing envs' arguments, and what follows from them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from rllib_envs.core.compiled import Array
from rllib_envs.core.settings import Settings
from rllib_envs.core.task import Metric
from rllib_envs.tasks.sourcing import rules
from rllib_envs.tasks.sourcing.rules import BASE, SPAN
from rllib_envs.text.replies import snake_case
from rllib_envs.utils.errors import refuse_unknown

_any_case = BeforeValidator(lambda name: snake_case(name) if isinstance(name, str) else name)


class MarketArguments(Settings):
    suppliers: int = Field(3, ge=2, le=rules.MAX_SUPPLIERS, description="how many bid, from 2 to 8")
    format: Annotated[str, _any_case] = Field(
        "first_price", description="`first_price`, `second_price` or, in the market only, `rfq`"
    )
    task: Annotated[Literal["price_only", "scored"], _any_case] = Field(
        "price_only", description="`price_only`, or `scored`, which adds payment days"
    )
    reserve: Annotated[Literal["open", "chosen"], _any_case] = Field(
        "open", description="`open` is $50,000, with no buyer agent; under `chosen` the buyer sets it"
    )

    @model_validator(mode="after")
    def _has_a_known_format(self) -> Self:
        refuse_unknown("format", [self.format], rules.FORMATS)
        return self

    @property
    def has_buyer(self) -> bool:
        return self.reserve == "chosen"

    @property
    def agents(self) -> tuple[str, ...]:
        bidders = tuple(f"bidder_{seat}" for seat in range(self.suppliers))
        return ("buyer", *bidders) if self.has_buyer else bidders

    def terms(self) -> Array:
        day_options = len(rules.DAYS) if self.task == "scored" else 1
        return np.array(
            [(self.suppliers, rules.FORMATS.index(self.format), day_options, self.has_buyer)], rules.TERMS
        )

    def market(self, **changes: object) -> "MarketArguments":
        shared = {name: getattr(self, name) for name in MarketArguments.model_fields}
        return MarketArguments(**shared | {"reserve": "chosen" if self.has_buyer else "open"} | changes)

    def roles(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        return {role: pay for role, pay in declared.items() if role != "buyer" or self.has_buyer}

    def metrics(self, declared: Sequence[Metric]) -> Sequence[Metric]:
        absent = {"optimality", "utility_loss"} if self.format == "rfq" else set()
        absent |= {"net_price"} if self.task == "price_only" else set()
        return [metric for metric in declared if metric.name not in absent]

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        credit = -rules.LOWEST_BID * rules.TICK if self.task == "scored" else 0.0
        most = (rules.VALUE[1] + credit, 1 + credit)  # that the buyer can earn, and a supplier
        return {
            "efficiency": (0.0, 1.0),
            "deal_price": (BASE, BASE + SPAN * most[1]),
            "net_price": (BASE - SPAN * credit, BASE + SPAN),
            "savings": (0.0, SPAN * most[0]),
            **dict.fromkeys(("supplier_profit", "first_bidder_profit"), (0.0, SPAN * most[1])),
            **dict.fromkeys(("expected_reward", "bound", "regret"), (0.0, most[0])),
        }


class SeatArguments(MarketArguments):
    role: Annotated[Literal["supplier", "buyer"], _any_case] = Field(
        "supplier", description="the seat that is played; `buyer` implies `chosen`"
    )

    @model_validator(mode="after")
    def _is_sealed(self) -> Self:
        if self.format == "rfq":
            raise ValueError(
                "the format rfq has no known equilibrium to script, so it is only in SourcingMarket-v0"
            )
        if self.role == "buyer" and self.reserve == "open" and "reserve" in self.model_fields_set:
            raise ValueError("with an open reserve there is no role buyer; leave reserve out")
        return self

    @property
    def has_buyer(self) -> bool:
        return self.reserve == "chosen" or self.role == "buyer"

    @property
    def seat(self) -> int:
        return rules.BUYER if self.role == "buyer" else 0

    def roles(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        return {"buyer": "savings"} if self.role == "buyer" else declared

    def metrics(self, declared: Sequence[Metric]) -> Sequence[Metric]:
        absent = {"beat_cost_plus", "utility_loss"} if self.role == "buyer" else set()
        return [metric for metric in super().metrics(declared) if metric.name not in absent]
