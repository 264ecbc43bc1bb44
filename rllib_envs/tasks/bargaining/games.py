"""Sessions of alternating offers, as batches of episodes. A step is one decision, and the offers until the next."""

from collections.abc import Mapping

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.core.fields import Field
from rllib_envs.core.game import Game, TurnGame
from rllib_envs.core.streams import integer, log_uniform
from rllib_envs.tasks.bargaining import domains, encoding, opponents, tactics
from rllib_envs.tasks.bargaining.arguments import BargainingArguments, DuelArguments
from rllib_envs.tasks.bargaining.domains import MAX_ISSUES, MAX_VALUES, MEASURES
from rllib_envs.tasks.bargaining.encoding import FEWEST_ROUNDS, MOST_ROUNDS
from rllib_envs.tasks.bargaining.tactics import GAIN, HEARD, SENT
from rllib_envs.utils.errors import refuse_unknown

# `origin` is the stream as the session began, from which it can be played again.
_SLOT = [
    ("origin", "u8"),
    *((name, "i8") for name in ("deadline", "opener", "turn", "invalid_actions")),
    ("agreed", "?"),
    ("was_refused", "?"),
]
_OUTCOME = [("agreement", "?"), *((name, "f8") for name in (*MEASURES, "rounds", "invalid_actions"))]
_NEW_SIDE = np.zeros(1, tactics.SIDE)


class Sessions(Game):
    """What the two games have in common. `offers` has each session's outcomes, in the order that they were offered."""

    choices = tactics.CHOICES

    def __init__(self, arguments: DuelArguments, size: int) -> None:
        super().__init__(size, _SLOT, np.dtype(_OUTCOME, align=True), encoding.SIZE)
        self.arguments, self._chances = arguments, np.array(arguments.chances(), np.float64)
        self.domains, self.scripts = np.zeros(size, domains.DOMAIN), np.zeros(size, opponents.SCRIPT)
        self.sides, self._counts = (
            np.zeros((size, 2), tactics.SIDE),
            np.zeros((size, 2, MAX_ISSUES, MAX_VALUES)),
        )
        self.offers = np.zeros((size, 2 * (arguments.rounds or MOST_ROUNDS)), np.int16)
        self._views = np.zeros((size, 2, encoding.SIZE), np.float32)
        self._tables = np.zeros((2, tactics.ROWS, domains.MOST_OUTCOMES))  # which every slot uses in turn

    def observation_fields(self, agent: int = 0) -> list[Field]:
        return encoding.FIELDS

    def action_fields(self, agent: int = 0) -> list[Field]:
        levels = np.linspace(0, 1, tactics.LEVELS).round(2).tolist()
        return [
            Field("level", "the target, from the best offer so far to the best outcome", options=levels),
            Field("style", "which outcomes above the target it offers", options=tactics.STYLES),
        ]

    def refusal(self, slot: int) -> str | None:
        is_refused = self.slots["was_refused"][slot]
        return "there is no such level or style, so it holds out for its best outcome" if is_refused else None

    def reset(self, options: Mapping[str, object] | None = None) -> None:
        refuse_unknown("reset option", options or (), [])
        self.slots["done"] = True
        self.step(np.zeros((self.size, 2), np.int64))

    def step(self, actions: Array) -> None:
        state = self.domains, self.scripts, self.sides, self._counts, self.offers, self._views
        _step(self.slots, *state, self._tables, self.arguments.rounds or 0, self._chances, actions)
        _settle(self.slots, self.domains, self.offers, self.outcomes, self.rewards)
        self.observations[:] = self._views[np.arange(self.size), self.slots["current_player"]]


class Bargaining(Sessions):
    def __init__(self, arguments: BargainingArguments, size: int) -> None:
        super().__init__(arguments, size)
        self._families = np.array([*opponents.FAMILIES], object)
        self.label_values = {"opponent_family": (*opponents.FAMILIES,)}
        self.labels = {"opponent_family": self._families[self.scripts["family"]]}

    def step(self, actions: Array) -> None:
        super().step(actions)
        self.labels["opponent_family"][:] = self._families[self.scripts["family"]]


class Duel(Sessions, TurnGame):
    agents = ("negotiator_0", "negotiator_1")

    def view_of(self, agent: int) -> Array:
        """It is as at the agent's latest decision."""
        return self._views[:, agent]


