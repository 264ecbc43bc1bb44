"""What OpenEnv clients see of a text env, beyond its text."""

import dataclasses
from collections.abc import Collection, Mapping

import pydantic


@dataclasses.dataclass(frozen=True)
class Served:
    """The structured form of a served env. An `EnvSpec` names one.

    Args:
        action: A pydantic model of an action's fields, which the env gets as a mapping. They are not checked.
        observation: A model of the fields to send, which are read from `info["observation"]` and `info`.
        options: The options that clients may give to `reset`, each with its allowed values or None for any.
        is_heavy: Whether steps take so much CPU that only a few may run at once.
    """

    action: type[pydantic.BaseModel] | None = None
    observation: type[pydantic.BaseModel] | None = None
    options: Mapping[str, Collection[str] | None] = dataclasses.field(default_factory=dict)
    is_heavy: bool = False
