"""GRPO's settings. Importing this loads neither Ray nor torch."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rllib_envs.core.policy import Agent
from rllib_envs.core.settings import Checked
from rllib_envs.core.task import role_of
from rllib_envs.utils.errors import InputError, refuse_unknown

MAX_EPISODES = 100_000  # of one iteration

Points: TypeAlias = list[tuple[NonNegativeInt, NonNegativeFloat]]


def _in_order(points: Points) -> Points:
    if not points or points[0][0] or any(a[0] >= b[0] for a, b in itertools.pairwise(points)):
        raise ValueError("a schedule is a list of [step, value], from step 0 upwards")
    return points


Scheduled: TypeAlias = NonNegativeFloat | Annotated[Points, AfterValidator(_in_order)]
_any_case = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)


def value_at(setting: float | Points, steps: int) -> float:
    if not isinstance(setting, list):
        return setting
    return float(np.interp(steps, [step for step, _ in setting], [value for _, value in setting]))


class Model(Checked):
    name: str = Field(min_length=1, description="a Hugging Face causal model, by its name or folder")
    revision: str | None = Field(None, description="its branch or commit; a run stores the commit")
    lora_rank: int = Field(8, ge=1, le=1024, description="the rank of the adapter's matrices")
    lora_alpha: PositiveFloat = Field(16.0, description="the adapter is scaled by this over its rank")
    lora_layers: PositiveInt | None = Field(
        None, description="adapt only this many top layers; by default all"
    )
    lora_modules: list[str] | None = Field(
        None,
        min_length=1,
        description="adapt only these matrices of each layer, such as `q_proj`; by default all",
    )
    cache_mib: NonNegativeInt = Field(
        0,
        description="memory for the tokens that were read, in each process; 0 holds 16,384, or 65,536 on a GPU",
    )
    whitened_directions: int = Field(
        0,
        ge=0,
        le=1024,
        description="fixed inputs to add to the adapter, which amplify what varies with the state",
    )


class Decoding(Checked):
    max_tokens: PositiveInt = 512
    temperature: NonNegativeFloat = 0.0
    constrain: bool = False
    seed: int = 0


class Training(Checked):
    groups: PositiveInt = Field(16, description="starting states in each iteration")
    group_size: int = Field(8, ge=2, description="episodes played from each")
    max_tokens: PositiveInt = Field(512, description="the longest reply")
    temperature: PositiveFloat = Field(1.0, description="for sampling; evaluation is greedy")
    advantage: Annotated[Literal["group", "turn", "gigpo"], _any_case] = Field(
        "group", description="one for each episode, one for each of its turns, or GiGPO's sum of both"
    )
    scale_advantages: bool = Field(
        True, description="divide them by their standard deviation; `false` keeps the units of the reward"
    )
    gamma: float = Field(
        1.0, gt=0, le=1, description="the discount of a turn's return, for `turn` and `gigpo`"
    )
    invalid_penalty: NonNegativeFloat = Field(
        0.1, description="taken from the return for each invalid reply, in advantages only"
    )
    lr: Scheduled = Field(1e-5, description="Adam's learning rate, or a schedule")
    num_epochs: PositiveInt = Field(1, description="passes over each iteration's turns")
    minibatches: PositiveInt = Field(1, description="gradient steps in each pass")
    micro_batch_tokens: PositiveInt = Field(
        1024,
        description="distinct tokens in one pass with gradients, which bounds memory and does not change the gradient",
    )
    clip_param: float = Field(0.2, gt=0, le=1, description="how far a token's probability ratio may fall")
    clip_param_high: PositiveFloat = Field(0.28, description="how far it may rise")
    grad_clip: PositiveFloat | None = Field(1.0, description="the largest norm of a gradient")
    kl_coeff: NonNegativeFloat = Field(
        0.0, description="the weight of the KL from the model without its adapter"
    )
    entropy_coeff: Scheduled = Field(0.0, description="the weight of the entropy bonus, or a schedule")
    constrain: bool = Field(False, description="sample only the env's valid replies")
    constrain_evaluation: bool = Field(False, description="hold the model to them in evaluation too")
    form_coeff: NonNegativeFloat = Field(
        0.0, description="the weight of a loss that teaches valid replies, so that the grammar can be dropped"
    )
    warm_start: str | None = Field(None, description="any policy, to imitate in the first iteration")
    warm_start_episodes: int = Field(256, ge=1, le=MAX_EPISODES, description="its episodes")
    warm_start_epochs: PositiveInt = Field(4, description="passes over them")
    opponent: str | None = Field(
        None,
        description="with several agents, any policy for the other roles; by default the model plays all",
    )
    role: Annotated[str | None, _any_case] = Field(
        None, description="the model's role against an opponent; by default the first"
    )

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if self.groups * self.group_size > MAX_EPISODES:
            raise ValueError(f"groups times group_size is past the limit of {MAX_EPISODES:,} episodes")
        return self

    def seats(self, agents: Sequence[Agent], roles: Mapping[str, str]) -> list[Agent]:
        """The agents that the model plays. Where all have one role, it plays the first against an opponent."""
        if not self.opponent:
            return list(agents)
        if len(agents) < 2:
            raise InputError("training.opponent has no effect here; it needs an env with several agents")
        role_by_agent = {agent: role_of(str(agent), roles) for agent in agents}
        refuse_unknown("role", [role := self.role or role_by_agent[agents[0]]], set(role_by_agent.values()))
        seats = [agent for agent in agents if role_by_agent[agent] == role]
        return seats[:1] if len(seats) == len(agents) else seats

    def decoding(self, explore: bool, seed: int = 0) -> Decoding:
        return Decoding(
            max_tokens=self.max_tokens,
            temperature=self.temperature if explore else 0.0,
            constrain=self.constrain if explore else self.constrain_evaluation,
            seed=seed,
        )


POLICIES = ("warm_start", "opponent")


def idle_settings(model: Model, training: Training) -> dict[str, str]:
    """The settings that were changed but have no effect, each with what it needs to have one."""
    needs: list[tuple[str, Checked, tuple[str, ...], object, str]] = [
        (
            "training",
            training,
            ("gamma",),
            training.advantage != "group",
            'training.advantage = "turn" or "gigpo"',
        ),
        ("training", training, ("form_coeff",), training.constrain, "training.constrain = true"),
        (
            "training",
            training,
            ("warm_start_episodes", "warm_start_epochs"),
            training.warm_start,
            "training.warm_start",
        ),
        ("training", training, ("role",), training.opponent, "training.opponent"),
        ("model", model, ("whitened_directions",), training.constrain, "training.constrain = true"),
    ]
    return {
        f"{section}.{key}": need
        for section, settings, keys, is_met, need in needs
        for key in keys
        if not is_met and getattr(settings, key) != type(settings).model_fields[key].default
    }
