"""The negotiation envs' arguments, and what follows from them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from rllib_envs.core.plugin import Breakdown
from rllib_envs.core.settings import Settings
from rllib_envs.core.task import RETURN, Metric
from rllib_envs.tasks.negotiation import duel_rules, encoding, families
from rllib_envs.tasks.negotiation.families import AGENT, FAMILIES, MIXTURE, SCRIPT
from rllib_envs.tasks.negotiation.issues import DAYS, HOURS
from rllib_envs.tasks.negotiation.scenario import TASKS, Scenario, issues_of, load_scenario
from rllib_envs.tasks.negotiation.terms import terms_of
from rllib_envs.text import money
from rllib_envs.utils.errors import InputError

SHARED_CHOICES = (encoding.MOVES, encoding.TONES, 36, len(DAYS), len(HOURS))
_TAKEN = {name for name, _ in duel_rules.OUTCOME_FIELDS} | {RETURN, "task", "opponent", "price", "feel"}
_TAKEN |= {"move_type", "terms", "message", families.LABEL}


def _one_or_more(*more: str) -> BeforeValidator:
    return BeforeValidator(lambda given: families.read_names(given, [*more, MIXTURE, *FAMILIES]))


Suppliers = Annotated[tuple[str, ...], Field(min_length=1), _one_or_more()]
DuelSuppliers = Annotated[tuple[str, ...], Field(min_length=1), _one_or_more(AGENT)]


def playable(task: object) -> Scenario:
    scenario = load_scenario(task)
    for issue in issues_of(scenario):
        if issue.key in _TAKEN:
            raise InputError(
                f"{issue.name!r} already names a part of every reply or outcome; rename the issue"
            )
    terms_of(scenario)  # refuses a scenario in which no deal is possible
    return scenario


def misfit_in_shared_spaces(task: Scenario) -> str | None:
    prices = task.ticks_down(task.budget) + 1
    if task.issues:
        return f"shared_spaces holds only payment days and support hours, and {task.name!r} has issues of its own"
    if prices <= SHARED_CHOICES[2] and task.rounds <= encoding.MIN_ROUND_SLOTS:
        return None
    return (
        f"shared_spaces holds {SHARED_CHOICES[2]} prices, from the target to the budget, and "
        f"{encoding.MIN_ROUND_SLOTS} rounds; {task.name!r} has {prices} and {task.rounds}"
    )


class TaskArguments(Settings):
    task: Annotated[Scenario, BeforeValidator(playable)] = Field(
        "single_issue",
        validate_default=True,
        description="`single_issue`, `multi_issue`, `adversarial`, the examples `castings` and `software`, "
        "or a scenario as a mapping or TOML file",
    )
    suppliers: Suppliers = Field(
        (SCRIPT,),
        description="`script`, `mixture`, a family of suppliers, or a list of them to draw from evenly",
    )

    @property
    def is_script(self) -> bool:
        return {*self.suppliers} == {SCRIPT}

    @property
    def is_purchase(self) -> bool:
        """Whether the scenario is anything but the three tasks, whose supplier is known to be the script."""
        return self.task not in map(load_scenario, TASKS)

    def training_defaults(self) -> dict[str, object]:
        return {"suppliers": [MIXTURE]} if self.is_purchase else {}

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        task, issues = self.task, issues_of(self.task)
        numbers = {issue.name: [*map(float, issue.values)] for issue in issues if issue.is_numeric}
        floor = task.floor[0] if {*self.suppliers} <= {SCRIPT, AGENT} else task.target
        return dict.fromkeys(("grade", "bound", "rapport", "welfare", "supplier_utility"), (0.0, 1.0)) | {
            "regret": (0.0, 1.0),
            "deal_price": (floor, task.budget),
            "net_price": (floor - task.span * sum(issue.weight[1] for issue in issues), task.budget),
            "savings": (task.opening[0] - task.budget, task.opening[1] - floor),
            "rounds": (1.0, task.rounds),
            "invalid_actions": (0.0, 2.0 * task.rounds),
            **{name: (min(values), max(values)) for name, values in numbers.items()},
        }

    def preset_kind(self) -> str | None:
        return "purchase" if self.is_purchase else None

    def metrics(self, declared: Sequence[Metric]) -> Sequence[Metric]:
        price = Metric(
            "deal_price", unit=money.sign_of(self.task.currency).strip(), decimals=self.task.places
        )
        terms = [Metric(issue.name) for issue in issues_of(self.task)]
        net = [dataclasses.replace(price, name="net_price", label="")] if terms else []
        return [
            shown
            for each in declared
            if each.name != "regret" or self.is_script  # only the script's bound is exact
            for shown in ([price, *net, *terms] if each.name == price.name else [each])
        ]


class DuelArguments(TaskArguments):
    suppliers: DuelSuppliers = Field(
        (AGENT,), description="`agent`, or the same simulated suppliers, who then answer in its place"
    )

    def training_defaults(self) -> dict[str, object]:
        return {}


class TextArguments(TaskArguments):
    prompt: Literal["full", "brief"] = Field(
        "full", description="`brief` leaves out the messages and the earlier offers, for small models"
    )

    @property
    def classifier(self) -> Callable[[str], str] | None:
        """What gives a message's tone, where a move has no field for it."""
        return None


class DuelTextArguments(DuelArguments, TextArguments):
    pass


class NegotiationArguments(TaskArguments):
    shared_spaces: bool = Field(
        False, description="use one padded action space for every task, and end observations with its mask"
    )

    @model_validator(mode="after")
    def _fits_shared_spaces(self) -> Self:
        if self.shared_spaces and (misfit := misfit_in_shared_spaces(self.task)):
            raise ValueError(misfit)
        return self


def by_family(arguments: TaskArguments) -> Breakdown | None:
    if arguments.is_script and not arguments.is_purchase:
        return None
    met = {*families.chances(arguments.suppliers)}
    if MIXTURE in arguments.suppliers or AGENT in met:  # a duel's league meets the mixture
        met |= FAMILIES.keys() - {*families.HELD_OUT}
    return Breakdown("suppliers", [*FAMILIES], FAMILIES.keys() - met, "plain", ("grade", "deal"))
