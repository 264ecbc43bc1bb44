"""Both negotiation games as batches of numeric episodes."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing
from rllib_envs.core.fields import Field
from rllib_envs.core.game import Game, TurnGame
from rllib_envs.tasks.negotiation import (
    bound,
    contracts,
    duel_rules,
    encoding,
    families,
    fields,
    packages,
    rules,
    supplier,
)
from rllib_envs.tasks.negotiation.arguments import (
    SHARED_CHOICES,
    DuelArguments,
    NegotiationArguments,
    TaskArguments,
    misfit_in_shared_spaces,
)
from rllib_envs.tasks.negotiation.issues import NO_DEAL
from rllib_envs.tasks.negotiation.scenario import issues_of
from rllib_envs.tasks.negotiation.terms import with_suppliers
from rllib_envs.utils.errors import refuse_unknown

_Kernel = Callable[[Array, Array, Array, bool, Array, Array, Array, Array], None]


class Bargaining(Game):
    """What the two games have in common."""

    outcome_fields: Sequence[tuple[str, str]]

    def __init__(
        self, arguments: TaskArguments, size: int, horizon: int, shared_spaces: bool = False
    ) -> None:
        scenario, chances = arguments.task, families.chances(arguments.suppliers)
        self.scenario, self.suppliers, issues = scenario, arguments.suppliers, issues_of(scenario)
        self.terms = with_suppliers(scenario, chances, horizon)
        terms = self.terms[0]
        first = encoding.MOVES, encoding.TONES, int(terms["budget"]) + 1
        self.choices = (*first, *(len(issue.values) for issue in issues))
        if shared_spaces:
            self.choices, self.mask_size = SHARED_CHOICES, sum(SHARED_CHOICES)
            terms["issues"], terms["part"][:2] = 2, (3, 4)
        self.round_slots, self._packages = encoding.round_slots(terms), int(terms["packages"])
        features = self.round_slots + encoding.feature_count(terms)
        self._in_words = [
            (issue, np.array([*map(str, issue.values), NO_DEAL], object))
            for issue in issues
            if not issue.is_numeric
        ]
        self.labels = {issue.name: np.full(size, NO_DEAL, object) for issue, _ in self._in_words}
        self.labels["task"] = np.broadcast_to(np.array(scenario.name, object), size)
        self.label_values = {issue.name: tuple(words) for issue, words in self._in_words}
        self.label_values["task"] = (scenario.name,)
        self._families = np.array([*chances], object)
        if len(chances) > 1:
            self.labels[families.LABEL] = np.full(size, self._families[0], object)
            self.label_values[families.LABEL] = tuple(chances)
        super().__init__(size, contracts.SLOT, self._named_outcome(), features + self.mask_size)
        self._written = self.outcomes.view(self._written_outcome())
        if shared_spaces:
            options = (*first, *terms["options"][:2])
            mask = [np.arange(padded) < real for padded, real in zip(SHARED_CHOICES, options, strict=True)]
            self.observations[:, features:] = np.concatenate(mask)

    def _written_outcome(self) -> np.dtype[np.void]:
        """This type is the same for every scenario, so that the rules are compiled once."""
        return np.dtype([*self.outcome_fields, contracts.AGREED], align=True)

    def _named_outcome(self) -> np.dtype[np.void]:
        written = self._written_outcome()
        named = {name: field[:2] for name, field in (written.fields or {}).items()}
        kind, start = named.pop(contracts.AGREED[0])
        for issue in filter(lambda issue: issue.is_numeric, issues_of(self.scenario)):
            named[issue.name] = kind.base, start + issue.place * kind.base.itemsize
        formats, offsets = zip(*named.values(), strict=True)
        return np.dtype(
            {"names": [*named], "formats": formats, "offsets": offsets, "itemsize": written.itemsize}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._written = self.outcomes.view(self._written_outcome())

    def room(self) -> Array:
        """For lists of packages. It can be large, and so is not kept."""
        return packages.room_for(self._packages)

    def refusal(self, slot: int) -> str | None:
        error = self.slots["error"][slot]
        return contracts.ERRORS[error][1] or "that is not one of the moves" if error else None

    def observation_fields(self, agent: int = 0) -> list[Field]:
        return fields.observed(self.scenario, self.terms[0], agent, self.mask_size)

    def action_fields(self, agent: int = 0) -> list[Field]:
        return fields.chosen(self.scenario, self.terms[0], agent, self.choices)

    def reset(self, options: Mapping[str, object] | None = None) -> None:
        if options:
            refuse_unknown("reset option", options, [])
        _start(self.terms, self.slots, self.observations)

    def step(self, actions: Array) -> None:
        self.play(actions, decoded=False)

    def play(self, actions: Array, decoded: bool) -> None:
        """Rows that are `decoded` already hold a move, a tone, a price and a package."""
        self._kernel()(
            self.terms,
            self.slots,
            actions,
            decoded,
            self.observations,
            self.rewards,
            self._written,
            self.room(),
        )
        if len(self._families) > 1:
            self.labels[families.LABEL][:] = self._families[self.slots["family"]]
        for issue, words in self._in_words:
            positions = contracts.positions(self.slots["deal_package"], issue.place)
            self.labels[issue.name][:] = words[
                np.where(self.slots["ending"] == contracts.DEAL, positions, -1)
            ]

    @abstractmethod
    def _kernel(self) -> _Kernel:
        """A game's kernel is the compiled function that steps every slot."""


