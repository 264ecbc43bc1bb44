"""Reading a submission from a reply, and the baselines' own."""

import dataclasses
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rllib_envs.text.replies import InvalidReply, answer_parts, checked_text, fenced_blocks, json_action

MAX_SOURCE_BYTES = 16384


@dataclasses.dataclass(frozen=True)
class Submission:
    compression_code: str
    decompression_code: str
    algo_name: str = ""


def read_submission(reply: object) -> Submission:
    try:
        action = json_action(reply, "compression_code")
    except InvalidReply:
        if (
            not isinstance(reply, str)
            or '"compression_code"' in reply
            or not (action := _from_code_blocks(reply))
        ):
            raise
    sources = []
    for key in ("compression_code", "decompression_code"):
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


def _from_code_blocks(reply: str) -> dict[str, Any]:
    """Models asked for code often send Python fences: one with both functions, or one for each."""
    answer = "\n".join(answer_parts(checked_text(reply)))
    blocks = {block.partition("\n")[2] for block in fenced_blocks(answer)}
    action: dict[str, Any] = {}
    for function in ("compress", "decompress"):
        defining = [block for block in blocks if re.search(rf"^def {function}\(", block, re.MULTILINE)]
        if len(defining) > 1:
            raise InvalidReply(f"the reply is ambiguous: {len(defining)} code blocks define {function}")
        action |= {f"{function}ion_code": block for block in defining}
    return action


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
    # Preset 9 reserves more memory than a child may have; a dictionary that holds the text gives its size.
    "lzma": _wrapper("lzma", ", filters=[{'id': lzma.FILTER_LZMA2, 'preset': 9, 'dict_size': 1 << 20}]"),
    "context_model": Submission(_CONTEXT_MODEL, _CONTEXT_MODEL, "context_model"),
}


def _always(submission: Submission) -> Callable[[Any], Callable[[Any], str]]:
    return lambda _: lambda _: json.dumps(dataclasses.asdict(submission))


BASELINES = {name: _always(submission) for name, submission in SUBMISSIONS.items()}
