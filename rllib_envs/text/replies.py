"""Finding the action in a reply, as language models write them."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

MAX_REPLY_CHARACTERS = 200_000
_MAX_BROKEN_OBJECTS = 100  # each costs a pass over the reply

_OBJECT_START = re.compile(r'\{\s*"')
_TAG = re.compile(r"<(/?)(action|think|thinking)>", re.IGNORECASE)
_PLACEHOLDER = re.compile("\0(\\d+)\0")


class InvalidReply(Exception):
    """The reply is not a move. The message tells the agent why."""


def brief(value: object) -> str:
    """Part of an agent's text, safe to quote back to it."""
    shown = (
        f"an integer of {value.bit_length()} bits"
        if isinstance(value, int) and abs(value) > 10**40
        else ascii(value)
    )
    return shown if len(shown) <= 60 else shown[:57] + "..."


def checked_text(reply: object) -> str:
    if not isinstance(reply, str):
        raise InvalidReply(f"a reply must be text, not {type(reply).__name__}")
    if len(reply) > MAX_REPLY_CHARACTERS:
        raise InvalidReply(f"the reply is longer than the limit of {MAX_REPLY_CHARACTERS:,} characters")
    return reply


def answer_parts(text: str) -> list[str]:
    """The contents of <action> tags if there are any, or else the whole text. Thinking is left out."""
    parts: list[str] = []
    start, opened = 0, None
    for tag in _TAG.finditer(text):
        closing, is_action = bool(tag[1]), tag[2].lower() == "action"
        if closing and not is_action:
            parts, start, opened = [], tag.end(), None
        elif is_action and not closing:
            opened = tag.end()
        elif is_action and opened is not None:
            parts.append(text[opened : tag.start()])
            opened = None
    return parts or [text[start if opened is None else opened :]]


def tagged_action(reply: object) -> str:
    """The one action in <action> tags, or with no tags, the reply as it is."""
    text = checked_text(reply)
    if not _TAG.search(text):
        return text
    actions = {part.strip() for part in answer_parts(text)}
    if len(actions) > 1:
        raise _ambiguous(len(actions))
    return actions.pop()


def fenced_blocks(text: str) -> list[str]:
    """What stands between pairs of ``` marks, the language's name included."""
    return text.split("```")[1::2]


def snake_case(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def lower_fields(pairs: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs.items() if isinstance(pairs, Mapping) else pairs:
        name = snake_case(key) if isinstance(key, str) else brief(key)
        if name in fields and fields[name] != value:
            raise InvalidReply(f"{brief(name)} is given twice, with different values")
        fields[name] = value
    return fields


def json_action(reply: object, required_key: str) -> dict[str, Any]:
    """The one JSON object with this key, its keys in lower case. A mapping is taken as it is.

    Objects in <action> tags outrank those in a code fence, and those outrank any in the prose.
    """
    if isinstance(reply, Mapping):
        action = lower_fields(reply)
        if required_key not in action:
            raise InvalidReply(f'the action has no "{required_key}"')
        return action
    return _one_object(checked_text(reply), required_key, lower_fields)


def json_object(reply: object) -> dict[str, Any]:
    """The same for another's env: any object, with its keys as they are."""
    return dict(reply) if isinstance(reply, Mapping) else _one_object(checked_text(reply), None, dict)


def _one_object(text: str, required_key: str | None, as_dict: Callable[[Any], Any]) -> dict[str, Any]:
    prose, objects, problem = _without_objects(text, as_dict)
    answer = "\n".join(answer_parts(prose))
    for scope in ("\n".join(fenced_blocks(answer)), answer):
        found = [objects[int(number)] for number in _PLACEHOLDER.findall(scope)]
        actions = [action for action in found if required_key is None or required_key in action]
        if any(action != actions[0] for action in actions[1:]):
            raise _ambiguous(len(actions))
        if actions:
            return actions[0]
    wanted = f' with "{required_key}"' if required_key else ""
    raise InvalidReply(f"found no JSON object{wanted}" + (f" ({problem})" if problem else ""))


def _ambiguous(actions: int) -> InvalidReply:
    return InvalidReply(f"the reply is ambiguous: it holds {actions} actions that differ; send one")


def _without_objects(
    text: str, as_dict: Callable[[Any], Any]
) -> tuple[str, list[dict[str, Any]], str | None]:
    """Swaps JSON objects for placeholders, so that tags and fences within their strings are just text."""
    decoder = json.JSONDecoder(object_pairs_hook=as_dict, strict=False)
    prose, objects, problems = list[str](), list[dict[str, Any]](), list[str]()
    copied = position = 0
    while len(problems) < _MAX_BROKEN_OBJECTS and (start := _OBJECT_START.search(text, position)):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            problems.append(f"the JSON is broken: {getattr(error, 'msg', 'it is too large or too deep')}")
            position = start.end()
            continue
        prose += [text[copied : start.start()].replace("\0", " "), f"\0{len(objects)}\0"]
        objects.append(value)
        copied = position
    return "".join(prose) + text[copied:].replace("\0", " "), objects, problems[0] if problems else None
