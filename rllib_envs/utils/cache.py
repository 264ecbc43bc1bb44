"""Where results that are slow to compute, and safe to delete, are kept.

Only the folder `built` is pruned. A process holds a shared lock on each entry that it uses, until it ends.
"""

import contextlib
import hashlib
import os
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import appearing_whole, digest_of, files_in, replace_file

if sys.platform != "win32":
    import fcntl

MAX_BYTES = 10 << 30
MAX_ENTRIES = 200

# This is read now, since `local_ray` changes HOME for a moment.
_USER_CACHE = platformdirs.user_cache_path("rllib-envs")
_in_use: dict[Path, int] = {}  # each entry's locked descriptor
_swapping = threading.Lock()  # a server makes its envs on many threads, and two must not close one descriptor


def cache_folder() -> Path:
    return Path(os.environ.get("RLLIB_ENVS_CACHE") or _USER_CACHE)


def built_once(name: str, build: Callable[[Path], None]) -> Path:
    """A folder in the cache. It appears whole or not at all, and of several processes only one builds it."""
    folder = cache_folder() / "built" / name
    try:
        if not _use(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{folder}.lock"):
                if not _use(folder):
                    with appearing_whole(folder) as unfinished:
                        _use(unfinished)
                        build(unfinished)
                    _use(folder)
                    if unfinished in _in_use:
                        os.close(_in_use.pop(unfinished))
                    _prune(folder.parent)
    except OSError as error:
        raise InputError(
            f"cannot write {folder}: {error.strerror or error}; set RLLIB_ENVS_CACHE elsewhere"
        ) from None
    return folder


def remembered_digest(path: Path) -> str:
    """A file's SHA-256, which is computed again only if the file may have changed."""
    status = path.stat()
    # No program can set the change time back.
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    note = cache_folder() / "built" / f"digest-{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    with contextlib.suppress(OSError):
        if (known := note.read_text()).startswith(stamp):
            return known.removeprefix(stamp)
    digest = digest_of(path)
    with contextlib.suppress(OSError, InputError):
        note.parent.mkdir(parents=True, exist_ok=True)
        replace_file(note, stamp + digest)
    return digest


def _use(entry: Path) -> bool:
    """The entry is marked as just used, and kept from being pruned. The result says whether it exists."""
    with _swapping, contextlib.suppress(OSError):  # a cache that cannot be written or locked is never pruned
        if sys.platform != "win32":
            earlier, _in_use[entry] = _in_use.get(entry), os.open(entry, os.O_RDONLY)
            try:
                fcntl.flock(_in_use[entry], fcntl.LOCK_SH)
            finally:
                if earlier is not None:
                    os.close(earlier)
        os.utime(entry)
    return entry.is_dir()


def _prune(folder: Path) -> None:
    """The entries that were used longest ago are removed, until the rest are within the limits."""
    entries = []
    for entry in folder.iterdir():
        with contextlib.suppress(OSError, InputError):  # another process is pruning too
            if entry.suffix != ".lock":
                size = sum(file.stat().st_size for file in files_in(entry))
                entries.append((entry.stat().st_mtime_ns, size, entry))
    total, count = sum(size for _, size, _ in entries), len(entries)
    for _, size, entry in sorted(entries):
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with contextlib.suppress(OSError):  # it is in use
                _remove(entry)
                total, count = total - size, count - 1


def _remove(entry: Path) -> None:
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":  # Windows itself refuses to rename a folder with open files
            descriptor = os.open(entry, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if entry.is_dir():
            Path(f"{entry}.lock").unlink(missing_ok=True)
            # It leaves under another name, so that nobody finds a part of it.
            shutil.rmtree(entry.rename(entry.with_name(f".removed-{entry.name}")))
        else:
            entry.unlink()
