"""What is bargained over besides price, as a scenario writes it and as the rules use it."""

import dataclasses
from typing import Annotated, TypeAlias, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, field_validator

from rllib_envs.core.settings import Checked
from rllib_envs.text.replies import snake_case

MAX_ISSUES, MAX_VALUES = 6, 20
MAX_NAME = 60  # characters, of an issue or of a value
NO_DEAL = "no deal"  # the agreed value of an issue in words, when nothing was agreed
DAYS, HOURS = range(30, 61, 5), range(80, 151, 10)

Value: TypeAlias = int | float | str


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("write a range as [low, high]")
    return pair


def _pair(given: object) -> object:
    return (given, given) if isinstance(given, int | float) else given


_Number = TypeVar("_Number")
Range = Annotated[tuple[_Number, _Number], BeforeValidator(_pair), AfterValidator(_ordered)]


def _one_line(text: str) -> str:
    """Prompts quote these, and a line break would let one pass for the env's own words."""
    if not 0 < len(text := " ".join(text.split())) <= MAX_NAME or not text.isprintable():
        raise ValueError(f"write {text[:MAX_NAME]!r} as 1 to {MAX_NAME} printable characters")
    return text


def spelling(value: Value) -> str:
    """Equal for values that a reader could not tell apart."""
    return " ".join(value.casefold().split()) if isinstance(value, str) else f"{value:.15g}"


class Issue(Checked):
    """Payment days or support hours, in shares of the span from the target to the worst price."""

    weight: Range[NonNegativeFloat] = Field(description="range of the issue's worth to the buyer; uniform")
    cost: Range[PositiveFloat] = Field(description="range of its cost to the supplier; log-uniform")


class NamedIssue(Checked):
    name: Annotated[str, AfterValidator(_one_line)] = Field(description="its key in replies and outcomes")
    values: tuple[Value, ...] = Field(
        description="2 to 20 numbers or words: the supplier's standard first, then ever better for the buyer"
    )
    worth: Range[NonNegativeFloat] = Field(
        description="range of the money that the last value is worth to the buyer over the first; uniform"
    )
    cost: Range[PositiveFloat] = Field(description="the same, as the supplier's hidden cost; log-uniform")

    @field_validator("values", mode="before")
    @classmethod
    def _flags_as_words(cls, given: object) -> object:
        if not isinstance(given, list | tuple):
            return given
        return [str(value).lower() if isinstance(value, bool) else value for value in given]

    @field_validator("values")
    @classmethod
    def _distinct(cls, given: tuple[Value, ...]) -> tuple[Value, ...]:
        if not 2 <= len(given) <= MAX_VALUES:
            has = "a single value" if len(given) == 1 else f"{len(given)} values"
            raise ValueError(f"the issue has {has}, and needs 2 to {MAX_VALUES}")
        values = tuple(_one_line(value) if isinstance(value, str) else value for value in given)
        spelt = [spelling(value) for value in values]
        if twice := [value for value, each in zip(values, spelt, strict=True) if spelt.count(each) > 1]:
            raise ValueError(f"the value {twice[0]!r} is a duplicate")
        if NO_DEAL in spelt:
            raise ValueError(
                f"{NO_DEAL!r} is what outcomes say when nothing is agreed, so it cannot be a value"
            )
        return values


@dataclasses.dataclass(frozen=True)
class Term:
    """An issue of either kind. Its weight and cost are ranges, in shares of the span of prices."""

    name: str
    values: tuple[Value, ...]
    weight: tuple[float, float]
    cost: tuple[float, float]
    place: int  # in a package, and in observations
    phrase: str | None = None  # only days and hours have one, and they take any number between two values

    @property
    def key(self) -> str:
        return snake_case(self.name)

    @property
    def is_numeric(self) -> bool:
        return not any(isinstance(value, str) for value in self.values)

    def in_words(self, value: Value) -> str:
        return self.phrase.format(value) if self.phrase else f"{self.name.replace('_', ' ')} {value}"
