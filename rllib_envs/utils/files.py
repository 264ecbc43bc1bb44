"""Reading and writing the files that users keep."""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import tomli

from rllib_envs.utils.errors import InputError

MAX_TOML_BYTES = 1 << 20


def to_json(value: object, indent: int | None = 2) -> str:
    """Strict JSON, with null for NaN."""
    finite = json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
    return json.dumps(finite, indent=indent, separators=None if indent else (",", ":"))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk or a missing permission into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _lock_of(path: Path) -> filelock.BaseFileLock:
    target = path.resolve()
    file = target / ".lock" if target.is_dir() else target.with_name(f".{target.name}.lock")
    return filelock.FileLock(file, thread_local=False)


def is_locked(path: Path) -> bool:
    """What cannot be written to here counts as having no writer."""
    try:
        with _lock_of(path).acquire(blocking=False):
            return False
    except OSError as error:
        return isinstance(error, filelock.Timeout)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Refuses a second writer of this file or folder. The lock ends with its process, however that ends."""
    lock = _lock_of(path)
    with writing(path):
        try:
            lock.acquire(timeout=0.1)  # `is_locked` holds it for a moment
        except filelock.Timeout:
            raise InputError(f"{path} is being written by another process") from None
    try:
        yield
    finally:
        lock.release()


def replace_file(path: Path, content: str | bytes) -> None:
    """A reader, a kill or a full disk finds the old content or the new, never a part."""
    unfinished = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
    with writing(path):
        try:
            unfinished.write_bytes(content.encode() if isinstance(content, str) else content)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


@contextlib.contextmanager
def appearing_whole(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then takes this one's name. The caller holds a lock."""
    unfinished = folder.with_name(f".{folder.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)  # a killed writer's
    unfinished.mkdir()
    try:
        yield unfinished
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def read_record(path: Path, newest_version: int) -> dict[str, Any]:
    """One of our versioned JSON files."""
    try:
        return checked_version(json.loads(path.read_bytes()), newest_version, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def checked_version(record: object, newest_version: int, path: Path) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get("version"), int):
        raise InputError(f"{path} is damaged, or not one of ours: it has no format version")
    if record["version"] > newest_version:
        raise InputError(f"{path} was written by a newer rllib-envs (format {record['version']}); upgrade")
    return record


def whole_lines(path: Path) -> Iterator[bytes]:
    """A JSON lines file's lines, each with its newline, less a last one that is cut short. A missing file has none."""
    with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=1 << 20) as file:
        for line in file:
            if not line.isspace() and (line.endswith(b"\n") or is_json(line)):
                yield line if line.endswith(b"\n") else line + b"\n"


def is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return False
    return True


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or one that a file manager, an editor or Python leaves behind."""
    return name.startswith((".", "~$")) or name.lower() in (
        "thumbs.db",
        "desktop.ini",
        "__macosx",
        "__pycache__",
    )


def visible_files(folder: Path) -> Iterator[Path]:
    """Every file but clutter, in order of path. Links are followed, and a folder that is met again is not."""
    seen: set[Path] = set()

    def walk(folder: Path) -> Iterator[Path]:
        seen.add(folder.resolve())
        try:
            entries = sorted((e for e in os.scandir(folder) if not is_clutter(e.name)), key=lambda e: e.name)
            for entry in entries:
                if entry.is_file():
                    yield Path(entry.path)
                elif entry.is_dir() and Path(entry.path).resolve() not in seen:
                    yield from walk(Path(entry.path))
                elif not os.path.exists(entry.path):
                    raise InputError(f"{entry.path} is a link to something that does not exist")
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None

    return walk(folder)


def files_in(path: Path) -> Iterable[Path]:
    """A folder's visible files, a file itself, or nothing."""
    return visible_files(path) if path.is_dir() else [path] if path.is_file() else []


def digest_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def read_text(path: Path, max_bytes: int) -> str:
    """A UTF-8 file's text, with any byte-order mark dropped and line ends as ``\\n``."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text (it has NUL bytes); save it as UTF-8")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path, MAX_TOML_BYTES))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
