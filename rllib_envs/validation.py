"""Checking what users give us, with errors that name the cause and the mend."""

import difflib
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

import pydantic

MAX_TOML_BYTES = 1 << 20

Split: TypeAlias = Literal["train", "validation", "test", "all"]
# Absolute, because Tune runs each trial in its own working directory.
Location: TypeAlias = Annotated[Path, pydantic.AfterValidator(lambda path: path.expanduser().resolve())]


class InputError(ValueError):
    """A mistake in an argument or a file."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    choices = sorted(known)
    close = difflib.get_close_matches(str(name), choices, n=1)
    if close:
        return InputError(f"unknown {kind} {name!r}; did you mean {close[0]!r}?")
    shown = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return InputError(
        f"unknown {kind} {name!r}; choose from {shown}" if choices else f"unknown {kind} {name!r}"
    )


def refuse_unknown(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)


class Settings(pydantic.BaseModel):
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


class EnvArguments(Settings):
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


def read_text(path: Path, max_bytes: int) -> str:
    """A UTF-8 file's text, with any byte-order mark dropped and line ends as ``\\n``."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text (it has NUL bytes); save it as UTF-8")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_TOML_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
