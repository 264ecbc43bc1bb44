"""One JSON object within a longer text, as models write them. A cut one is never completed.

The JSON5 library reads quotes, commas and comments. What is done here first is to find where the object ends,
and to keep what the library would lose: repeated keys, a number's spelling, and backslashes in code.
"""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import pyjson5
import regex  # for possessive patterns, which `re` lacks before Python 3.11

from rllib_envs.text.errors import InvalidReply

MAX_DEPTH = 64

MakeDict: TypeAlias = Callable[[list[tuple[str, object]]], dict[str, object]]

OBJECT_START = r"""\{(?=\s*+(?:["'\u201c\u2018/]|\w[\w -]{0,40}:|\w*\Z))"""

_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_TOKEN = regex.compile(
    rf"""(?P<key>{_STRING}|[^\W\d]\w*+)(?=\s*+:)
    |(?P<string>{_STRING})
    |(?P<amount>:\s*+(?:\$\d++(?:,\d{{3}})*+|\d{{1,3}}(?:,\d{{3}})++|\d++(?=(?:\.\d+)?k))(?:\.\d+)?k?\b)
    |(?P<number>[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)
    |(?P<literal>[-+]?(?:true|false|null|True|False|None|NaN|Infinity)\b)
    |(?P<open>[{{\[])|(?P<close>[}}\]])
    |(?P<plain>[\s,]++|:|//[^\n]*+|/\*.*?\*/)
    |(?P<cut>["']|/\*|[\w$.+/-]++\Z)""",
    regex.VERBOSE | regex.DOTALL,
)
_IN_STRING = regex.compile(
    r"""(?P<kept>\\["'\\/$bfnrt]|\\u(?i:d[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|(?!d[89a-f])[\da-f]{4}))
    |(?P<half_a_pair>\\u(?i:d[89a-f][\da-f]{2})|[\ud800-\udfff])
    |[\\\0-\x1f\u2028\u2029]""",
    regex.VERBOSE,
)
_LITERALS = {"True": "true", "False": "false", "None": "null"}


class WrittenNumber(float):
    """A number with a decimal point, and how it was written: 45.000 may not mean 45."""

    written: str


@dataclasses.dataclass(frozen=True)
class Broken:
    """In place of a move that was begun and cannot be read."""

    reason: str
    is_cut: bool = False  # nothing is wrong with it, but that the text ends


def read_object(text: str, start: int, as_dict: MakeDict) -> tuple[object, int]:
    """The object at `start`, or `Broken`, and where it ends. `as_dict` is given each object's pairs."""
    parts: list[str] = []
    depth, position = 0, start
    while depth or position == start:
        token = _TOKEN.match(text, position)
        if position == len(text) or (token and token.lastgroup == "cut"):
            return Broken("the JSON is broken: it is cut short", is_cut=True), len(text)
        if token is None:
            return Broken(f"the JSON is broken at {text[position : position + 20]!a}"), position
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if depth > MAX_DEPTH:
            return Broken("the JSON is broken: it is too deep"), len(text)
        parts.append(_as_json5(token, len(parts)))
        position = token.end()
    try:
        return _restored(pyjson5.decode("".join(parts), maxdepth=2 * MAX_DEPTH), as_dict), position
    except InvalidReply as problem:
        return Broken(str(problem)), position
    except (pyjson5.Json5Exception, ValueError):
        return Broken("the JSON is broken: check its commas, colons and quotes"), position


def _as_json5(token: regex.Match[str], number: int) -> str:
    kind, text = token.lastgroup, token[0]
    if kind == "key":  # numbered, so that a repeated one is seen
        quoted = _escaped(text) if text[0] in "\"'" else f'"{text}"'
        return f"{quoted[0]}{number} {quoted[1:]}"
    if kind == "string":
        return _escaped(text)
    if kind == "amount":
        return f':"{text[1:].strip()}"'
    if kind == "number" and "." in text:
        return f'{{"":"{text}"}}'
    return _LITERALS.get(text, text)


def _escaped(string: str) -> str:
    def escape(match: regex.Match[str]) -> str:
        return match["kept"] or ("?" if match["half_a_pair"] else f"\\u{ord(match[0]):04x}")

    return _IN_STRING.sub(escape, string)


def _restored(value: object, as_dict: MakeDict) -> object:
    if isinstance(value, list):
        return [_restored(item, as_dict) for item in value]
    if not isinstance(value, dict):
        return value
    if "" in value:
        number = WrittenNumber(value[""])
        number.written = value[""]
        return number
    return as_dict([(key.partition(" ")[2], _restored(item, as_dict)) for key, item in value.items()])
