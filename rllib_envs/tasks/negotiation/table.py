"""One negotiation in words: the numeric game's rules, with a record of what was said."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Mapping

import numpy as np

from rllib_envs.adapters.gym_envs import outcome_of
from rllib_envs.core.compiled import Array, Record
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.negotiation import contracts, cues, duel_rules, encoding, language
from rllib_envs.tasks.negotiation.arguments import TextArguments
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, MAKE_OFFER, REJECT
from rllib_envs.tasks.negotiation.duel_rules import AGENTS, BUYER
from rllib_envs.tasks.negotiation.games import Bargaining
from rllib_envs.tasks.negotiation.language import Move, Terms
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.text.env import MAX_VALID_REPLIES
from rllib_envs.text.errors import InvalidReply
from rllib_envs.utils.errors import InputError

MAX_RELAYED_CHARACTERS = 1000
Offers = tuple[int, int, int]  # a package, and the least and the most price for it

ENDINGS = {contracts.DEAL: "deal", contracts.WALKED_AWAY: "walk_away", contracts.TIMED_OUT: "timeout"}


@dataclasses.dataclass(frozen=True)
class Exchange:
    round: int
    speaker: str
    move_type: str
    terms: Terms
    message: str


class Table:
    def __init__(self, game: Bargaining, arguments: TextArguments) -> None:
        self.game, self.scenario = game, game.scenario
        self._classify = arguments.classifier
        self.has_tone = self._classify is None  # as a field of a move
        self.is_brief = arguments.prompt == "brief"
        self.episode_id = ""
        self.exchanges: list[Exchange] = []
        self.errors: dict[int, tuple[str, str]] = {}  # each agent's last move's, as a code and a reason
        self.turns_taken = 0

    @property
    def slot(self) -> Record:
        return self.game.slots[0]

    @property
    def done(self) -> bool:
        return bool(self.slot["done"])

    @property
    def hint(self) -> str:
        return language.HINTS[contracts.rapport_hint(self.slot["rapport"])]

    def start(self, seed: int | None) -> None:
        if seed is not None:
            self.game.seed(seed)
        self.game.reset()
        # Hashed, because the stream's state would give the secrets away.
        self.episode_id = f"{derive_seed(int(self.slot['stream'])):016x}"
        self.exchanges, self.errors, self.turns_taken = [], {}, 0

    def terms(self, which: str) -> Terms:
        """The standing `offer` or `quote`, or the `deal`."""
        slot = self.slot
        return language.terms_for(self.scenario, slot[which], slot[f"{which}_package"])

    def standing(self, agent: int) -> Terms:
        """The other side's terms, which this agent can accept. There are none before the buyer's first offer."""
        return self.terms("quote") if agent == BUYER else self.terms("offer") if self.slot["offered"] else {}

    def read(self, reply: object, agent: int) -> Move:
        return language.read_move(
            reply, self.scenario, self.highest_price(agent), self.standing(agent), self.has_tone
        )

    def highest_price(self, agent: int) -> float:
        scenario = self.scenario
        return scenario.budget if agent == BUYER else 10 * max(scenario.worst, scenario.opening[1])

    def play(self, reply: object) -> Exchange:
        current_player, round_number = int(self.slot["current_player"]), int(self.slot["round"]) + 1
        try:
            move, reason = self.read(reply, current_player), ""
        except InvalidReply as problem:
            move, reason = Move(contracts.INVALID), str(problem)
        tone = self._classify(move.message) if self._classify and not reason else move.tone
        if tone not in language.TONES:
            raise InputError(f"tone_classifier must return one of {', '.join(language.TONES)}, not {tone!r}")
        self.game.play(np.array([[move.kind, language.TONES.index(tone), *move.contract]]), decoded=True)
        self.turns_taken += 1

        self.errors.pop(current_player, None)
        if self.slot["error"]:
            code, rule = contracts.ERRORS[self.slot["error"]]
            self.errors[current_player] = code, reason or rule
            return self.record(round_number, AGENTS[current_player], "invalid", {}, "")
        terms = language.offered_terms(self.scenario, move.kind, *move.contract)
        return self.record(
            round_number, AGENTS[current_player], language.MOVES[move.kind], terms, move.message
        )

    def record(self, round_number: int, speaker: str, move_type: str, terms: Terms, message: str) -> Exchange:
        # Lone surrogates would stop the observation from being saved or sent.
        relayed = message[:MAX_RELAYED_CHARACTERS].encode(errors="replace").decode()
        self.exchanges.append(Exchange(round_number, speaker, move_type, terms, relayed))
        return self.exchanges[-1]

    def outcome(self) -> dict[str, object] | None:
        return outcome_of(self.game) if self.done else None

    def in_words(self, action: Array) -> Mapping[str, object]:
        """The structured action that makes the same move as a numeric one."""
        kind, tone, *contract = encoding.decode(self.game.terms[0], self.slot, np.array(action, np.int64))
        if kind == contracts.INVALID:
            return {"move_type": "invalid"}
        return _move_fields(self.scenario, self.has_tone, kind, tone, *contract)

    def state(self) -> dict[str, object]:
        """Public facts only."""
        dealt = self.slot["ending"] == contracts.DEAL
        return {
            "episode_id": self.episode_id,
            "step_count": self.turns_taken,
            "task_id": self.scenario.name,
            "round_number": self.rounds_played,
            "rapport_hint": self.hint,
            "consecutive_concessions": int(self.slot["raises"]),
            "done": self.done,
            "deal_reached": bool(dealt),
            "final_terms": self.terms("deal") if dealt else None,
        }

    @property
    def rounds_played(self) -> int:
        return int(self.slot["round"]) + self.done


def _move_fields(
    scenario: Scenario, has_tone: bool, kind: int, tone: int, price: int, package: int
) -> dict[str, object]:
    manner = {"tone": language.TONES[tone]} if has_tone else {"message": cues.TONE_EXAMPLES[tone]}
    # With the terms last, replies share the most tokens, which a model can cache.
    terms = language.offered_terms(scenario, kind, price, package)
    return {"move_type": language.MOVES[kind], **manner, "terms": terms}


def valid_replies(table: Table) -> tuple[str, ...]:
    """The replies that a small model can be held to: every move of the numeric game, in one wording."""
    terms, slot = table.game.terms[0], table.slot
    is_buyer, budget = slot["current_player"] == duel_rules.BUYER, int(terms["budget"])
    issues = issues_of(table.scenario)
    can_bundle = bool(issues) and len(table.game.agents) == 1
    if (
        count := (1 + can_bundle) * len(language.TONES) * (budget + 1) * int(terms["packages"])
    ) > MAX_VALID_REPLIES:
        raise InputError(
            f"this scenario has {count:,} offers, and a grammar at most {MAX_VALID_REPLIES:,}; "
            "use a larger tick or fewer values"
        )
    offers = []
    for positions in itertools.product(
        *([(each.place, n) for n in range(len(each.values))] for each in issues)
    ):
        package = contracts.package_of(positions)
        least = 0 if is_buyer else int(duel_rules.cost_price(terms, slot, package))
        offers.append((package, least, least + budget))
    error = contracts.buyer_error if is_buyer else _supplier_error
    return _replies(
        table.scenario, table.has_tone, tuple(offers), not error(terms, slot, ACCEPT, 0), can_bundle
    )


def _supplier_error(terms: object, slot: object, move: int, price: int) -> int:
    return duel_rules.supplier_error(terms, slot, move, price, contracts.STANDARD)


@functools.lru_cache(maxsize=64)
def _replies(
    scenario: Scenario, has_tone: bool, offers: tuple[Offers, ...], can_accept: bool, can_bundle: bool
) -> tuple[str, ...]:
    kinds, tones = [MAKE_OFFER, BUNDLE] if can_bundle else [MAKE_OFFER], range(len(language.TONES))
    moves = [(kind, (0, 0)) for kind in ([REJECT, ACCEPT] if can_accept else [REJECT])]
    moves += [
        (kind, (price, package))
        for kind in kinds
        for package, least, most in offers
        for price in range(least, most + 1)
    ]
    return tuple(
        json.dumps(_move_fields(scenario, has_tone, kind, tone, *contract))
        for kind, contract in moves
        for tone in tones
    )
