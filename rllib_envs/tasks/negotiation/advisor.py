"""A trained buyer beside a real negotiation: typed lines in, advice out."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from rllib_envs.tasks.negotiation import language
from rllib_envs.tasks.negotiation.amounts import typed_terms
from rllib_envs.tasks.negotiation.conversation import FEELINGS, Conversation, Move
from rllib_envs.tasks.negotiation.counsel import Buyer, Counsel
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.loose_json import read_object
from rllib_envs.text.replies import lower_fields, snake_case
from rllib_envs.utils.errors import InputError, unknown

_MOVE_NAMES = {name: name for name in language.MOVES} | {"offer": "make_offer"}
_DEAL, _SAME = "deal", "same"
_SEPARATOR = re.compile(r";|,(?=\s|[^\W\d])|(?<=\.\d),|(?<=\.\d\d),")  # any comma that is not inside a number


@dataclasses.dataclass(frozen=True)
class Round:
    conversation: Conversation
    advised: Move
    made: Move  # the advised move, unless the user says otherwise
    is_deal: bool = False


class Advisor:
    """Each line that it takes adds one `Round`, so undoing a line drops the last."""

    def __init__(self, policy: Buyer, worth: Mapping[str, float]) -> None:
        self.counsel, self.worth = Counsel(policy), worth
        self.scenario = self.counsel.arguments.task
        self.lines: list[str] = []
        self.rounds: list[Round] = []
        self._begin(self.scenario.opening[0])  # refuses a wrong worth before anything is typed

    @property
    def now(self) -> Round | None:
        return self.rounds[-1] if self.rounds else None

    @property
    def talks(self) -> list[Conversation]:
        return [*dict.fromkeys(each.conversation for each in self.rounds)]

    def take(self, line: str) -> None:
        """A line that is refused changes nothing."""
        if line.lower() == "undo":
            if not self.lines:
                raise InputError("there is nothing to undo")
            del self.lines[-1], self.rounds[-1]
            return
        if self.now and self.now.is_deal:
            raise InputError("the deal is done; type undo or quit")
        try:
            self.rounds.append(self._next(self._fields_in(line)))
        except InvalidReply as problem:
            raise InputError(str(problem)) from None
        self.lines.append(line)

    def replay(self, lines: Sequence[str], made: Sequence[Move] | None) -> None:
        """Takes saved lines, each with the move that stood after it, whatever would be advised today.

        Without `made`, the advice was the policy's own move. The last advice has had no answer, so it is given anew.
        """
        for number, line in enumerate(lines):
            if (now := self.now) and (made or now.made is now.advised):
                move = made[number - 1] if made else self.counsel.policys_move(self.talks)
                self.rounds[-1] = now if move == now.made else dataclasses.replace(now, made=move)
            self.take(line)

    def _begin(self, opening: object) -> Conversation:
        return Conversation(self.scenario, opening, self.worth, self.counsel.arguments.shared_spaces)

    def _next(self, fields: dict[str, object]) -> Round:
        now, feel = self.now, fields.pop("feel", None)
        if now is None:
            if feel not in (None, "neutral") or "price" not in fields:
                raise InputError("begin with the supplier's opening quote, and nothing else")
            return self._advised(self._begin(fields))
        if "move_type" in fields:
            return self._made(now, fields)
        if fields.pop(_DEAL, False):
            if now.made.move_type in ("reject", "invalid"):
                raise InputError("you have made no offer for the supplier to take; say what you did first")
            return dataclasses.replace(now, is_deal=True)
        if now.made.move_type == "accept" and now.conversation.quote["price"] <= self.scenario.budget:
            raise InputError(
                "accepting ends the talks, so type deal; if you did something else, say what first"
            )
        return self._advised(now.conversation.after(now.made, fields or None, str(feel) if feel else None))

    def _made(self, now: Round, fields: dict[str, object]) -> Round:
        if (name := snake_case(str(fields["move_type"]))) not in _MOVE_NAMES:
            raise unknown("move", name, _MOVE_NAMES)
        made = Move(_MOVE_NAMES[name], {}, str(fields.get("tone", "neutral")).lower())
        if made.move_type in ("make_offer", "bundle"):
            price, package = language.read_terms(fields.get("terms"), self.scenario, from_person=True)
            made = dataclasses.replace(
                made, terms=language.terms_for(self.scenario, 0, package) | {"price": price}
            )
        now.conversation.grade(made)  # refuses a move that cannot be made
        return dataclasses.replace(now, made=made, is_deal=made.move_type == "accept")

    def _advised(self, conversation: Conversation) -> Round:
        move = self.counsel.move([*self.talks, conversation])
        return Round(conversation, move, move)

    def _fields_in(self, line: str) -> dict[str, object]:
        if line.startswith("{"):
            fields, end = read_object(line, 0, lower_fields)
            if not isinstance(fields, dict) or end != len(line):
                raise InputError("that is not one JSON object")
            if "move_type" not in fields and isinstance(fields.get("terms"), Mapping):
                fields |= fields.pop("terms")
            return fields
        if unclear := re.search(r"(?<![\d.,])\d+,\d\d?,\S+", line):
            raise InputError(f"{unclear[0]!r} may have a decimal comma; put spaces between the terms")
        first, *rest = words = _SEPARATOR.sub(" ", line).split() or [""]
        if first.lower() == _DEAL and not rest:
            return {_DEAL: True}
        if (name := snake_case(first)) in _MOVE_NAMES:
            terms, rest = (
                ({}, rest)
                if name in ("accept", "reject")
                else typed_terms(rest, self.scenario, language.TONES)
            )
            return {"move_type": name, "terms": terms, **_last_word("tone", rest, language.TONES)}
        terms, rest = ({}, rest) if first.lower() == _SAME else typed_terms(words, self.scenario, FEELINGS)
        return {**terms, **_last_word("feel", rest, FEELINGS)}


def _last_word(name: str, words: list[str], choices: tuple[str, ...]) -> dict[str, str]:
    if words and (len(words) > 1 or words[0].lower() not in choices):
        raise InputError(f"{' '.join(words)!r} is left over; a line may end with one of {', '.join(choices)}")
    return {name: words[0].lower()} if words else {}
