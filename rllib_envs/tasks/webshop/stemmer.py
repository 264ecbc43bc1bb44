"""Porter's stemmer, in the variant of its author's own program, which is Lucene's.

Snowball's version ranks 1% of queries differently, and NLTK's takes a second to import.
"""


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
    """A `v` for each vowel and a `c` for each consonant."""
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
