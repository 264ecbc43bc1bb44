"""What the agent sees of a text."""

import string

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.compression.transforms import WORD, Dictionary

_CLASSES = (
    string.ascii_lowercase,
    string.ascii_uppercase,
    string.digits,
    " ",
    "\n",
    ",;\t|",
    ".!?",
    "\"'",
    "()[]{}",
)
_CLASS_OF_BYTE = np.array(
    [
        next((n for n, chars in enumerate(_CLASSES) if chr(byte) in chars), 9 + (byte > 127))
        for byte in range(256)
    ]
)

# Frozen, so that a feature means the same on every corpus. Rounded from the built-in one.
_MEAN, _SPREAD = np.array(
    [
        (8.3, 0.8),  # log length
        (4.6, 0.4),  # byte entropy
        (0.45, 0.2),  # shares of: lower case
        (0.03, 0.03),  # upper case
        (0.2, 0.2),  # digits
        (0.17, 0.12),  # spaces
        (0.025, 0.015),  # line ends
        (0.04, 0.04),  # delimiters
        (0.015, 0.01),  # stops
        (0.04, 0.05),  # quotes
        (0.015, 0.015),  # brackets
        (0.05, 0.03),  # other ASCII
        (0.0, 0.02),  # other bytes
        (0.6, 0.25),  # words in the dictionary
        (3.8, 0.5),  # log mean line length
        (0.45, 0.3),  # its relative spread
        (0.33, 0.1),  # size under zlib
        (0.33, 0.12),  # under bz2
        (0.34, 0.12),  # under lzma
    ]
).T
TEXT_FEATURES = len(_MEAN)


def text_features(data: bytes, baselines: Array, dictionary: Dictionary) -> Array:
    shares = np.bincount(np.frombuffer(data, np.uint8), minlength=256) / len(data)
    present = shares[shares > 0]
    words = WORD.findall(data)
    lines = np.array([len(line) + 1 for line in data.split(b"\n")])
    raw = [
        np.log(len(data)),
        -(present * np.log2(present)).sum(),
        *np.bincount(_CLASS_OF_BYTE, shares),
        sum(word.lower() in dictionary.codes for word in words) / max(len(words), 1),
        np.log(lines.mean()),
        lines.std() / lines.mean(),
        *baselines / len(data),
    ]
    return np.asarray((np.array(raw) - _MEAN) / _SPREAD)
