"""Writing the files that users keep."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rllib_envs.validation import InputError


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


def replace_file(path: Path, content: str | bytes) -> None:
    """A reader, a kill or a full disk finds the old content or the new, never a part."""
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    with writing(path):
        try:
            unfinished.write_bytes(content.encode() if isinstance(content, str) else content)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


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
    """A log's lines, without a last one that a kill cut short. A missing file has none."""
    with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=1 << 20) as file:
        yield from (line for line in file if line.endswith(b"\n") and not line.isspace())
