"""Reading a submission from a reply, and the baselines' own."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rllib_envs.tasks.compression.fenced_code import FUNCTIONS, defines, sources_from
from rllib_envs.text.answers import Code, FinalAnswer, choose
from rllib_envs.text.errors import InvalidReply, checked_text
from rllib_envs.text.replies import json_action, json_moves, lower_fields

MAX_SOURCE_BYTES = 16384
FORM = {
    "compression_code": "<Python that defines compress>",
    "decompression_code": "<Python that defines decompress>",
    "algo_name": "<a short name>",
}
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


def _final_answer(text: str) -> dict[str, Any]:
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
    return sources_from(blocks) if isinstance(chosen, Code) else dict(chosen)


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


def _always(submission: Submission) -> Callable[[Any], Callable[[Any], str]]:
    return lambda _: lambda _: json.dumps(dataclasses.asdict(submission))


BASELINES = {name: _always(submission) for name, submission in SUBMISSIONS.items()}
