"""Text to search terms, as Lucene 8's English analyzer does it."""

import functools
import itertools

import regex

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


def _rules(text: str) -> dict[str, str]:
    pairs = [pair.partition(">")[::2] for pair in text.split()]
    return dict(sorted(pairs, key=lambda pair: -len(pair[0])))


_PLURALS = _rules("sses>ss ies>i ss>ss s")
_DOUBLE_SUFFIXES = _rules(
    "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous ization>ize "
    "ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble logi>log"
)
_ADJECTIVES = _rules("icate>ic ative alize>al iciti>ic ical>ic ful ness")
_ENDINGS = _rules("al ance ence er ic able ible ant ement ment ent sion>s tion>t ou ism ate iti ous ive ize")


def _shape(word: str) -> str:
    """A word's shape has a `v` for each vowel and a `c` for each consonant."""
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape.endswith("c")) else "c"
    return shape


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _ends_short(word: str) -> bool:
    return _shape(word).endswith("cvc") and word[-1] not in "wxy"


def _replace(word: str, rules: dict[str, str], least_measure: int) -> str:
    for suffix, replacement in rules.items():
        if word.endswith(suffix):
            root = word[: -len(suffix)]
            measured = root + replacement if suffix in ("sion", "tion") else root
            return root + replacement if _measure(measured) >= least_measure else word
    return word


def _without_participle(word: str) -> str:
    if word.endswith("eed"):
        return word[:-1] if _measure(word[:-3]) else word
    root = word.removesuffix("ed") if word.endswith("ed") else word.removesuffix("ing")
    if root == word or "v" not in _shape(root):
        return word
    if root.endswith(("at", "bl", "iz")):
        return root + "e"
    if root[-1] == root[-2:-1] and _shape(root).endswith("c"):
        return root if root[-1] in "lsz" else root[:-1]
    return root + "e" if _measure(root) == 1 and _ends_short(root) else root


def stem(word: str) -> str:
    if len(word) < 3:
        return word
    word = _without_participle(_replace(word, _PLURALS, 0))
    if word.endswith("y") and "v" in _shape(word[:-1]):
        word = word[:-1] + "i"
    word = _replace(_replace(_replace(word, _DOUBLE_SUFFIXES, 1), _ADJECTIVES, 1), _ENDINGS, 2)
    if word.endswith("e") and _measure(word) > _ends_short(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word
