"""Scenarios: the numbers that define a negotiation task."""

import functools
import math
import os
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from rllib_envs.core.settings import Checked
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.files import read_toml

TASKS = ("single_issue", "multi_issue", "adversarial")
MAX_ROUNDS = 50
MAX_PRICE_TICKS = 1000
TOLERANCE = 1e-9


def as_decimal(amount: float) -> Decimal:
    """The amount that was written. In binary, a cent near 250,000 is off by enough to round down."""
    return Decimal(f"{amount:.15g}")


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("write a range as [low, high]")
    return pair


_Number = TypeVar("_Number")
Range = Annotated[tuple[_Number, _Number], AfterValidator(_ordered)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Issue(Checked):
    weight: Range[NonNegativeFloat] = Field(description="range of the issue's worth to the buyer; uniform")
    cost: Range[PositiveFloat] = Field(description="range of its cost to the supplier; log-uniform")


class Scenario(Checked):
    version: Literal[1] = Field(1, description="format version")
    name: str = Field("custom", min_length=1, max_length=100, description="the outcome's `task` label")
    persona: Literal["cooperative", "cash_flow_stressed", "aggressive_anchor"] = Field(
        "cooperative", description="the supplier's voice in text"
    )
    rounds: int = Field(ge=2, le=MAX_ROUNDS, description="rounds until the deadline")
    target: PositiveFloat = Field(description="the price worth 1 to the buyer")
    budget: PositiveFloat = Field(description="the most the buyer may pay")
    worst: PositiveFloat = Field(description="the price worth 0 to the buyer")
    tick: PositiveFloat = Field(description="prices are the target plus a whole number of ticks")
    opening: Range[PositiveFloat] = Field(description="range of the opening quote; uniform on ticks")
    floor: Range[PositiveFloat] = Field(description="range of the supplier's hidden cost; uniform")
    firm_factors: tuple[NonNegativeFloat, NonNegativeFloat] = Field(
        (1.0, 2.0), description="what a firm tone multiplies concessions by; a hidden coin picks one"
    )
    candour: Range[Fraction] = Field((0.45, 0.65), description="range of the share of concessions quoted")
    generosity: NonNegativeFloat = Field(description="total concession to neutral offers at even rapport")
    exponent: PositiveFloat = Field(1.0, description="above 1, concessions come late")
    reject_factor: NonNegativeFloat = Field(description="what `reject` multiplies concessions by")
    hardening_factor: Fraction = Field(description="the same, once the buyer has raised twice running")
    days: Issue | None = Field(None, description="payment days, as a table of `weight` and `cost`")
    hours: Issue | None = Field(None, description="support hours, likewise")

    def price_at(self, ticks: int) -> float:
        return float(as_decimal(self.target) + ticks * as_decimal(self.tick))

    def ticks_down(self, price: float) -> int:
        return math.floor(self._ticks_to(price) + as_decimal(TOLERANCE))

    def ticks_up(self, price: float) -> int:
        return math.ceil(self._ticks_to(price) - as_decimal(TOLERANCE))

    def rounded(self, amount: float) -> float:
        """To the cent, or where a tick is finer than that, to a tenth of one."""
        return round(amount, 2 if self.tick >= 0.01 else 1 - math.floor(math.log10(self.tick)))

    def _ticks_to(self, price: float) -> Decimal:
        return (as_decimal(price) - as_decimal(self.target)) / as_decimal(self.tick)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.target < self.budget <= self.worst:
            raise ValueError("prices must satisfy target < budget <= worst")
        if self.floor[0] > self.budget:
            raise ValueError("no deal is possible: the supplier's lowest floor is above the budget")
        if not self.target <= self.floor[0] <= self.floor[1] <= self.opening[0]:
            raise ValueError("the floor's range must lie between the target and the lowest opening")
        if (max(self.worst, self.opening[1]) - self.target) / self.tick > MAX_PRICE_TICKS:
            raise ValueError(f"prices span more than the limit of {MAX_PRICE_TICKS} ticks; use a larger tick")
        if self.tick < self.worst * 1e-13:
            raise ValueError("the tick is too small to tell prices of this size apart")
        if self.ticks_up(self.opening[0]) > self.ticks_down(self.opening[1]):
            raise ValueError("no price in the opening's range is the target plus a whole number of ticks")
        return self


def load_scenario(task: object) -> Scenario:
    """The scenario for a built-in task's name, a TOML file's path or a mapping."""
    if isinstance(task, Scenario):
        return task
    if isinstance(task, Mapping):
        return Scenario.parse(task, "scenario")
    if not isinstance(task, str | os.PathLike):
        raise InputError(f"expected a task's name, a TOML file or a mapping, not {task!r}")
    if str(task).lower() in TASKS:
        return _built_in(str(task).lower())
    path = Path(task).expanduser()
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise unknown("task", task, TASKS)
    scenario = Scenario.parse(read_toml(path), str(path))
    return (
        scenario if "name" in scenario.model_fields_set else scenario.model_copy(update={"name": path.stem})
    )


@functools.cache
def _built_in(name: str) -> Scenario:
    return Scenario.parse(read_toml(Path(__file__).parent / "scenarios" / f"{name}.toml"), name)
