"""Telling what this user made from what came from someone else, which must not run code.

As Jupyter does for notebooks, we remember a digest of what we write. The record is outside the run, so a run
cannot vouch for itself.
"""

import contextlib
import contextvars
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import digest_of

# This is read now, since `local_ray` changes HOME for a moment.
_RECORD = platformdirs.user_data_path("rllib-envs") / "trusted"
_remembered: set[str] = set()  # for a process that cannot write the record
_trusting = contextvars.ContextVar("trusting", default=False)


class Untrusted(InputError):
    def __init__(self, source: object, code: Iterable[str]) -> None:
        names = list(dict.fromkeys(code))
        shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        super().__init__(
            f"{source} would run {shown}, and this user is not known to have made it; "
            "if you trust it, add --trust (in Python, trust=True)"
        )


@contextlib.contextmanager
def trusting(is_trusted: bool) -> Iterator[None]:
    """Treats everything as this user's own, if they have said so."""
    token = _trusting.set(is_trusted or _trusting.get())
    try:
        yield
    finally:
        _trusting.reset(token)


def is_trusting() -> bool:
    return _trusting.get()


def remember(content: bytes) -> None:
    _remembered.add(digest := hashlib.sha256(content).hexdigest())
    with contextlib.suppress(OSError):
        _RECORD.mkdir(mode=0o700, parents=True, exist_ok=True)
        (_RECORD / digest).touch()


def is_trusted(content: bytes) -> bool:
    digest = hashlib.sha256(content).hexdigest()
    return is_trusting() or digest in _remembered or (_RECORD / digest).exists()


def listing(folder: Path, pattern: str = "*") -> bytes:
    """Stands for the names and contents of a folder's files, hidden ones included."""
    files = sorted(path for path in folder.rglob(pattern) if path.is_file())
    return repr([(path.relative_to(folder).as_posix(), digest_of(path)) for path in files]).encode()
