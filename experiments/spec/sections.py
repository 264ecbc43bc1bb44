"""The tables of an experiment file that are ours, and not RLlib's."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rllib_envs.core.settings import Checked, lower_keys
from rllib_envs.utils.errors import refuse_unknown

ALGORITHM_NAMES = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL", "IQL", "CQL", "GRPO")

MAX_TRIALS = 10_000
SEARCHABLE = (
    "env_config",
    "training",
    "env_runners",
    "learners",
    "model",
    "prompt",
    "steps",
    "fast",
    "algorithm",
    "frames",
    "actions",
    "policies",
)

_OF_THE_NETWORK = ("dueling", "num_atoms", "twin_q")
_LISTS, _RANGES = ("grid", "choice"), ("uniform", "loguniform", "integer")
any_case = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)


def algorithm_name(name: object) -> str:
    if ":" in str(name):
        return str(name)
    refuse_unknown("algorithm", [str(name).upper()], ALGORITHM_NAMES)
    return str(name).upper()


class Evaluating(Checked):
    interval: NonNegativeInt = Field(
        10,
        description="iterations between evaluations on the validation split; with 0, `score` is training's",
    )
    episodes: PositiveInt = Field(1000, description="episodes in each")
    final_episodes: PositiveInt | None = Field(
        None, description="episodes in the closing table; by default the env's own number, such as 20,000"
    )


class Stopping(Checked):
    score: float | None = Field(None, description="end a trial once its headline in validation is this good")
    minutes: PositiveFloat | None = Field(None, description="end a trial once it has trained for this long")

    @property
    def seconds(self) -> float | None:
        return self.minutes and 60 * self.minutes


def _dimensions(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, list[Any]]]]:
    for name, given in table.items():
        key = prefix + name
        if isinstance(given, list):
            given = {"grid": given}
        if not isinstance(given, Mapping) or not given:
            raise ValueError(f"give {key} a list of values, or one of {', '.join(_LISTS + _RANGES)}")
        if lower_keys(given).keys() & {*_LISTS, *_RANGES}:
            yield key, _checked_dimension(key, lower_keys(given))
        else:
            yield from _dimensions(given, f"{key}.")


def _checked_dimension(key: str, dimension: dict[str, Any]) -> dict[str, list[Any]]:
    (kind, values), *others = dimension.items()
    if others or not isinstance(values, list) or not values:
        raise ValueError(f"write {key} as {{ {kind} = [...] }}, with nothing else in the table")
    if kind in _RANGES:
        numbers = (int,) if kind == "integer" else (int, float)
        finite = all(type(value) in numbers and math.isfinite(value) for value in values)
        if (
            len(values) != 2
            or not finite
            or values[0] >= values[1]
            or (kind == "loguniform" and values[0] <= 0)
        ):
            limit = {"integer": " in whole numbers", "loguniform": " above 0"}.get(kind, "")
            raise ValueError(f"{key}: {kind} takes [low, high]{limit}")
    return dimension


class Search(Checked):
    space: Annotated[
        dict[str, dict[str, list[Any]]],
        BeforeValidator(lambda table: dict(_dimensions(table)) if isinstance(table, Mapping) else table),
    ] = Field({}, description="dotted keys, each with `grid`, `choice`, `uniform`, `loguniform` or `integer`")
    samples: int = Field(1, ge=1, le=MAX_TRIALS, description="draws; a grid is run whole for each")
    searcher: Annotated[Literal["random", "optuna"], any_case] = Field(
        "random", description="`optuna` learns from the variants that have ended"
    )
    scheduler: Annotated[Literal["none", "asha", "pbt"], any_case] = Field(
        "none",
        description="`asha` ends the worse half at an eighth, a quarter and half of `steps`; "
        "`pbt` trains the variants as a population",
    )
    generations: int = Field(
        5, ge=2, le=50, description="for `pbt`, the equal parts that `steps` is split into"
    )
    seed: int = Field(0, ge=0, lt=2**31, description="seeds the draws")

    @property
    def variants(self) -> int:
        return self.samples * math.prod(len(each["grid"]) for each in self.space.values() if "grid" in each)

    @property
    def algorithms(self) -> list[str]:
        """Those that it compares, if it does."""
        searched = [each for key, each in self.space.items() if key.lower() == "algorithm"]
        return [algorithm_name(name) for each in searched for names in each.values() for name in names]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        drawn = [key for key, dimension in self.space.items() if "grid" not in dimension]
        if self.searcher == "optuna" and (not drawn or len(drawn) < len(self.space)):
            raise ValueError(
                "optuna needs a space to draw from; write a list of values as { choice = [...] }"
            )
        if self.samples > 1 and not drawn:
            raise ValueError(
                "samples repeats random draws, and the space has none; use seeds to repeat a trial"
            )
        if self.scheduler == "asha" and "steps" in self.space:
            raise ValueError("asha compares trials at shares of steps, so steps cannot be searched")
        if self.scheduler == "pbt" and self.searcher == "optuna":
            raise ValueError("pbt chooses its own settings, so it cannot be used with optuna")
        for key in self.space if self.scheduler == "pbt" else ():
            if not key.lower().startswith("training.") or key.lower().partition(".")[2] in _OF_THE_NETWORK:
                raise ValueError(f"pbt copies one member's network into another, so {key} cannot be searched")
        return self
