"""The market, and one seat in it, as batches of numeric episodes."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.core.fields import Field
from rllib_envs.core.game import Game, TurnGame
from rllib_envs.tasks.sourcing import encoding, rules, theory
from rllib_envs.tasks.sourcing.arguments import MarketArguments, SeatArguments
from rllib_envs.tasks.sourcing.rules import BASE, BUYER, SPAN, TICKS
from rllib_envs.utils.errors import refuse_unknown

_EXPECTED = [("expected_reward", "f8"), ("bound", "f8"), ("regret", "f8")]
_Theory = tuple[Array, Array, Array, int]  # a `Theory`'s fields, as compiled code takes them


class Auction(Game):
    """What the two games have in common."""

    def __init__(self, arguments: MarketArguments, size: int, outcome: list[tuple[str, str]]) -> None:
        self.arguments, self.terms = arguments, arguments.terms()
        self.choices = (TICKS + 1, len(rules.DAYS))[: 1 + (arguments.task == "scored")]
        super().__init__(size, rules.SLOT, np.dtype(outcome, align=True), encoding.SIZE)

    @property
    def action_shape(self) -> tuple[int, ...]:
        return (len(self.choices),)

    def observation_fields(self, agent: int = 0) -> list[Field]:
        return encoding.fields(self.seat_of(agent))

    def action_fields(self, agent: int = 0) -> list[Field]:
        steps = range(0, SPAN + 1, SPAN // TICKS)
        amount = Field(
            "markup", "what is added to net cost, once that is rounded up to a tick", options=[*steps]
        )
        if self.seat_of(agent) == BUYER:
            amount = Field("reserve", "the highest net price", options=[BASE + step for step in steps])
        return [amount, Field("payment_days", "a buyer's is ignored", options=[*rules.DAYS])][
            : len(self.choices)
        ]

    def reset(self, options: Mapping[str, object] | None = None) -> None:
        refuse_unknown("reset option", options or (), [])
        self.slots["done"] = True
        self.step(np.zeros((self.size, len(self.choices)), np.int64))

    def step(self, actions: Array) -> None:
        self.play(actions, TICKS)

    def refresh(self) -> None:
        """Shows the first agent its episodes again, once their draws have been replaced."""
        _view(self.terms, self.slots, self.seat_of(0), self.observations)

    @abstractmethod
    def seat_of(self, agent: int) -> int: ...

    @abstractmethod
    def play(self, actions: Array, most: int) -> None:
        """With markups of at most `most` ticks."""


class Market(Auction, TurnGame):
    def __init__(self, arguments: MarketArguments, size: int) -> None:
        self.agents = arguments.agents
        super().__init__(arguments, size, rules.OUTCOME_FIELDS)

    def seat_of(self, agent: int) -> int:
        return agent - self.arguments.has_buyer

    def play(self, actions: Array, most: int) -> None:
        _play_turns(self.terms, self.slots, actions, most, self.observations, self.rewards, self.outcomes)

    def view_of(self, agent: int) -> Array:
        view = np.empty_like(self.observations)
        _view(self.terms, self.slots, self.seat_of(agent), view)
        return view


class Seat(Auction):
    """Against `equilibrium` scripts. An episode is one decision."""

    arguments: SeatArguments

    def __init__(self, arguments: SeatArguments, size: int) -> None:
        beats = [] if arguments.seat == BUYER else [("beat_cost_plus", "?")]
        super().__init__(arguments, size, [*rules.OUTCOME_FIELDS, *_EXPECTED, *beats])
        self._expected = np.zeros((size, 3))  # of the action, of the best one, and of `cost_plus`

    def seat_of(self, agent: int) -> int:
        return self.arguments.seat

    def play(self, actions: Array, most: int) -> None:
        seat, outcomes, known = self.arguments.seat, self.outcomes, theory.theory_of(self.arguments)[:]
        _play_seat(self.terms, self.slots, seat, known, actions, most, self.rewards, outcomes, self._expected)
        _view(self.terms, self.slots, seat, self.observations)
        played, best, cost_plus = self._expected.T
        outcomes["expected_reward"], outcomes["bound"], outcomes["regret"] = played, best, best - played
        if seat != BUYER:
            outcomes["beat_cost_plus"] = played > cost_plus + 1e-12


@borrowing
def _view(terms: Array, slots: Array, seat: int, observations: Array) -> None:
    for index in range(len(slots)):
        encoding.observe(terms[0], slots[index], seat, observations[index])


@borrowing
def _play_turns(
    all_terms: Array,
    slots: Array,
    actions: Array,
    most: int,
    observations: Array,
    rewards: Array,
    outcomes: Array,
) -> None:
    terms = all_terms[0]
    for index in range(len(slots)):
        slot = slots[index]
        if slot.done:
            rules.start(terms, slot)
            for agent in range(rewards.shape[1]):
                rewards[index, agent] = 0.0
        else:
            rules.play(
                terms, slot, actions[index, 0], actions[index, 1] if terms.day_options > 1 else 0, most
            )
        if slot.done:
            rules.write_outcome(terms, slot, outcomes, index)
            for agent in range(rewards.shape[1]):
                rewards[index, agent] = rules.reward(slot, agent - terms.has_buyer)
        slot.current_player = slot.seat + terms.has_buyer
        encoding.observe(terms, slot, slot.seat, observations[index])


@compiled
def _expect(terms: Record, slot: Record, seat: int, known: _Theory, out: Array) -> None:
    _, prospects, purchases, markup = known
    if seat == BUYER:
        out[0] = 0.0 if slot.is_called_off else theory.expected_savings(purchases, slot.value, slot.reserve)
        out[1] = 0.0
        for reserve in range(TICKS + 1):
            out[1] = max(out[1], theory.expected_savings(purchases, slot.value, reserve))
        return
    table = prospects[slot.reserve]
    least = rules.supplier_cost(slot, seat, rules.best_days(terms, slot.day_cost[seat]))
    out[0] = theory.expected_profit(table, rules.supplier_cost(slot, seat, slot.days[seat]), slot.bid[seat])
    out[1] = theory.best_profit(terms, table, slot, seat)
    out[2] = theory.expected_profit(table, least, rules.ticks_up(least) + markup)


@compiled
def _play_seat(
    all_terms: Array,
    slots: Array,
    seat: int,
    known: _Theory,
    actions: Array,
    most: int,
    rewards: Array,
    outcomes: Array,
    expected: Array,
) -> None:
    terms = all_terms[0]
    for index in range(len(slots)):
        slot = slots[index]
        if slot.done:
            rules.start(terms, slot)
        else:
            rules.play(
                terms, slot, actions[index, 0], actions[index, 1] if terms.day_options > 1 else 0, most
            )
        while not slot.done and slot.seat != seat:
            amount, days = theory.equilibrium_move(terms, slot, known[0], known[2])
            rules.play(terms, slot, amount, days, TICKS)
        if slot.done:
            rules.write_outcome(terms, slot, outcomes, index)
            _expect(terms, slot, seat, known, expected[index])
        rewards[index, 0] = rules.reward(slot, seat)
