"""Finding a reply's final answer: first what follows its reasoning, then the one move that is given there.

`FinalAnswer` lists whatever could be a move, with how plainly it is given. A text env says what each one
means, and `choose` takes the last, unless that is broken or another casts doubt on it.
"""

import dataclasses
import enum
import functools
import re
import textwrap
from collections.abc import Iterable

import regex  # for possessive patterns, which `re` lacks before Python 3.11

from rllib_envs.text import reasoning
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.loose_json import OBJECT_START, Broken, MakeDict, read_object

_CONTEXT = 300  # characters on each side of a move that say whether it is meant
_STAND_IN = "\0"  # for an earlier move, in the words before a later one

_LABEL = re.compile(
    r"(?:\b(?:answer|action|move|response|reply|output)[*_ ]*:[*_\s]*|\\boxed)\Z", re.IGNORECASE
)
_THOUGHT_LINE = re.compile(r"(?:\A|\n)\W*(?:thought|thinking|think|reasoning)[*_ ]*:[^\n]*\Z", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[\n\0]|(?<!e\.g)[.!?](?=\s|\Z)")
_CLAUSE_END = re.compile(r"[,;]|\b(?:so|but|and)\b", re.IGNORECASE)
_SENDING = r"(?:send|repl|respond|answer|writ|say|output|play|us[ei]|submit|choos|pick|go|do\b)"
_DOUBT = re.compile(
    r"\b(?:could|might|maybe|perhaps|suppose|consider|option \w\b|example|e\.g|such as|instead of|rather than)"
    rf"|(?:\bnot|\bnever|n['\u2019]t|\bavoid|\bif (?:I|we))(?: \w+){{0,2}}? {_SENDING}|(?:\bnot|\bnever|n['\u2019]t)\W*\Z",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:if|unless|when|later|next|then)\b", re.IGNORECASE)
_COMMITMENT = re.compile(
    r"(?:(?:now|therefore|thus|ok|okay|sure) ?)?(?:(?:(?:I|we)(?:['\u2019]ll| will| am going to)?|let['\u2019]s|let me)"
    r"(?: now)?(?: (?:send|choose|play|submit|offer|use|(?:go|reply|respond|answer|counter) with))?"
    r"|(?:here is )?(?:my|the)(?: final| next| best)? (?:answer|action|move|reply|response|offer)(?: is| will be)?)?",
    re.IGNORECASE,
)
_SENTENCE_GOES_ON = re.compile(r"""(?!,? ?(?:to|because|since|as|so)\b)[a-z,;?}\]"']""")
_ARGUMENT = r"\[(?P<argument>(?:[^\[\]\n]++|\[[^\[\]\n]*+\])*+)(?P<end>\])?"
_TAG = r"(?:<[/|]?[\w:]{1,30}\|?>|\[/?(?-i:[A-Z_]{1,30})\])"
_TAGS = rf"{_TAG}(?:(?:[ /.\u2026]{{0,5}}| and | or ){_TAG}){{0,3}}"
# A reply may talk about marks: "No `<action>` tags needed.", "I left <answer> out."
_MARK_IN_PROSE = "|".join(
    (
        rf"""(?<![^\s(])(?P<quote>[`"']){_TAGS}(?P=quote)(?!`)""",
        rf"(?<=\w ){_TAGS}(?= (?-i:tag|block|token|mark|wrapper|section))",
        rf"(?<=\w )(?:{reasoning.ANSWER_OPENING}|```)(?= (?-i:[a-z])[^{{\[<\n]{{0,200}}[.!?](?!\S))",
    )
)
_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060")
_BRACKETS = {"[": "]", "{": "}", "(": ")", '"': '"', "'": "'"}


class Standing(enum.IntEnum):
    """How plainly something is given as the answer."""

    RULED_OUT = 0  # "I will not send ...", "I could ..."
    MENTIONED = 1  # within a sentence
    SHOWN = 2  # as code, where JSON was asked for
    SET_APART = 3  # on a line or in a sentence of its own
    FENCED = 4
    MARKED = 5  # in an answer tag, or after a label such as "Action:"


@dataclasses.dataclass(frozen=True)
class Command:
    verb: str
    argument: str


@dataclasses.dataclass(frozen=True)
class Code:
    language: str
    source: str


@dataclasses.dataclass(frozen=True)
class Candidate:
    value: object  # a JSON object, a `Command`, `Code` or `Broken`
    standing: Standing


@functools.cache
def _landmarks(verbs: tuple[str, ...]) -> regex.Pattern[str]:
    kinds = {
        "prose": _MARK_IN_PROSE,
        "final": reasoning.FINAL_CHANNEL,
        "thinks": reasoning.OPENING,
        "concludes": reasoning.CLOSING,
        "opens": reasoning.ANSWER_OPENING,
        "closes": reasoning.ANSWER_CLOSING,
        "fence": r"(?P<marks>`{3,}+|~{3,}+)[ \t]*+(?:(?P<language>[\w+-]++)[^\n`{\[]{0,80}(?=\n)|json5?\b)?",
        "object": OBJECT_START,
        "command": rf"\b(?P<verb>{'|'.join(verbs) or '(?!)'}) ?{_ARGUMENT}",
    }
    either = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())
    return regex.compile(either, regex.IGNORECASE)


