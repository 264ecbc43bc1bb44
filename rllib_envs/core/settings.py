"""Checked settings, such as an env's arguments or a table of an experiment file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

import pydantic

from rllib_envs.utils.errors import InputError, refuse_unknown

Split: TypeAlias = Literal["train", "validation", "test", "all"]
# Absolute, because Tune runs each trial in its own working directory.
Location: TypeAlias = Annotated[Path, pydantic.AfterValidator(lambda path: path.expanduser().resolve())]


class Checked(pydantic.BaseModel):
    """Frozen, validated fields. Keys may be in any letter case; a misspelt one is refused."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        fields = lower_keys(given)
        refuse_unknown("key", fields, cls.model_fields)
        return fields

    @classmethod
    def parse(cls, given: Mapping[str, Any], source: str) -> Self:
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            problems = "; ".join(_describe(problem) for problem in error.errors())
            raise InputError(f"{source}: {problems}") from None


class Settings(Checked):
    """An env's arguments, and what follows from them before any env is built."""

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        """The least and the most that numeric outcomes can be. Intervals allow for a rare one at either end."""
        return {}

    def idle_arguments(self) -> dict[str, str]:
        """Those that were given and that the others leave without effect, each with what it needs."""
        return {}

    def training_defaults(self) -> dict[str, Any]:
        """The arguments that a new experiment adds, where it does not set them itself."""
        return {}


def lower_keys(given: Mapping[Any, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in given.items():
        if str(key).lower() in lowered:
            raise InputError(f"{key!r} is given twice, in different letter case")
        lowered[str(key).lower()] = value
    return lowered


def _describe(problem: Mapping[str, Any]) -> str:
    message: str = problem["msg"].removeprefix("Value error, ")
    place = ".".join(str(part) for part in problem["loc"])
    return f"{place}: {message}" if place else message
