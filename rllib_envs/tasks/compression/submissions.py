"""Reading a submission from a reply, as JSON or in Markdown code blocks, and the baselines' submissions."""

import builtins
import dataclasses
import json
import re
import symtable
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

from rllib_envs.text.answers import Code, FinalAnswer, choose
from rllib_envs.text.errors import InvalidReply, checked_text
from rllib_envs.text.replies import json_action, json_moves, lower_fields

MAX_SOURCE_BYTES = 16384
FORM = {
    "compression_code": "<Python that defines compress>",
    "decompression_code": "<Python that defines decompress>",
    "algo_name": "<a short name>",
}
FUNCTIONS = {"compression_code": "compress", "decompression_code": "decompress"}
MAX_BLOCKS = 100

_PYTHON = ("", "py", "python", "python3")
_STAR_IMPORT = re.compile(r"^from [\w.]+ import \*", re.MULTILINE)
_KEY = "compression_code"


@dataclasses.dataclass(frozen=True)
class Submission:
    compression_code: str
    decompression_code: str
    algo_name: str = ""


def read_submission(reply: object) -> Submission:
    action = json_action(reply, _KEY) if isinstance(reply, Mapping) else _final_answer(checked_text(reply))
    sources = []
    for key in FUNCTIONS:
        source = action.get(key)
        if not isinstance(source, str):
            raise InvalidReply(f"{key} must be a string of Python")
        if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
            raise InvalidReply(f"{key} is larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
        sources.append(source)
    name = action.get("algo_name")
    return Submission(
        sources[0], sources[1], name[:100].encode(errors="replace").decode() if isinstance(name, str) else ""
    )


def _final_answer(text: str) -> Mapping[str, object]:
    """Models asked for code often send it in code blocks, in place of the JSON object or beside it."""
    found = list(json_moves(FinalAnswer(text, lower_fields, has_code=True).candidates, _KEY, FORM))
    blocks = [each.value for each in found if isinstance(each.value, Code)]
    in_json = "".join(
        "".join(str(v) for each in found if isinstance(each.value, dict) for v in each.value.values()).split()
    )

    def is_new(block: Code) -> bool:
        return (
            any(defines(block, name) for name in FUNCTIONS.values())
            and "".join(block.source.split()) not in in_json
        )

    last = max(
        (place for place, each in enumerate(found) if isinstance(each.value, Code) and is_new(each.value)),
        default=None,
    )
    moves = [each for place, each in enumerate(found) if place == last or not isinstance(each.value, Code)]
    chosen = choose(moves, f'JSON object with "{_KEY}"')
    return sources_from(blocks) if isinstance(chosen, Code) else cast(Mapping[str, object], chosen)


@dataclasses.dataclass(frozen=True)
class _Names:
    bound: frozenset[str] = frozenset()
    needed: frozenset[str] = frozenset()


def defines(block: Code, function: str) -> bool:
    return block.language in _PYTHON and bool(re.search(rf"^def {function} ?\(", block.source, re.MULTILINE))


def sources_from(blocks: list[Code]) -> dict[str, str]:
    """For each function, the block that defines it, after any others whose imports or helpers it uses."""
    if len(blocks) > MAX_BLOCKS:
        raise InvalidReply(f"the reply has more than the limit of {MAX_BLOCKS} code blocks")
    names = {block.source: _names_in(block.source) for block in blocks if block.language in _PYTHON}
    sources = {}
    for key, function in FUNCTIONS.items():
        defining = {block.source.strip(): block.source for block in blocks if defines(block, function)}
        if len(defining) > 1:
            raise InvalidReply(f"the reply is ambiguous: {len(defining)} code blocks define {function}")
        for definition in defining.values():
            used = _used_by(definition, names)
            sources[key] = "\n".join(
                [*(source for source in names if source in used and source != definition), definition]
            )
    return sources


def _used_by(definition: str, names: dict[str, _Names]) -> set[str]:
    used = {definition, *filter(_STAR_IMPORT.search, names)}
    while True:
        missing = {name for source in used for name in names[source].needed}
        missing -= {name for source in used for name in names[source].bound}
        if not (more := {source for source in names if names[source].bound & missing}):
            return used
        used |= more


def _names_in(source: str) -> _Names:
    """The source is only parsed for its global names, and never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            scopes = [symtable.symtable(source, "<reply>", "exec")]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _Names()  # if it is submitted, the sandbox reports the error
    bound = {s.get_name() for s in scopes[0].get_symbols() if s.is_assigned() or s.is_imported()}
    needed = set()
    for scope in scopes:
        scopes += scope.get_children()
        needed |= {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return _Names(frozenset(bound), frozenset(needed - bound - vars(builtins).keys()))


def _wrapper(library: str, level: str) -> Submission:
    return Submission(
        f"import {library}\ndef compress(text):\n    return {library}.compress(text.encode(){level})",
        f"import {library}\ndef decompress(data):\n    return {library}.decompress(data).decode()",
        library,
    )


_CONTEXT_MODEL = Path(__file__).with_name("context_model.py").read_text(encoding="utf-8")
SUBMISSIONS = {
    "zlib": _wrapper("zlib", ", 9"),
    "bz2": _wrapper("bz2", ", 9"),
    # A dictionary that holds the text gives preset 9's size, and is far quicker to set up.
    "lzma": _wrapper("lzma", ", filters=[{'id': lzma.FILTER_LZMA2, 'preset': 9, 'dict_size': 1 << 20}]"),
    "context_model": Submission(_CONTEXT_MODEL, _CONTEXT_MODEL, "context_model"),
}


def _always(submission: Submission) -> Callable[[object], Callable[[object], str]]:
    return lambda _: lambda _: json.dumps(dataclasses.asdict(submission))


BASELINES = {name: _always(submission) for name, submission in SUBMISSIONS.items()}
