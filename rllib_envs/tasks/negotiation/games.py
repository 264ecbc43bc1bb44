"""Both negotiation games as batches of numeric episodes."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.core.game import Game, TurnGame
from rllib_envs.core.settings import Settings
from rllib_envs.tasks.negotiation import bound, contracts, duel_rules, encoding, rules
from rllib_envs.tasks.negotiation.scenario import Scenario, load_scenario
from rllib_envs.utils.errors import refuse_unknown

SHARED_CHOICES = (encoding.MOVES, encoding.TONES, 36, len(contracts.DAYS), len(contracts.HOURS))


def _playable(task: object) -> Scenario:
    scenario = load_scenario(task)
    bound.terms_of(scenario)  # refuses a scenario in which no deal is possible
    return scenario


def _misfit_in_shared_spaces(task: Scenario) -> str | None:
    prices = task.ticks_down(task.budget) + 1
    if prices <= SHARED_CHOICES[2] and task.rounds <= encoding.MIN_ROUND_SLOTS:
        return None
    return (
        f"shared_spaces holds {SHARED_CHOICES[2]} prices, from the target to the budget, and "
        f"{encoding.MIN_ROUND_SLOTS} rounds; {task.name!r} has {prices} and {task.rounds}"
    )


class TaskArguments(Settings):
    task: Annotated[Scenario, BeforeValidator(_playable)] = Field(
        "single_issue",
        validate_default=True,
        description="`single_issue`, `multi_issue`, `adversarial`, or a scenario as a mapping or TOML file",
    )

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        task = self.task
        return dict.fromkeys(("grade", "bound", "rapport", "welfare", "supplier_utility"), (0.0, 1.0)) | {
            "regret": (0.0, 1.0),
            "deal_price": (task.floor[0], task.budget),
            "savings": (task.opening[0] - task.budget, task.opening[1] - task.floor[0]),
            "rounds": (1.0, task.rounds),
            "invalid_actions": (0.0, 2.0 * task.rounds),
        }


class NegotiationArguments(TaskArguments):
    shared_spaces: bool = Field(
        False, description="use one padded action space for every task, and end observations with its mask"
    )

    @model_validator(mode="after")
    def _fits_shared_spaces(self) -> Self:
        if self.shared_spaces and (misfit := _misfit_in_shared_spaces(self.task)):
            raise ValueError(misfit)
        return self


class Bargaining(Game):
    """What the two games have in common."""

    def __init__(self, scenario: Scenario, size: int, outcome: np.dtype[Any], shared_spaces: bool) -> None:
        self.scenario = scenario
        self.terms = bound.terms_of(scenario).copy()
        terms = self.terms[0]
        issues = int(terms["day_options"]), int(terms["hour_options"])
        options = (encoding.MOVES, encoding.TONES, int(terms["budget"]) + 1, *issues)
        self.round_slots = encoding.round_slots(terms)
        # Which of move, tone, price, days and hours an action has.
        self.parts = [part for part in range(5) if part < 3 or shared_spaces or options[part] > 1]
        self.choices = SHARED_CHOICES if shared_spaces else tuple(options[part] for part in self.parts)
        self.mask_size = sum(self.choices) if shared_spaces else 0
        self.labels = {"task": np.broadcast_to(np.array(scenario.name, object), size)}
        self.label_values = {"task": (scenario.name,)}
        features = self.round_slots + encoding.FEATURES
        super().__init__(size, contracts.SLOT, outcome, features + self.mask_size)
        if shared_spaces:
            mask = [np.arange(padded) < real for padded, real in zip(SHARED_CHOICES, options, strict=True)]
            self.observations[:, features:] = np.concatenate(mask)

    def reset(self, options: Mapping[str, Any] | None = None) -> None:
        if options:
            refuse_unknown("reset option", options, [])
        _start(self.terms, self.slots, self.observations)

    def step(self, actions: Array) -> None:
        self.play(actions, decoded=False)

    @abstractmethod
    def play(self, actions: Array, decoded: bool) -> None:
        """Rows that are `decoded` already hold a move, a tone and a contract."""


class Negotiation(Bargaining):
    def __init__(self, arguments: NegotiationArguments, size: int) -> None:
        outcome = np.dtype(contracts.OUTCOME_FIELDS, align=True)
        super().__init__(arguments.task, size, outcome, arguments.shared_spaces)

    def play(self, actions: Array, decoded: bool) -> None:
        _play_rounds(self.terms, self.slots, actions, decoded, self.observations, self.rewards, self.outcomes)

    def advice_on_spaces(self) -> str:
        if misfit := _misfit_in_shared_spaces(self.scenario):
            return f", or train on this scenario itself ({misfit})"
        return ", or train with shared_spaces=true to move between tasks"


class Duel(Bargaining, TurnGame):
    agents = duel_rules.AGENTS

    def __init__(self, arguments: TaskArguments, size: int) -> None:
        super().__init__(arguments.task, size, np.dtype(duel_rules.OUTCOME_FIELDS, align=True), False)

    def play(self, actions: Array, decoded: bool) -> None:
        _play_turns(self.terms, self.slots, actions, decoded, self.observations, self.rewards, self.outcomes)

    def view_of(self, agent: int) -> Array:
        view = np.empty_like(self.observations)
        _view(self.terms, self.slots, agent, view)
        return view


@compiled
def _start(terms: Array, slots: Array, observations: Array) -> None:
    for index in range(len(slots)):
        contracts.start(terms[0], slots[index])
    _view(terms, slots, duel_rules.BUYER, observations)


@compiled
def _view(terms: Array, slots: Array, agent: int, observations: Array) -> None:
    for index in range(len(slots)):
        encoding.observe(terms[0], slots[index], agent, observations[index])


@compiled
def _move(terms: Record, slot: Record, action: Array, decoded: bool) -> tuple[int, int, int, int, int]:
    if decoded:
        return action[0], action[1], action[2], action[3], action[4]
    return encoding.decode(terms, slot, action)


@compiled
def _play_rounds(
    all_terms: Array,
    slots: Array,
    actions: Array,
    decoded: bool,
    observations: Array,
    rewards: Array,
    outcomes: Array,
) -> None:
    terms = all_terms[0]
    for index in range(len(slots)):
        slot, outcome = slots[index], outcomes[index]
        if slot.done:
            contracts.start(terms, slot)
        else:
            rules.play_round(terms, slot, *_move(terms, slot, actions[index], decoded))
        if slot.done:
            contracts.write_outcome(terms, slot, bound.clairvoyant_grade(terms, slot), outcomes, index)
        rewards[index, 0] = outcome.grade if slot.done else 0.0
        encoding.observe(terms, slot, duel_rules.BUYER, observations[index])


@compiled
def _play_turns(
    all_terms: Array,
    slots: Array,
    actions: Array,
    decoded: bool,
    observations: Array,
    rewards: Array,
    outcomes: Array,
) -> None:
    terms = all_terms[0]
    for index in range(len(slots)):
        slot, outcome = slots[index], outcomes[index]
        if slot.done:
            contracts.start(terms, slot)
        else:
            duel_rules.play_turn(terms, slot, *_move(terms, slot, actions[index], decoded))
        if slot.done:
            duel_rules.write_outcome(terms, slot, outcomes, index)
        rewards[index, duel_rules.BUYER] = outcome.grade if slot.done else 0.0
        rewards[index, duel_rules.SUPPLIER] = outcome.supplier_utility if slot.done else 0.0
        encoding.observe(terms, slot, slot.current_player, observations[index])
