"""Showing other people's text on a terminal."""

import functools
import logging
import unicodedata


def printable(text: object) -> str:
    """With control and format characters spelt out, so that escape sequences are shown and not obeyed."""
    return "".join(
        ascii(char)[1:-1] if char not in "\n\t" and unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in str(text)
    )


def warn(message: str) -> None:
    logging.getLogger("rllib_envs").warning("rllib-envs: %s", printable(message))


say_once = functools.lru_cache(maxsize=100)(warn)
