"""Text to search terms, as Lucene 8's English analyzer does it."""

import functools
import itertools

import regex

from rllib_envs.tasks.webshop.stemmer import stem

STOP_WORDS = frozenset(
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these "  # noqa: SIM905
    "they this to was will with".split()
)

# Unicode's word boundaries (UAX 29), as they stood in Unicode 9.
_MARKS = r"[\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]*+"
_LETTER = rf"(?:[\p{{WB=ALetter}}\p{{WB=Hebrew_Letter}}]{_MARKS})"
_DIGIT = rf"(?:[\p{{WB=Numeric}}--[\uff10-\uff19]]{_MARKS})"
_JOINER = rf"(?:\p{{WB=ExtendNumLet}}{_MARKS})"
_BETWEEN = r"\p{WB=MidNumLet}\p{WB=Single_Quote}"
_LETTERS = rf"{_LETTER}++(?:[{_BETWEEN}\p{{WB=MidLetter}}]{_MARKS}{_LETTER}++)*+"
_DIGITS = rf"{_DIGIT}++(?:[{_BETWEEN}\p{{WB=MidNum}}]{_MARKS}{_DIGIT}++)*+"
_RUN = rf"(?:(?:{_LETTERS}|{_DIGITS})++|(?:\p{{WB=Katakana}}{_MARKS})++)"
_WORD = rf"(?<!\p{{WB=ExtendNumLet}}){_JOINER}*+{_RUN}(?:{_JOINER}++{_RUN})*+{_JOINER}*+"
_PICTURE = r"[\p{Extended_Pictographic}\u2388\u2600-\u2605\u2607-\u2612\u2614-\u2685\u2690-\u2705\u2708-\u2712\u2765-\u2767]"
_EMOJI = (
    rf"{_PICTURE}{_MARKS}(?:(?<=\u200d){_PICTURE}{_MARKS})*+|\p{{Regional_Indicator}}{{2}}|[#*]\ufe0f?\u20e3"
)
_TOKEN = regex.compile(
    rf"{_WORD}|{_EMOJI}|[\p{{Script=Han}}\p{{Script=Hiragana}}]{_MARKS}|(?:\p{{Line_Break=SA}}{_MARKS})++",
    regex.V1,
)
_LONGEST_TOKEN = 255


def analyse(text: str) -> list[str]:
    return list(itertools.chain.from_iterable(map(_analyse_chunk, text.lower().split(" "))))


@functools.lru_cache(maxsize=1 << 17)
def _analyse_chunk(chunk: str) -> tuple[str, ...]:
    words = (
        token[start : start + _LONGEST_TOKEN]
        for token in _TOKEN.findall(chunk)
        for start in range(0, len(token), _LONGEST_TOKEN)
    )
    words = (word[:-2] if word.endswith(("'s", "\u2019s", "\uff07s")) else word for word in words)
    return tuple(stem(word) for word in words if word not in STOP_WORDS)
