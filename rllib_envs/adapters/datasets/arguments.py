"""The arguments of an env that plays back a dataset."""

import math
from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from rllib_envs.core.settings import Checked, Location, Settings, Split

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: (given,) if isinstance(given, str) else given)
]


class ColumnNames(Checked):
    observation: Names = Field(("observation",), min_length=1, description="one column or several")
    action: Names = Field(("action",), min_length=1, description="one column or several")
    reward: str = Field("reward", description="the reward for the row's action")
    episode: str = Field("episode", description="optional; without it, the end flags divide the episodes")
    step: str = Field("step", description="optional: a count or a time; without it, rows are in order")
    terminated: str = Field(
        "terminated", description="optional; an episode that lacks it counts as truncated"
    )
    truncated: str = Field("truncated", description="optional")
    next_observation: Names = Field((), description="optional; without it, the last observation is repeated")
    continuous_actions: bool = Field(False, description="treat whole-number actions as amounts, not choices")


class Bounds(Checked):
    """A `Box`, as an experiment file can write one."""

    low: float | tuple[float, ...]
    high: float | tuple[float, ...]

    @model_validator(mode="after")
    def _is_a_box(self) -> Self:
        self.box()
        return self

    def box(self) -> Box:
        low, high = np.broadcast_arrays(
            *(np.array(end, np.float32, ndmin=1) for end in (self.low, self.high))
        )
        return Box(low.copy(), high.copy())


class DatasetArguments(Settings):
    dataset_path: Location | None = Field(
        None, description="a file or folder; its format is told from the path"
    )
    env_id: int = Field(0, ge=0, description="which shard this env plays back")
    env_num: int = Field(1, ge=1, description="how many shards there are")
    seed: int | None = Field(0, ge=0, description="deals the shards, so all must share it; None is 0")
    drop_remainder: bool = Field(False, description="make shards equal by dropping episodes, as OpenRL does")
    split: Split = Field("all", description="`train`, `validation` and `test` divide the episodes 80/10/10")
    columns: ColumnNames = Field(ColumnNames(), description="a plain table's column names")
    action_space: InstanceOf[Space[object]] | Bounds | None = Field(
        None, description="for formats that store none: a space, or a Box's `low` and `high`"
    )
    normalized_actions: bool = Field(
        True, description="whether RLlib recorded Box actions on [-1, 1], its default"
    )
    flatten: bool = Field(
        False,
        description="as RLlib's modules need: flat observations, choices from 0, and an episode per agent",
    )

    @model_validator(mode="after")
    def _shard_exists(self) -> Self:
        if self.env_id >= self.env_num:
            raise ValueError(f"env_id must be below env_num, {self.env_num}, not {self.env_id}")
        return self

    @property
    def given_space(self) -> Space[object] | None:
        return self.action_space.box() if isinstance(self.action_space, Bounds) else self.action_space

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        return {"action_agreement": (0.0, 1.0), "action_error": (0.0, math.inf)}
