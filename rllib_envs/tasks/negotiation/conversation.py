"""A negotiation as its buyer knows it, and the two functions between that and a policy's numbers."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import Self

from rllib_envs.core.compiled import Array, Record
from rllib_envs.core.game import whole_numbers
from rllib_envs.core.settings import lower_keys
from rllib_envs.tasks.negotiation import contracts, encoding, language, rules
from rllib_envs.tasks.negotiation.arguments import NegotiationArguments
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, REJECT, STANDARD
from rllib_envs.tasks.negotiation.duel_rules import BUYER
from rllib_envs.tasks.negotiation.games import Negotiation
from rllib_envs.tasks.negotiation.language import Terms
from rllib_envs.tasks.negotiation.scenario import issues_of
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.replies import lower_fields, snake_case
from rllib_envs.utils.errors import InputError, refuse_unknown

FEELINGS = (*language.HINTS.values(), "insulted")


@dataclasses.dataclass(frozen=True)
class Move:
    """What a buyer does in one round.

    Args:
        move_type: `make_offer`, `bundle`, `accept` or `reject`. `decode` gives `invalid` for an action that is.
        terms: For an offer or a bundle, the `price` and each issue's value.
        tone: `warm`, `neutral` or `firm`.
    """

    move_type: str
    terms: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    tone: str = "neutral"


class Conversation:
    """What has been said so far. It holds none of the supplier's secrets, and never changes: `after` gives the next.

    Args:
        task: A scenario, as the envs' `task` takes it.
        opening: The supplier's first quote: a price, or a mapping with the `price` and the issues' values.
        worth: By issue, the money that its last value is worth to you over its first. By default, mid-range.
        shared_spaces: Whether the policy was trained with that argument.

    Raises:
        InputError: A quote, a move or an issue's name is not one of this scenario's.
    """

    def __init__(
        self,
        task: object,
        opening: object,
        worth: Mapping[str, float] | None = None,
        shared_spaces: bool = False,
    ) -> None:
        arguments = NegotiationArguments.parse({"task": task, "shared_spaces": shared_spaces}, "conversation")
        self.scenario, self.game = arguments.task, Negotiation(arguments, 1)
        self.slots = np.zeros(1, contracts.SLOT)
        self.notes: list[str] = []  # where the last thing said is outside what the scenario can produce
        self._set_worth({snake_case(name): amount for name, amount in lower_keys(worth or {}).items()})
        price, package = self._read_quote(opening, STANDARD)
        self._slot["opening"] = price
        contracts.open_talks(self._slot)
        self._slot["quote_package"] = package
        if not self._terms["opening"][0] <= price <= self._terms["opening"][1]:
            low, high = map(self.scenario.money, self.scenario.opening)
            self.notes.append(f"The scenario's supplier opens between {low} and {high}.")
        if package != STANDARD:
            self.notes.append("The scenario's supplier opens on its standard terms.")

    @property
    def _slot(self) -> Record:
        return self.slots[0]

    @property
    def _terms(self) -> Record:
        return self.game.terms[0]

    @property
    def round(self) -> int:
        """Counting from 1."""
        return int(self._slot["round"]) + 1

    @property
    def quote(self) -> Terms:
        """The supplier's standing terms."""
        return language.terms_for(self.scenario, self._slot["quote"], self._slot["quote_package"])

    @property
    def rapport(self) -> str:
        return language.HINTS[contracts.rapport_hint(self._slot["rapport"])]

    def net_price(self, terms: Mapping[str, object]) -> float:
        """The price of these terms, less what they are worth to you."""
        price, package = self._read(terms)
        return price - self.scenario.span * contracts.extras_worth(self._terms, self._slot, package)

    def grade(self, move: Move) -> float:
        """The grade of a deal that closes on this move."""
        slot = self._after_move(move)[0]._slot
        side = "quote" if move.move_type == language.MOVES[ACCEPT] else "offer"
        contracts.close(slot, slot[side], slot[f"{side}_package"])
        return contracts.grade(self._terms, slot)

    def after(self, move: Move, quote: object = None, feel: str | None = None) -> Self:
        """The conversation one round on, once you have made this move and the supplier has answered it.

        Args:
            move: What you did.
            quote: The supplier's new quote, in the same forms as `opening`. Issues that it leaves out are those
                of your bundle, or else of the last quote. By default, the last quote stands.
            feel: `insulted` if your offer gave offence, or rapport as `positive`, `neutral` or `negative`.
                By default it follows from your tones, and an offer insults if every supplier would be insulted.
        """
        refuse_unknown("feel", filter(None, [feel]), FEELINGS)
        if self.round == self.scenario.rounds:
            raise InputError(f"the scenario has {self.scenario.rounds} rounds, and that was the last")
        later, kind, tone = self._after_move(move)
        slot, is_offer = later._slot, kind in (contracts.MAKE_OFFER, BUNDLE)
        if feel == "insulted" and not is_offer:
            raise InputError("only an offer can insult; say negative instead")
        if kind == ACCEPT and slot["quote"] <= self._terms["budget"]:
            raise InputError("accepting ends the talks")
        if kind not in (ACCEPT, contracts.INVALID):  # which use up the round, and do no more
            later._take_in(kind, tone, feel)
        if quote is not None:
            expected = slot["offer_package" if kind == BUNDLE else "quote_package"]
            price, package = later._read_quote(quote, expected)
        else:
            price, package = slot["quote"], slot["quote_package"]
        if kind not in (ACCEPT, contracts.INVALID) or (price, package) != (
            slot["quote"],
            slot["quote_package"],
        ):
            contracts.place_quote(slot, price, package)
        rules.end_round(self._terms, slot)
        return later

    def _after_move(self, move: Move) -> tuple[Self, int, int]:
        refuse_unknown("move", [move.move_type], (*language.MOVES, "invalid"))
        refuse_unknown("tone", [move.tone], language.TONES)
        later = copy.copy(self)
        later.slots, later.notes = self.slots.copy(), []
        later._slot["insulted"] = False
        kind = language.MOVES.index(move.move_type) if move.move_type in language.MOVES else contracts.INVALID
        if kind in (contracts.MAKE_OFFER, BUNDLE):
            price, package = self._read(move.terms)
            if not 0 < price <= self.scenario.budget:
                raise InputError(
                    f"an offer must be above 0 and at most {self.scenario.money(self.scenario.budget)}"
                )
            contracts.place_offer(later._slot, self.scenario.ticks_down(price), package)
        later._slot["move"], later._slot["tone"] = kind, (tone := language.TONES.index(move.tone))
        return later, kind, tone

    def _take_in(self, kind: int, tone: int, feel: str | None) -> None:
        slot = self._slot
        calm, hurt = (rules.next_rapport(slot["rapport"], kind, tone, flag) for flag in (False, True))
        if kind != REJECT:
            hints = [language.HINTS[contracts.rapport_hint(each)] for each in (calm, hurt)]
            is_sure = rules.insults(self._terms, slot["offer"], self._least_cost(slot["offer_package"]))
            is_implied = feel == hints[1] and (is_sure or feel != hints[0])
            slot["insulted"] = feel == "insulted" or is_implied or (is_sure and feel is None)
        slot["rapport"] = rapport = hurt if slot["insulted"] else calm
        if feel in language.HINTS.values():
            fitting = [
                n
                for n in range(contracts.FULL_RAPPORT + 1)
                if language.HINTS[contracts.rapport_hint(n)] == feel
            ]
            slot["rapport"] = min(fitting, key=lambda each: abs(each - rapport))
        if not slot["insulted"]:
            rules.note_concessions(self._terms, slot, kind, tone)
        if slot["rapport"] <= rules.WALK_AWAY_RAPPORT:
            self.notes.append("A supplier who takes offence would have walked away by now.")

    def _least_cost(self, package: int) -> float:
        luckiest = self.slots.copy()[0]
        luckiest["floor"], luckiest["cost"] = self._terms["floor"][0], self._terms["cost"][:, 0]
        return contracts.cost(self._terms, luckiest, package)

    def _set_worth(self, worth: Mapping[str, float]) -> None:
        issues, span = issues_of(self.scenario), self.scenario.span
        refuse_unknown("issue", worth, [issue.key for issue in issues])
        for issue in issues:
            low, high = (span * end for end in issue.weight)
            amount = worth.get(issue.key, (low + high) / 2)
            if not (isinstance(amount, int | float) and 0 <= amount < np.inf):
                raise InputError(f"the worth of {issue.name} must be an amount from 0 up, not {amount!r}")
            if not low - 1e-9 * span <= amount <= high + 1e-9 * span:
                shown = " to ".join(self.scenario.money(self.scenario.rounded(end)) for end in (low, high))
                self.notes.append(f"In the scenario, {issue.name} is worth {shown}.")
            self._slot["weight"][issue.place] = amount / span
        self._slot["total_weight"] = self._slot["weight"].sum()

    def _read(self, terms: Mapping[str, object]) -> tuple[float, int]:
        try:
            return language.read_terms(terms, self.scenario, from_person=True)
        except InvalidReply as problem:
            raise InputError(str(problem)) from None

    def _read_quote(self, quote: object, package: int) -> tuple[int, int]:
        usual = lower_fields(language.terms_for(self.scenario, 0, package)) | {"price": None}
        price, package = self._read(
            usual | (lower_fields(quote) if isinstance(quote, Mapping) else {"price": quote})
        )
        scenario, top = self.scenario, max(self.scenario.worst, self.scenario.opening[1])
        top += scenario.span * sum(issue.cost[1] for issue in issues_of(scenario))
        if not scenario.target / 5 <= price <= 5 * top:
            raise InputError(f"{scenario.money(price)} is far from the scenario's prices; is it mistyped?")
        if (ticks := scenario.ticks_up(price)) != scenario.ticks_down(price):
            self.notes.append(
                f"Prices move in ticks, so that counts as {scenario.money(scenario.price_at(ticks))}."
            )
        return ticks, package


def encode(conversation: Conversation) -> Array:
    """The observation that `Negotiation-v0` gives its buyer after the same moves and quotes.

    Args:
        conversation: What has been said so far.
    """
    observation: Array = conversation.game.observations[0].copy()  # which ends with any mask
    encoding.observe(conversation._terms, conversation._slot, BUYER, observation)
    return observation


def decode(conversation: Conversation, action: Array | Sequence[int]) -> Move:
    """The move that `Negotiation-v0` plays for an action.

    Args:
        conversation: What has been said so far.
        action: A policy's action, as in the env's action space.
    """
    numbers = whole_numbers(action, (len(conversation.game.choices),)).astype(np.int64)
    return move_of(conversation, *encoding.decode(conversation._terms, conversation._slot, numbers))


def move_of(conversation: Conversation, kind: int, tone: int, price: int, package: int) -> Move:
    if kind == contracts.INVALID:
        return Move("invalid")
    terms = language.offered_terms(conversation.scenario, kind, price, package)
    return Move(language.MOVES[kind], terms, language.TONES[tone])
