"""The arguments of the bargaining envs."""

from collections.abc import Mapping

from pydantic import Field, field_validator

from rllib_envs.core.plugin import Breakdown
from rllib_envs.core.settings import Settings
from rllib_envs.tasks.bargaining.opponents import FAMILIES, MIXTURE
from rllib_envs.utils.errors import refuse_unknown


class DuelArguments(Settings):
    rounds: int | None = Field(
        None,
        ge=2,
        le=2000,
        description="the deadline, up to 2,000; by default each session draws one from 10 to 250",
    )

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        distances = dict.fromkeys(("pareto_distance", "nash_distance"), (0.0, 2**0.5))
        return {"utility": (0.0, 1.0), "opponent_utility": (0.0, 1.0), "welfare": (0.0, 2.0), **distances}

    def chances(self) -> list[float]:
        """The chance of meeting each family of scripted opponent. A duel has none."""
        return []


class BargainingArguments(DuelArguments):
    opponents: str = Field(MIXTURE, description="`mixture`, or one of its families")

    @field_validator("opponents")
    @classmethod
    def _is_known(cls, name: str) -> str:
        refuse_unknown("family", [name.lower()], [MIXTURE, *FAMILIES])
        return name.lower()

    def chances(self) -> list[float]:
        if self.opponents == MIXTURE:
            return list(FAMILIES.values())
        return [float(family == self.opponents) for family in FAMILIES]


def by_family(arguments: BargainingArguments) -> Breakdown:
    held_out = [family for family, chance in zip(FAMILIES, arguments.chances(), strict=True) if not chance]
    return Breakdown("opponents", [*FAMILIES], held_out, "schedule", ("utility", "agreement"))
