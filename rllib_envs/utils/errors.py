"""Errors that name the cause of a user's mistake, and the fix."""

import difflib
from collections.abc import Collection, Iterable

SHOWN_AS: dict[str, str] = {}  # paths in the cache, each with the URI that the user knows it by


class InputError(ValueError):
    """A mistake in an argument or a file."""

    def __str__(self) -> str:
        message = super().__str__()
        for path, uri in list(SHOWN_AS.items()):
            message = message.replace(path, uri)
        return message


class NotApplicable(InputError):
    """A baseline or an optimum does not exist for these arguments. Tables leave it out."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    choices = sorted(known)
    close = difflib.get_close_matches(str(name), choices, n=1)
    if close:
        return InputError(f"unknown {kind} {name!r}; did you mean {close[0]!r}?")
    shown = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return InputError(
        f"unknown {kind} {name!r}; choose from {shown}" if choices else f"unknown {kind} {name!r}"
    )


def refuse_unknown(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)