_END_OF_REASONING = re.compile(f"{reasoning.FINAL_CHANNEL}|{reasoning.CLOSING}", re.IGNORECASE)
_DATA_FOLLOWS = regex.compile(r"\s*+[{\[<]")


class FinalAnswer:
    """One pass over a reply. Marks inside a JSON string, a command or a block of code are just text.

    `verbs` are those of commands such as `click[label]`. With `has_code`, fences may hold source code.
    """

    _before: str  # the words that lead up to where the pass has got
    _is_unfilled: bool  # a tag or a fence has opened, and no move has come yet

    def __init__(
        self,
        text: str,
        as_dict: MakeDict,
        verbs: tuple[str, ...] = (),
        has_code: bool = False,
    ) -> None:
        self._text = text = text.removeprefix("\ufeff")
        self._as_dict, self._has_code = as_dict, has_code
        self.has_marks = False
        self._thinking = 0  # spells of reasoning that are open
        self._begin()
        position, previous = 0, None
        while mark := _landmarks(verbs).search(text, position):
            between = text[position : mark.end() if mark.lastgroup == "prose" else mark.start()]
            self._before = (self._before + between.replace(_STAND_IN, " ").translate(_INVISIBLE))[-_CONTEXT:]
            # A model may repeat the opening mark that its chat template has given.
            is_repeat = mark.lastgroup == previous == "thinks" and not between.strip()
            if mark.lastgroup != "prose" and not is_repeat:
                position = self._pass(mark)
            position, previous = max(position, mark.end()), mark.lastgroup
        if self._thinking:
            raise InvalidReply("the reply ends before its reasoning does, so it has no answer")
        if self._is_unfilled or (self.candidates and text[position:].rstrip(" \t\r\n*").endswith(":")):
            self.candidates.append(
                Candidate(Broken("the reply ends before its answer does"), Standing.MARKED)
            )

    def _begin(self) -> None:
        self.candidates: list[Candidate] = []
        self._before = ""
        self._tags, self._in_fence = 0, False
        self._is_unfilled = False

    def _pass(self, mark: regex.Match[str]) -> int:
        """This takes note of a landmark, and returns where it ends."""
        kind = mark.lastgroup
        self.has_marks |= kind not in ("fence", "object", "command")
        if kind == "thinks":
            self._thinking += 1
        elif kind in ("concludes", "final"):
            self._thinking = max(self._thinking - 1, 0) if kind == "concludes" else 0
            self._begin()
        elif kind == "object":
            return self._pass_object(mark.start())
        elif kind == "command":
            return self._pass_command(mark)
        elif self._thinking:
            pass
        elif kind == "fence":
            return self._pass_fence(mark)
        elif kind == "opens":
            self._tags, self._is_unfilled = self._tags + 1, True
        else:
            if self._is_unfilled:
                self._add(Broken("the answer's tags hold no move"), mark.end())
            self._tags, self._before = max(self._tags - 1, 0), "\n"
        return mark.end()

    def _pass_object(self, start: int) -> int:
        value, end = read_object(self._text, start, self._as_dict)
        self._add(value, end)
        return self._end_of_broken(start, end) if isinstance(value, Broken) and not value.is_cut else end

    def _pass_command(self, mark: regex.Match[str]) -> int:
        if mark["end"]:
            self._add(Command(mark["verb"].lower(), mark["argument"]), mark.end())
            return mark.end()
        self._add(Broken("the action is cut short", is_cut=mark.end() == len(self._text)), mark.end())
        return self._end_of_broken(mark.start(), mark.end())

    def _end_of_broken(self, start: int, end: int) -> int:
        """A draft that was dropped halfway must not hide the end of the reasoning."""
        for mark in _END_OF_REASONING.finditer(self._text, start, end):
            self._thinking, end = max(self._thinking - 1, 0), mark.end()
            self._begin()
        return end

    def _pass_fence(self, mark: regex.Match[str]) -> int:
        text = self._text
        if self._in_fence:
            self._in_fence = False
            self._is_unfilled = self._is_unfilled and self._tags > 0
            self._before = "\n"
            return mark.end("marks")
        if not self._has_code or _DATA_FOLLOWS.match(text, mark.end()):
            self._in_fence = True
            self._is_unfilled |= len(text) - mark.end() < _CONTEXT and mark["marks"] not in text[mark.end() :]
            return mark.end()
        fence = rf"^[ \t]*+{mark['marks']}|{mark['marks']}[ \t\r]*+$"
        closing = regex.search(fence, text, regex.MULTILINE, pos=mark.end())
        if closing is None:
            self._add(Broken("the code is cut short", is_cut=True), len(text))
            return self._end_of_broken(mark.start(), len(text))
        source = textwrap.dedent(text[mark.end() : closing.start()].replace("\r\n", "\n")).removeprefix("\n")
        self.candidates.append(Candidate(Code((mark["language"] or "").lower(), source), Standing.SHOWN))
        self._is_unfilled, self._before = False, "\n"
        return closing.end()

    def _add(self, value: object, end: int) -> None:
        if not self._thinking:
            standing = self._standing(
                self._text[end : end + _CONTEXT].partition("\n")[0].translate(_INVISIBLE)
            )
            is_cut = isinstance(value, Broken) and value.is_cut
            self.candidates.append(
                Candidate(value, max(standing, Standing.SET_APART) if is_cut else standing)
            )
        self._before, self._is_unfilled = (self._before + _STAND_IN)[-_CONTEXT:], False

    def _standing(self, after: str) -> Standing:
        before = self._before.rstrip(" \t*_`>#$-[{(\"'")
        wrapping = self._before[len(before) :]
        after = after.lstrip(" \t*_`$" + "".join(_BRACKETS.get(each, "") for each in wrapping))
        # A line that ends in a colon introduces the next.
        lead = before.rstrip(" \t\r\n*") if before.rstrip(" \t\r\n*").endswith(":") else before
        sentence = _SENTENCE_END.split(lead)[-1]
        clause = _CLAUSE_END.split(sentence)[-1].strip()
        if _DOUBT.search(clause):
            return Standing.RULED_OUT
        if self._tags or _LABEL.search(lead):
            return Standing.MARKED
        if self._in_fence:
            return Standing.FENCED
        if _THOUGHT_LINE.search(before):
            return Standing.RULED_OUT
        is_introduced = clause.endswith(":")
        if not is_introduced and _CONDITION.search(sentence):
            return Standing.RULED_OUT
        stands_alone = (is_introduced or _COMMITMENT.fullmatch(clause)) and not _SENTENCE_GOES_ON.match(after)
        return Standing.SET_APART if stands_alone else Standing.MENTIONED


def choose(candidates: Iterable[Candidate], wanted: str) -> object:
    """The value of the last move that is given as an answer. `wanted` names what one looks like."""
    found = list(candidates)
    moves = [move for move in found if move.standing > Standing.RULED_OUT]
    given = [place for place, move in enumerate(moves) if move.standing > Standing.MENTIONED]
    if not moves:
        raise InvalidReply(
            f"found no {wanted} that is given as the answer" if found else f"found no {wanted}"
        )
    place = given[-1] if given else len(moves) - 1
    final = moves[place]
    if isinstance(final.value, Broken):
        raise InvalidReply(final.value.reason)
    # An earlier draft gives way to what is given more plainly. Only a marked answer outlasts a later thought.
    rivals = [m for m in moves[:place] if m.standing >= final.standing and not isinstance(m.value, Broken)]
    rivals += moves[place + 1 :] if final.standing < Standing.MARKED else []
    if any(rival.value != final.value for rival in rivals):
        raise InvalidReply("the reply is ambiguous: it holds actions that differ; send one")
    if not given:
        raise InvalidReply(f"the {wanted} is only mentioned within a sentence; give it a line of its own")
    return final.value
