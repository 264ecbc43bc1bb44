"""Checked settings, such as an env's arguments or a table of an experiment file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, get_args

import pydantic
from typing_extensions import Self

from rllib_envs.core.task import Metric
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError, refuse_unknown

Split: TypeAlias = Literal["train", "validation", "test", "all"]
# Absolute, because Tune runs each trial in its own working directory.
Location: TypeAlias = Annotated[
    Path,
    pydantic.AfterValidator(lambda path: path.expanduser().resolve()),
    pydantic.PlainSerializer(storage.as_given),
]


class Checked(pydantic.BaseModel):
    """Frozen, validated fields. Keys may be in any letter case; a misspelt one is refused."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        fields = lower_keys(given)
        if cls.model_config.get("extra") != "allow":
            refuse_unknown("key", fields, cls.model_fields)
        for name, field in cls.model_fields.items():
            value = fields.get(name)
            if storage.is_uri(value) and _holds(field.annotation, Path):
                fields[name] = storage.local(fields[name], once=True)
            elif isinstance(value, str) and value[:1] == "{" and _holds(field.annotation, pydantic.BaseModel):
                fields[name] = json.loads(value)  # as `as_env_config` writes a table
        return fields

    @classmethod
    def parse(cls, given: Mapping[str, Any], source: str, context: object = None) -> Self:
        try:
            return cls.model_validate(given, context=context)
        except pydantic.ValidationError as error:
            problems = "; ".join(_describe(problem) for problem in error.errors())
            raise InputError(f"{source}: {problems}") from None


class Settings(Checked):
    """An env's arguments. Declare them as the fields of a pydantic model, each with a default.

    Values are validated and frozen. Keys may be in any letter case, and a misspelt one is refused with a
    suggestion. A field of type `Path` is a data file, which experiment files name relative to themselves.
    Given a URI such as `s3://bucket/name`, it holds a copy on the machine that the env runs on.
    The methods say what follows from the arguments before any env is built; overriding them is optional.
    """

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        """The least and the most that numeric outcomes can be. Intervals allow for a rare one at either end."""
        return {}

    def metrics(self, declared: Sequence[Metric]) -> Sequence[Metric]:
        """What to show, where the arguments change the spec's `metrics`. The task's callback should follow the first."""
        return declared

    def roles(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        """The roles that are played, where the arguments change the spec's `roles`."""
        return declared

    def preset_kind(self) -> str | None:
        """An experiment's defaults come from a preset of its own kind, and then with the most similar action."""
        return None

    def idle_arguments(self) -> dict[str, str]:
        """Those that were given and that the others leave without effect, each with what it needs."""
        return {}

    def training_defaults(self) -> dict[str, Any]:
        """The arguments that a new experiment adds, where it does not set them itself."""
        return {}

    def uses_server(self) -> bool:
        """Whether each copy of the env takes one of a server's few sessions."""
        return False

    def danger_to_host(self) -> str | None:
        """Why an env with these arguments must not be served beyond loopback, if it must not."""
        return None

    def runs_code(self) -> list[str]:
        """The code that these arguments make the env run, or the servers that it contacts.

        Someone else's run that has any is opened only with `--trust`.
        """
        return []

    def differences_from(self, wanted: Mapping[str, object]) -> dict[str, Any]:
        return {name: getattr(self, name) for name, value in wanted.items() if getattr(self, name) != value}

    def as_env_config(self) -> dict[str, Any]:
        """Those that were given, as plain data. A table is JSON text, so that RLlib cannot merge it into another."""
        given = {name: getattr(self, name) for name in sorted(self.model_fields_set)}
        for name, value in given.items():
            if isinstance(value, pydantic.BaseModel):
                given[name] = value.model_dump_json(exclude_unset=True)
            elif isinstance(value, Path):
                given[name] = str(storage.as_given(value))
        return given

    def as_stored(self) -> dict[str, Any]:
        """Those that were given, as JSON values that mean the same on any machine."""
        given = self.model_dump(mode="json", exclude_unset=True)
        paths = {name: getattr(self, name) for name in self.path_fields() if name in given}
        return given | {
            name: uri for name, path in paths.items() if (uri := storage.as_given(path)) is not path
        }

    @classmethod
    def path_fields(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if _holds(field.annotation, Path)]


class Section(Checked):
    """A task's own table in experiment files. Declare its keys as the fields of a pydantic model.

    Set `configure` to `"module:function"`. That is given the RLlib config, and the fields as keywords.
    """

    configure: ClassVar[str]

    def resolved(
        self, env_id: str, algorithm: str, env_config: dict[str, Any]
    ) -> tuple[Self, dict[str, Any]]:
        """This table as the run stores it, and the env's arguments. Raise `InputError` if they do not fit."""
        return self, env_config


def _holds(annotation: object, kind: type) -> bool:
    is_class = isinstance(annotation, type) and not get_args(annotation)
    return issubclass(annotation, kind) if is_class else any(_holds(a, kind) for a in get_args(annotation))  # type: ignore[arg-type]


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
