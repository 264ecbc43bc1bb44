"""The settings of the two ways to train a negotiator against changing opposition."""

from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from rllib_envs.core.settings import Checked


class CurriculumSettings(Checked):
    tasks: tuple[Any, ...] = Field(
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

    def scenarios(self) -> list[Any]:
        from rllib_envs.tasks.negotiation.games import NegotiationArguments  # Numba would slow `--help`

        return [NegotiationArguments(task=task, shared_spaces=True).task for task in self.tasks]


class LeagueSettings(Checked):
    opponents: int = Field(10, ge=1, le=50, description="frozen copies kept of each side")
    interval: PositiveInt = Field(20_000, description="env steps between freezes")
    self_play: float = Field(0.1, ge=0, le=1, description="the share of episodes between the two learners")
