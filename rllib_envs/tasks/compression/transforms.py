"""Reversible rewritings that make text easier to compress. Each escapes the bytes it uses as markers."""

import collections
import re
from collections.abc import Callable, Iterable

DICTIONARY_WORDS = 1053
WORD = re.compile(rb"[A-Za-z][a-z]*")

Rewrite = Callable[[bytes], bytes]

_MARK, _ESCAPE = b"\x01", b"\x02"


def _escape(data: bytes) -> bytes:
    return data.replace(_ESCAPE, _ESCAPE + b"e").replace(_MARK, _ESCAPE + b"m")


def _unescape(data: bytes) -> bytes:
    return data.replace(_ESCAPE + b"m", _MARK).replace(_ESCAPE + b"e", _ESCAPE)


def unwrap(data: bytes) -> bytes:
    """Turn the line breaks that greedy wrapping would put back into spaces. The first byte is the width."""
    data = _escape(data)
    lengths = sorted(map(len, data.split(b"\n")))
    width = min(lengths[len(lengths) * 95 // 100], 255)
    parts = re.split(rb"([ \n])", data)
    column = len(parts[0])
    for index in range(1, len(parts), 2):
        gap, word = parts[index : index + 2]
        column += 1 + len(word)
        if column > width:
            parts[index] = b" " if gap == b"\n" else _MARK
        if gap == b"\n":
            column = len(word)
    return bytes([width]) + b"".join(parts)


def rewrap(data: bytes) -> bytes:
    width, parts = data[0], re.split(rb"([ \n\x01])", data[1:])
    column = len(parts[0])
    for index in range(1, len(parts), 2):
        gap, word = parts[index : index + 2]
        column += 1 + len(word)
        if column > width:
            parts[index] = b"\n" if gap == b" " else b" "
        if parts[index] == b"\n":
            column = len(word)
    return _unescape(b"".join(parts))


def transpose(data: bytes) -> bytes:
    """Store a delimited table by column. Lines that do not fit the table stay in a first section."""
    lines = _escape(data).split(b"\n")
    shapes = collections.Counter(
        (d, line.count(d)) for line in lines for d in (b",", b";", b"\t", b"|") if d in line
    )
    delimiter, count = max(shapes, key=shapes.__getitem__, default=(b",", 1))
    rows = [line.split(delimiter) for line in lines if line.count(delimiter) == count]
    others = [b"" if line.count(delimiter) == count else b" " + line for line in lines]
    return delimiter + _MARK.join(b"\n".join(section) for section in (others, *zip(*rows, strict=True)))


def untranspose(data: bytes) -> bytes:
    others, *columns = (section.split(b"\n") for section in data[1:].split(_MARK))
    rows = zip(*columns, strict=True)
    return _unescape(b"\n".join(line[1:] if line else data[:1].join(next(rows)) for line in others))


# Control characters, and bytes that UTF-8 never uses, so that text in any script needs no escapes.
_SPARE = bytes([*range(3, 9), 11, 12, *range(14, 32), 127, 0xC0, 0xC1, *range(0xF5, 0x100)])
_CAPITAL, _LITERAL, _SINGLES, _LEADS = _SPARE[:1], _SPARE[1:2], _SPARE[2:31], _SPARE[31:39]
_CODES = [bytes([code]) for code in _SINGLES] + [
    bytes([lead, low]) for lead in _LEADS for low in range(128, 256)
]
_TO_ENCODE = re.compile(WORD.pattern + b"|[%b]" % re.escape(_SPARE))
_TO_DECODE = re.compile(
    b"%b(.)|(%b?)([%b]|[%b].|[a-z])" % tuple(map(re.escape, (_LITERAL, _CAPITAL, _SINGLES, _LEADS))),
    re.DOTALL,
)


class Dictionary:
    """Replaces frequent words with one or two bytes, and a leading capital with a flag."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        counts = collections.Counter(
            word.lower() for text in texts for word in WORD.findall(text) if word[1:]
        )
        ranked = [word for word, _ in counts.most_common()]
        singles = len(_SINGLES)
        words = (ranked[:singles] + [word for word in ranked[singles:] if word[2:]])[:DICTIONARY_WORDS]
        self.codes = dict(zip(words, _CODES, strict=False))
        self._words = {code: word for word, code in self.codes.items()}

    def encode(self, data: bytes) -> bytes:
        return _TO_ENCODE.sub(self._encode_match, data)

    def decode(self, data: bytes) -> bytes:
        return _TO_DECODE.sub(self._decode_match, data)

    def _encode_match(self, match: re.Match[bytes]) -> bytes:
        found = match[0]
        if not found.isalpha():
            return _LITERAL + found
        if found.islower() or len(found) == 1:
            return self.codes.get(found, found)
        return _CAPITAL + self.codes.get(found.lower(), found.lower())

    def _decode_match(self, match: re.Match[bytes]) -> bytes:
        literal, capital, code = match.groups()
        if literal:
            return literal
        word: bytes = self._words.get(code) or code
        return word.capitalize() if capital else word
