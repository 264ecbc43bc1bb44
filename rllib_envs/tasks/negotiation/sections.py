"""The settings of the two ways to train a negotiator against changing opposition."""

from pydantic import Field, PositiveInt, model_validator
from typing_extensions import Self

from rllib_envs.core.settings import Section
from rllib_envs.tasks.negotiation.arguments import DuelSuppliers, NegotiationArguments
from rllib_envs.tasks.negotiation.families import AGENT, MIXTURE
from rllib_envs.tasks.negotiation.scenario import Scenario
from rllib_envs.utils.errors import InputError


class CurriculumSettings(Section):
    configure = "rllib_envs.callbacks.curriculum:add_curriculum"

    tasks: tuple[object, ...] = Field(
        ("single_issue", "multi_issue", "adversarial"), description="tasks or scenarios, in order"
    )
    grades: tuple[float, ...] = Field(
        (0.38, 0.32), description="for each but the last, the training grade at which to move on"
    )
    patience: PositiveInt = Field(500_000, description="env steps on one task after which to move on anyway")

    @model_validator(mode="after")
    def _has_a_grade_per_move(self) -> Self:
        if len(self.grades) != len(self.tasks) - 1:
            raise ValueError(f"{len(self.tasks)} tasks need {len(self.tasks) - 1} grades to move on at")
        self.scenarios()
        return self

    def scenarios(self) -> list[Scenario]:
        return [NegotiationArguments(task=task, shared_spaces=True).task for task in self.tasks]

    def resolved(
        self, env_id: str, algorithm: str, env_config: dict[str, object]
    ) -> tuple[Self, dict[str, object]]:
        if env_id != "Negotiation-v0":
            raise InputError("a curriculum is for Negotiation-v0")
        if env_config.get("shared_spaces") is False:
            raise InputError("a curriculum needs env_config.shared_spaces, so leave that out")
        tasks = tuple(scenario.model_dump(mode="json") for scenario in self.scenarios())
        return self.model_copy(update={"tasks": tasks}), {
            "task": tasks[-1],
            **env_config,
            "shared_spaces": True,
        }


class LeagueSettings(Section):
    configure = "rllib_envs.callbacks.league:add_league"

    opponents: int = Field(10, ge=1, le=50, description="frozen copies kept of each side")
    interval: PositiveInt = Field(20_000, description="env steps between freezes")
    self_play: float = Field(0.1, ge=0, le=1, description="the share of episodes between the two learners")
    suppliers: DuelSuppliers = Field(
        (AGENT, MIXTURE),
        description="the env's `suppliers` in training; by default half of the episodes are simulated",
    )

    def resolved(
        self, env_id: str, algorithm: str, env_config: dict[str, object]
    ) -> tuple[Self, dict[str, object]]:
        if (env_id, algorithm) != ("NegotiationDuel-v0", "PPO"):
            raise InputError("a league is for PPO on NegotiationDuel-v0")
        return self, env_config
