"""A submission's two sources, from Python in Markdown code blocks."""

import builtins
import dataclasses
import re
import symtable
import warnings

from rllib_envs.text.answers import Code
from rllib_envs.text.errors import InvalidReply

FUNCTIONS = {"compression_code": "compress", "decompression_code": "decompress"}
MAX_BLOCKS = 100

_PYTHON = ("", "py", "python", "python3")
_STAR_IMPORT = re.compile(r"^from [\w.]+ import \*", re.MULTILINE)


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
        for own in defining.values():
            used = _used_by(own, names)
            sources[key] = "\n".join([*(source for source in names if source in used and source != own), own])
    return sources


def _used_by(own: str, names: dict[str, _Names]) -> set[str]:
    used = {own, *filter(_STAR_IMPORT.search, names)}
    while True:
        missing = {name for source in used for name in names[source].needed}
        missing -= {name for source in used for name in names[source].bound}
        if not (more := {source for source in names if names[source].bound & missing}):
            return used
        used |= more


def _names_in(source: str) -> _Names:
    """Its global names. The source is only parsed here, and never run."""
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
