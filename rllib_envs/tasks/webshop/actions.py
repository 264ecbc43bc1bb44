"""Reading `search[...]` or `click[...]` from a reply."""

from collections.abc import Mapping
from typing import cast

from rllib_envs.text.answers import Candidate, Command, FinalAnswer, choose
from rllib_envs.text.errors import InvalidReply, checked_text
from rllib_envs.text.loose_json import Broken
from rllib_envs.text.replies import json_moves, lower_fields

MAX_QUERY_CHARACTERS = 2000
VERBS = ("search", "click")

_EXAMPLES = (Command("search", "words"), Command("click", "one of the clickables"))
FORM = " or ".join(f"<action>{example.verb}[{example.argument}]</action>" for example in _EXAMPLES)
_NO_ACTION = "an action is search[words] or click[label]"


def read_action(reply: object, *, as_original: bool) -> tuple[str, str]:
    """The verb and its argument. `as_original` reads a reply that has no tags exactly as the original does."""
    if not isinstance(reply, str) and isinstance(reply, Mapping):
        command = Command(checked_text(reply.get("action")), checked_text(reply.get("argument")))
    else:
        text = checked_text(reply)
        answer = FinalAnswer(text, lower_fields, VERBS)
        command = original_command(text) if as_original and not answer.has_marks else _chosen(answer)
    if command.verb not in VERBS or not command.argument:
        raise InvalidReply(_NO_ACTION)
    if len(command.argument) > MAX_QUERY_CHARACTERS:
        raise InvalidReply(f"the argument is longer than the limit of {MAX_QUERY_CHARACTERS:,} characters")
    return command.verb, command.argument.lower()


def original_command(text: str) -> Command:
    # The original's greedy `(.+)\[(.+)\]` on the first line, without its quadratic worst case.
    head = text.removeprefix("\ufeff").partition("\n")[0].rpartition("]")[0]
    verb, _, argument = head[:-1].rpartition("[")
    return Command(verb, argument + head[-1:])


def _chosen(answer: FinalAnswer) -> Command:
    moves = json_moves(answer.candidates, "verb", None, by_name=True)
    commands = (Candidate(_as_command(move.value), move.standing) for move in moves)
    chosen = choose((c for c in commands if c.value not in _EXAMPLES), "search[words] or click[label]")
    return cast(Command, chosen)


def _as_command(value: object) -> Command | Broken:
    if isinstance(value, dict):  # {"action": "click[x]"}, {"action": "click", "argument": "x"} or a tool call
        verb = str(value["verb"]).strip().lower()
        texts = [text for key, text in value.items() if key not in ("verb", "thought", "reasoning")]
        if verb.endswith("]") and "[" in verb:
            value = Command(*verb[:-1].split("[", 1))
        elif isinstance(argument := value.get("argument", texts[0] if len(texts) == 1 else None), str):
            value = Command(verb, argument)
        else:
            return Broken(_NO_ACTION)
    if isinstance(value, Command):
        return Command(value.verb, value.argument.strip().lower())
    return value if isinstance(value, Broken) else Broken(_NO_ACTION)
