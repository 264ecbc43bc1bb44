"""Reading the move in a reply. A reply plays the model's final answer, or nothing."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

from rllib_envs.text.answers import Candidate, FinalAnswer, Standing, choose
from rllib_envs.text.errors import InvalidReply, brief, checked_text
from rllib_envs.text.loose_json import MAX_DEPTH, Broken, MakeDict, read_object

# The keys under which a tool call, or a reply with several parts, holds the move.
_ARGUMENTS = ("arguments", "args", "parameters", "input", "action_input")
_WRAPPERS = (*_ARGUMENTS, "action", "move", "answer", "final_answer", "response", "reply")
_CALLS = ("function", "function_call", "tool_call", "tool_calls")

Fields = dict[str, Any]


def snake_case(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def lower_fields(pairs: Mapping[str, object] | Iterable[tuple[str, object]]) -> Fields:
    named = pairs.items() if isinstance(pairs, Mapping) else pairs
    return unique_fields(
        (snake_case(key) if isinstance(key, str) else brief(key), value) for key, value in named
    )


def unique_fields(pairs: Iterable[tuple[str, object]]) -> Fields:
    fields: Fields = {}
    for name, value in pairs:
        if name in fields and fields[name] != value:
            raise InvalidReply(f"{brief(name)} is given twice, with different values")
        fields[name] = value
    return fields


def json_action(reply: object, key: str, form: Mapping[str, object] | None = None) -> Fields:
    """Read the JSON object that a reply gives as its final answer. Its keys are put in lower case.

    Args:
        reply: A model's text, with any reasoning. A mapping is taken as the action itself.
        key: The key that every move has. A tool call's name may stand for its value.
        form: The example that the prompt shows, so that a copy of it is not taken for a move.

    Raises:
        InvalidReply: The reply gives no such answer. Its message is meant for the agent.
    """
    if isinstance(reply, Mapping):
        if key not in (action := lower_fields(reply)):
            raise InvalidReply(f'the action has no "{key}"')
        return action
    candidates = FinalAnswer(checked_text(reply), lower_fields).candidates
    return cast(Fields, choose(json_moves(candidates, key, form, by_name=True), f'JSON object with "{key}"'))


def json_object(reply: object, schema: Mapping[str, Any]) -> Fields:
    """The same for someone else's env, whose action has this JSON schema. Keys stay as they are."""
    if isinstance(reply, Mapping):
        return dict(reply)
    known = schema.get("properties", {}).keys()

    def unwrapped(value: object) -> object:
        inner = list(_within(value, lambda fields: bool(fields.keys() & known), None, unique_fields))
        return inner[0] if len(inner) == 1 else value

    text = checked_text(reply)
    candidates = FinalAnswer(text, unique_fields).candidates
    moves = [Candidate(unwrapped(each.value), each.standing) for each in candidates if each.value != schema]
    return {} if text.removeprefix("\ufeff").strip() == "{}" else cast(Fields, choose(moves, "JSON object"))


def json_moves(
    candidates: Iterable[Candidate], key: str, form: Mapping[str, object] | None, by_name: bool = False
) -> Iterator[Candidate]:
    """The objects with this key, out of any wrapper. Whatever is not JSON passes through."""
    for each in candidates:
        if not isinstance(each.value, dict):
            yield each
            continue
        moves = list(
            _within(each.value, lambda fields: key in fields, key if by_name else None, lower_fields)
        )
        yield from (Candidate(move, each.standing) for move in moves if move != form)
        if not moves and each.standing > Standing.MENTIONED:  # an earlier one cannot stand in for it
            yield Candidate(Broken(f'found no JSON object with "{key}"'), each.standing)


def _within(
    value: object,
    is_move: Callable[[Fields], bool],
    name_key: str | None,
    as_dict: MakeDict,
    depth: int = 0,
) -> Iterator[Fields | Broken]:
    """A value is either a move or a wrapper of moves. A call's name goes under `name_key`."""
    if isinstance(value, str) and value.lstrip().startswith("{"):  # tool calls give their arguments as text
        text = value.strip()
        value, end = read_object(text, 0, as_dict)
        value = value if end == len(text) else None
    if isinstance(value, list):
        yield from (move for item in value for move in _within(item, is_move, name_key, as_dict, depth + 1))
    elif isinstance(value, Broken) or (isinstance(value, dict) and is_move(value)):
        yield value
    elif isinstance(value, dict) and depth < MAX_DEPTH:
        parts = [value[name] for name in (*_WRAPPERS, *_CALLS) if name in value]
        moves = [move for part in parts for move in _within(part, is_move, name_key, as_dict, depth + 1)]
        yield from moves or (_named(value, name_key, as_dict) if name_key else ())


def _named(call: Fields, name_key: str, as_dict: MakeDict) -> Iterator[Fields | Broken]:
    """A call looks like `{"name": "accept", "arguments": {...}}`, or `{"action": "accept", ...}`."""
    arguments = [call[name] for name in _ARGUMENTS if name in call]
    name = call.get("action", call.get("name") if arguments else None)
    if not isinstance(name, str):
        return
    if not arguments:
        yield {name_key: name} | {key: value for key, value in call.items() if key != "action"}
    for fields in _within(arguments[:1], lambda _: True, None, as_dict):
        yield fields if isinstance(fields, Broken) else {name_key: name} | fields