class Negotiation(Bargaining):
    outcome_fields = contracts.OUTCOME_FIELDS

    def __init__(self, arguments: NegotiationArguments, size: int) -> None:
        super().__init__(arguments, size, arguments.task.rounds, arguments.shared_spaces)

    def like(self, size: int) -> "Negotiation":
        """Another batch of the same game."""
        arguments = {
            "task": self.scenario,
            "suppliers": self.suppliers,
            "shared_spaces": bool(self.mask_size),
        }
        return Negotiation(NegotiationArguments.parse(arguments, "game"), size)

    def _kernel(self) -> _Kernel:
        return _play_rounds

    def advice_on_spaces(self) -> str:
        if misfit := misfit_in_shared_spaces(self.scenario):
            return f", or train on this scenario itself ({misfit})"
        return ", or train with shared_spaces=true to move between tasks"


class Duel(Bargaining, TurnGame):
    agents = duel_rules.AGENTS
    outcome_fields = duel_rules.OUTCOME_FIELDS

    def __init__(self, arguments: DuelArguments, size: int) -> None:
        # A simulated supplier has made all its concessions by the buyer's last sure turn.
        super().__init__(arguments, size, duel_rules.last_sure_round(arguments.task.rounds))

    def _kernel(self) -> _Kernel:
        return _play_turns

    def view_of(self, agent: int) -> Array:
        view = np.empty_like(self.observations)
        _view(self.terms, self.slots, agent, view)
        return view


@borrowing
def begin(terms: Record, slot: Record) -> None:
    contracts.start(terms, slot)
    supplier.draw(terms, slot)


@borrowing
def _start(terms: Array, slots: Array, observations: Array) -> None:
    for index in range(len(slots)):
        begin(terms[0], slots[index])
    _view(terms, slots, duel_rules.BUYER, observations)


@borrowing
def _view(terms: Array, slots: Array, agent: int, observations: Array) -> None:
    for index in range(len(slots)):
        encoding.observe(terms[0], slots[index], agent, observations[index])


@borrowing
def _move(terms: Record, slot: Record, action: Array, decoded: bool) -> tuple[int, int, int, int]:
    if decoded:
        return action[0], action[1], action[2], action[3]
    return encoding.decode(terms, slot, action)


@borrowing
def _play_rounds(
    all_terms: Array,
    slots: Array,
    actions: Array,
    decoded: bool,
    observations: Array,
    rewards: Array,
    outcomes: Array,
    room: Array,
) -> None:
    terms = all_terms[0]
    for index in range(len(slots)):
        slot, outcome = slots[index], outcomes[index]
        if slot.done:
            begin(terms, slot)
        else:
            rules.play_round(terms, slot, *_move(terms, slot, actions[index], decoded))
        if slot.done:
            contracts.write_outcome(terms, slot, bound.clairvoyant_grade(terms, slot, room), outcomes, index)
        rewards[index, 0] = outcome.grade if slot.done else 0.0
        encoding.observe(terms, slot, duel_rules.BUYER, observations[index])


@borrowing
def _play_turns(
    all_terms: Array,
    slots: Array,
    actions: Array,
    decoded: bool,
    observations: Array,
    rewards: Array,
    outcomes: Array,
    room: Array,
) -> None:
    terms = all_terms[0]
    for index in range(len(slots)):
        slot, outcome = slots[index], outcomes[index]
        if slot.done:
            begin(terms, slot)
        else:
            duel_rules.play_turn(terms, slot, *_move(terms, slot, actions[index], decoded))
        if slot.done:
            duel_rules.write_outcome(terms, slot, room, outcomes, index)
        rewards[index, duel_rules.BUYER] = outcome.grade if slot.done else 0.0
        rewards[index, duel_rules.SUPPLIER] = outcome.supplier_utility if slot.done else 0.0
        encoding.observe(terms, slot, slot.current_player, observations[index])