@borrowing
def _step(
    slots: Array,
    all_domains: Array,
    scripts: Array,
    sides: Array,
    counts: Array,
    offers: Array,
    views: Array,
    tables: Array,
    rounds: int,
    chances: Array,  # of each family of opponent, and none in a duel
    actions: Array,
) -> None:
    for index in range(len(slots)):
        slot, domain = slots[index], all_domains[index]
        if slot.done:
            _start(slot, domain, rounds)
            if len(chances):
                opponents.draw(slot, scripts[index], chances)
            sides[index, 0] = sides[index, 1] = _NEW_SIDE[0]
            counts[index].fill(0.0)
            views[index].fill(0.0)
        else:
            side = sides[index, slot.current_player]
            slot.was_refused = not tactics.decide(side, actions[index, 0], actions[index, 1])
            slot.invalid_actions += slot.was_refused
        _lay_out(slot, domain, sides[index], offers[index], tables)
        _play(
            slot, domain, scripts[index], len(chances) > 0, sides[index], counts[index], offers[index], tables
        )
        seat, sizes = slot.current_player, domain.sizes[: domain.issues]
        encoding.observe(
            sides[index, seat], sizes, counts[index, seat], tables[seat], domain.outcomes, views[index, seat]
        )


@borrowing
def _start(slot: Record, domain: Record, rounds: int) -> None:
    slot.origin = slot.stream
    slot.done = slot.agreed = slot.was_refused = False
    slot.turn = slot.invalid_actions = 0
    domains.generate(slot, domain)
    drawn = round(log_uniform(slot, FEWEST_ROUNDS, MOST_ROUNDS))
    slot.deadline, slot.opener = rounds or drawn, integer(slot, 0, 1)


@borrowing
def _lay_out(slot: Record, domain: Record, sides: Array, offers: Array, tables: Array) -> None:
    """Making the tables again at each step costs less than keeping a pair for every slot."""
    for seat in range(2):
        scale, sizes = 1 / (1 - domain.reserved[seat]), domain.sizes[: domain.issues]
        domains.add_up(sizes, domain.worth[seat], -domain.reserved[seat] * scale, scale, tables[seat, GAIN])
        for outcome in range(domain.outcomes):
            tables[seat, SENT, outcome] = tables[seat, HEARD, outcome] = 0.0
        sides[seat].is_rated = False
    for turn in range(slot.turn):
        seat = (slot.opener + turn) % 2
        tables[seat, SENT, offers[turn]] += 1
        tables[1 - seat, HEARD, offers[turn]] += 1


@borrowing
def _play(
    slot: Record,
    domain: Record,
    script: Record,
    is_scripted: bool,
    sides: Array,
    counts: Array,
    offers: Array,
    tables: Array,
) -> None:
    """Plays until a policy has to decide, or the session is over."""
    sizes = domain.sizes[: domain.issues]
    while True:
        seat = (slot.opener + slot.turn) % 2
        side, other = sides[seat], 1 - seat
        side.turn, side.left = slot.turn, 2 * slot.deadline - 1 - slot.turn
        if is_scripted and seat == 1:
            move = opponents.move(slot, script, side, sizes, counts[seat], tables[seat], domain.outcomes)
        elif tactics.is_due(side):
            slot.current_player = seat
            return
        else:
            move = tactics.move(side, sizes, counts[seat], tables[seat], domain.outcomes)
        if move == tactics.ACCEPT or side.left == 0:
            slot.done, slot.agreed = True, move == tactics.ACCEPT
            return
        tactics.send(side, tables[seat], move)
        tactics.hear(sides[other], sizes, counts[other], tables[other], move, tables[other, GAIN, move])
        offers[slot.turn] = move
        slot.turn += 1


@compiled
def _settle(slots: Array, all_domains: Array, offers: Array, outcomes: Array, rewards: Array) -> None:
    for index in range(len(slots)):
        slot, domain, outcome = slots[index], all_domains[index], outcomes[index]
        ours = theirs = 0.0
        if slot.done:
            utilities, ours, theirs = domains.utilities_of(domain), domain.reserved[0], domain.reserved[1]
            if slot.agreed:
                deal = offers[index, slot.turn - 1]
                ours, theirs = min(utilities[0, deal], 1.0), min(utilities[1, deal], 1.0)
            measures = domains.measure(
                domains.frontier_of(utilities, domain.reserved), domain.reserved, ours, theirs
            )
            outcome.utility, outcome.opponent_utility, outcome.welfare = measures[:3]
            outcome.pareto_distance, outcome.nash_distance = measures[3:]
            outcome.agreement, outcome.rounds = slot.agreed, slot.turn // 2 + 1
            outcome.invalid_actions = slot.invalid_actions
        for seat in range(rewards.shape[1]):
            rewards[index, seat] = theirs if seat else ours
