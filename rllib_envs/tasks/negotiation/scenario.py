"""Scenarios: the numbers that define a negotiation task."""

import functools
import math
import os
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator
from typing_extensions import Self

from rllib_envs.core.settings import Checked, lower_keys
from rllib_envs.tasks.negotiation.issues import DAYS, HOURS, MAX_ISSUES, Issue, NamedIssue, Range, Term
from rllib_envs.text import money
from rllib_envs.text.money import as_decimal
from rllib_envs.text.replies import snake_case
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.files import read_toml
from rllib_envs.utils.storage import is_uri, local

TASKS = ("single_issue", "multi_issue", "adversarial")
EXAMPLES = ("castings", "software")
MAX_ROUNDS = 50
MAX_PRICE_TICKS = 1000
MAX_ISSUE_SPANS = 100  # an issue's worth or cost, in spans from the target to the worst price
TOLERANCE = 1e-9

_PERSONAS = dict(zip(("cooperative", "cash_flow_stressed", "aggressive_anchor"), TASKS, strict=True))
_FROM_PERSONA = ("generosity", "reject_factor", "hardening_factor")

Fraction = Annotated[float, Field(ge=0, le=1)]
_any_case = BeforeValidator(lambda name: snake_case(name) if isinstance(name, str) else name)


class Scenario(Checked):
    version: Literal[1, 2] = Field(1, description="format version; 2 for `currency` or `issues`")
    name: str = Field("custom", min_length=1, max_length=100, description="the outcome's `task` label")
    currency: Annotated[str, AfterValidator(money.currency_code)] = Field(
        "USD", description="a code such as `EUR`, for every amount"
    )
    persona: Annotated[Literal["cooperative", "cash_flow_stressed", "aggressive_anchor"], _any_case] = Field(
        "cooperative", description="the supplier's voice, which also gives `generosity` and the two factors"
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
    generosity: NonNegativeFloat = Field(
        default_factory=float, description="total concession to neutral offers at even rapport"
    )
    exponent: PositiveFloat = Field(1.0, description="above 1, concessions come late")
    reject_factor: NonNegativeFloat = Field(
        default_factory=float, description="what `reject` multiplies concessions by"
    )
    hardening_factor: Fraction = Field(
        default_factory=float, description="the same, once the buyer has raised twice running"
    )
    issues: tuple[NamedIssue, ...] = Field((), description="up to 6 things to bargain over besides price")
    days: Issue | None = Field(None, description="in place of `issues`, payment days: `weight` and `cost`")
    hours: Issue | None = Field(None, description="support hours, likewise")

    @property
    def span(self) -> float:
        return self.worst - self.target

    @property
    def places(self) -> int:
        """The digits that prices have after the point."""
        return max(money.places_of(self.tick), money.places_of(self.target))

    def money(self, amount: float) -> str:
        return money.written(amount, self.currency, self.places if self.version > 1 else 0)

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

    @model_validator(mode="before")
    @classmethod
    def _filled_in(cls, given: object) -> object:
        """What follows from the other fields is set, so that a run stores it."""
        if not isinstance(given, Mapping):
            return given
        fields = lower_keys(given)
        later = [key for key in ("issues", "currency") if fields.get(key) not in (None, "USD", [], ())]
        if later and fields.setdefault("version", 2) == 1:
            raise ValueError(f"{later[0]} needs version = 2")
        if absent := [key for key in _FROM_PERSONA if key not in fields]:
            task = _PERSONAS.get(snake_case(str(fields.get("persona"))), TASKS[0])
            fields |= {key: getattr(_built_in(task), key) for key in absent}
        return fields

    @model_validator(mode="after")
    def _issues_fit(self) -> Self:
        if len(self.issues) > MAX_ISSUES:
            raise ValueError(f"there are {len(self.issues)} issues, and the limit is {MAX_ISSUES}")
        if self.issues and (self.days or self.hours):
            raise ValueError("with issues, write payment days and support hours as issues too")
        keys = [snake_case(issue.name) for issue in self.issues]
        for issue, key in zip(self.issues, keys, strict=True):
            if keys.count(key) > 1:
                raise ValueError(f"the issue {issue.name!r} is a duplicate")
            if max(issue.worth[1], issue.cost[1]) > MAX_ISSUE_SPANS * self.span > 0:
                raise ValueError(
                    f"the issue {issue.name!r} is worth or costs over {MAX_ISSUE_SPANS} times worst - target; "
                    "give both in the same unit as the price"
                )
        return self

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


@functools.lru_cache(maxsize=64)
def issues_of(scenario: Scenario) -> tuple[Term, ...]:
    """Every issue but price."""

    def in_spans(amounts: tuple[float, float]) -> tuple[float, float]:
        return amounts[0] / scenario.span, amounts[1] / scenario.span

    built_in = (
        ("payment_days", DAYS, scenario.days, "payment in {} days"),
        ("support_hours", HOURS, scenario.hours, "{} support hours"),
    )
    return tuple(
        Term(issue.name, issue.values, in_spans(issue.worth), in_spans(issue.cost), place)
        for place, issue in enumerate(scenario.issues)
    ) or tuple(
        Term(name, tuple(grid), issue.weight, issue.cost, place, phrase)
        for place, (name, grid, issue, phrase) in enumerate(built_in)
        if issue
    )


def load_scenario(task: object) -> Scenario:
    """The scenario for a built-in task's name, a TOML file's path or a mapping."""
    if isinstance(task, Scenario):
        return task
    if isinstance(task, Mapping):
        return Scenario.parse(task, "scenario")
    if not isinstance(task, str | os.PathLike):
        raise InputError(f"expected a task's name, a TOML file or a mapping, not {task!r}")
    if str(task).lower() in (*TASKS, *EXAMPLES):
        return _built_in(str(task).lower())
    path = local(task, once=True) if is_uri(task) else Path(task).expanduser()
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise unknown("task", task, (*TASKS, *EXAMPLES))
    scenario = Scenario.parse(read_toml(path), str(path))
    return (
        scenario if "name" in scenario.model_fields_set else scenario.model_copy(update={"name": path.stem})
    )


@functools.cache
def _built_in(name: str) -> Scenario:
    return Scenario.parse(read_toml(Path(__file__).parent / "scenarios" / f"{name}.toml"), name)
