"""Files and folders in object storage. Each has a copy in the cache, which the rest of the code reads and writes."""

import contextlib
import hashlib
import itertools
import os
import re
import secrets
import shutil
import time
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import filelock

from rllib_envs.utils.cache import cache_folder
from rllib_envs.utils.errors import SHOWN_AS, InputError
from rllib_envs.utils.files import files_in, is_clutter, locked, replace_file, writing
from rllib_envs.utils.slim import require_full

SET_ASIDE = "set-aside"
PATIENCE_SECONDS = 600
_CHUNK = 1 << 23
_FRESH_SECONDS = 1.0  # one command asks for the same run several times
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://|(s3|gs|gcs|abfss?|hdfs):/")  # `Path` drops the second slash

_Result = TypeVar("_Result")
_mirrors: dict[str, "Mirror"] = {}


class Mirror:
    """The storage is the record: `pull` makes the copy equal to it, and `push` sends what has changed here since.

    Nothing leaves the storage but through `remove`.
    """

    def __init__(self, parts: urllib.parse.SplitResult) -> None:
        require_full("reading from a URI")
        from pyarrow import fs

        self._parts, self.uri = parts, parts.geturl()
        try:
            self.filesystem, self.remote = fs.FileSystem.from_uri(self.uri)
        except (OSError, ValueError, NotImplementedError) as error:
            raise InputError(f"cannot open {self.uri}: {error}") from None
        server = os.environ.get("AWS_ENDPOINT_URL", "")
        home = (
            cache_folder().resolve()
            / "storage"
            / hashlib.sha256(f"{server} {self.uri}".encode()).hexdigest()[:16]
        )
        self.path: Path = home / self.remote.rpartition("/")[2]
        self._transfer = filelock.FileLock(home / ".transfer.lock")
        self._sent: dict[Path, tuple[int, int]] = {}
        self.pulled_at: float | None = None
        # While this is set, calls wait for a store that is down.
        self.on_outage: Callable[[OSError], None] | None = None
        self.outages = 0
        self.before_change: Callable[[], None] | None = None  # raises to keep the storage as it is
        SHOWN_AS[str(self.path)] = parts._replace(query="").geturl()

    def uri_of(self, path: Path) -> str:
        return self._parts._replace(path=self._parts.path + urllib.parse.quote(self._inside(path))).geturl()

    def is_unused(self) -> bool:
        """Whether nothing is there. The copy is then emptied too, since it is of something that has been deleted."""
        if any(not is_clutter(info.base_name) for info in self._listing(self.path, recursive=False)):
            return False
        self.pull()
        return True

    def pull(self) -> None:
        """Leaves alone a copy that a process on this machine is writing, since that one is the newer."""
        with self._transferring(), contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self.path) if self.path.is_dir() else contextlib.nullcontext())
            except InputError:
                return
            self.fetch_all()

    def fetch_all(self) -> None:
        self._sent.clear()
        self.fetch(self.path)
        self.pulled_at = time.monotonic()

    def fetch(self, part: Path) -> None:
        """Makes this file or folder of the copy equal to the stored one."""
        stored = {}
        for info in self._listing(part, recursive=True):
            names = info.path.removeprefix(self.remote).split("/")
            if info.is_file and not any(map(is_clutter, names)):
                stored[self.path.joinpath(*names)] = info
        with writing(part):
            for path in set(files_in(part)) - stored.keys():
                path.unlink()
                with contextlib.suppress(OSError):
                    os.removedirs(path.parent)
            for path, info in stored.items():
                stamp = info.size, (info.mtime_ns or 0) // 10**9 * 10**9
                if not path.is_file() or _stamp(path) != stamp:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    unfinished = path.with_name(f".{path.name}.unfinished")
                    self._call(self._download, info.path, unfinished)
                    os.utime(unfinished, ns=(stamp[1], stamp[1]))
                    unfinished.replace(path)
                self._sent[path] = _stamp(path)

    def push(self, parts: Iterable[Path], last: str = "") -> None:
        """Sends these files and folders, those named `last` after the rest."""
        parts = list(parts)
        self.require_whole(parts)
        present = dict.fromkeys(path for part in parts for path in files_in(part))
        if self.before_change:
            self.before_change()
        for path in sorted(present, key=lambda path: path.name == last):
            if self._sent.get(path) != (stamp := _stamp(path)):
                self._call(self._upload, path)
                self._sent[path] = stamp

    def remove(self, paths: Iterable[Path], kept_in: Path) -> None:
        """Removes files that have moved to `kept_in`, once the storage has them there."""
        stored = [path for path in paths if self._sent.pop(path, None)]
        self.push([kept_in])
        for path in stored:
            self._call(self._delete, path)

    def require_whole(self, parts: Iterable[Path]) -> None:
        """A copy that has lost files would replace whole logs with their last lines, and train finished trials again."""
        folders = (*(f"{part}{os.sep}" for part in parts),)
        for path in self._sent:
            if (path.parent == self.path or str(path).startswith(folders)) and not path.exists():
                raise InputError(f"the cache has lost its copy of {path}; the storage has all that was saved")

    def has_lost_files(self) -> bool:
        return not all(path.exists() for path in self._sent)

    def read(self, path: Path) -> bytes:
        """The stored content, whatever the copy holds."""

        def read() -> bytes:
            with self.filesystem.open_input_stream(
                self.remote + self._inside(path), compression=None
            ) as stream:
                return bytes(stream.read())

        return self._call(read)

    def wait_until_reachable(self) -> None:
        self._listing(self.path, recursive=False)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The lock of the copy's writer, which waits for a reader's `pull` in place of being refused by it."""
        with contextlib.ExitStack() as stack:
            with self._transferring():
                stack.enter_context(locked(self.path))
            yield

    @contextlib.contextmanager
    def _transferring(self) -> Iterator[None]:
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._transfer.acquire()
        try:
            yield
        finally:
            self._transfer.release()

    def _inside(self, path: Path) -> str:
        return "".join(f"/{name}" for name in path.relative_to(self.path).parts)

    def _listing(self, part: Path, recursive: bool) -> list[Any]:
        from pyarrow import fs

        remote = self.remote + self._inside(part)
        if (info := self._call(self.filesystem.get_file_info, remote)).type != fs.FileType.Directory:
            return [info] if info.is_file else []
        return list(self._call(self.filesystem.get_file_info, fs.FileSelector(remote, True, recursive)))

    def _download(self, remote: str, path: Path) -> None:
        with self.filesystem.open_input_stream(remote, compression=None) as stream, path.open("wb") as file:
            shutil.copyfileobj(stream, file, _CHUNK)

    def _upload(self, path: Path) -> None:
        """Under a hidden name first, because a stream that is interrupted still commits what it was given."""
        remote = self.remote + self._inside(path)
        folder, _, name = remote.rpartition("/")
        unfinished = f"{folder}/.{name}.{secrets.token_hex(4)}"
        if not self.is_bucket:
            self.filesystem.create_dir(folder)
        try:
            with (
                path.open("rb") as file,
                self.filesystem.open_output_stream(unfinished, compression=None) as stream,
            ):
                shutil.copyfileobj(file, stream, _CHUNK)
            self.filesystem.move(unfinished, remote)
        except BaseException:
            with contextlib.suppress(OSError):
                self.filesystem.delete_file(unfinished)
            raise

    @property
    def is_bucket(self) -> bool:
        """Whether this is a store of objects, which has no folders."""
        return self.filesystem.type_name in ("s3", "gcs")

    def filesystem_for_others(self) -> Any:
        """For code that makes folders. In a bucket that writes to each parent, which a user's keys may not reach."""
        from pyarrow import fs

        return fs.PyFileSystem(_without_folders(self.filesystem)) if self.is_bucket else self.filesystem

    def _delete(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(self.remote + self._inside(path))

    def _call(self, action: Callable[..., _Result], *arguments: Any) -> _Result:
        deadline, is_first = time.monotonic() + (PATIENCE_SECONDS if self.on_outage else 0), True
        while True:
            try:
                return action(*arguments)
            except OSError as error:
                # An error with a number is this machine's own failure.
                is_lasting = error.errno or "ACCESS_DENIED" in str(error)
                if is_lasting or time.monotonic() >= deadline:
                    raise InputError(f"cannot use {self.uri}: {error}") from None
                if is_first and self.on_outage:
                    self.outages, is_first = self.outages + 1, False
                    self.on_outage(error)
                time.sleep(2)


def _without_folders(filesystem: Any) -> Any:
    from pyarrow import fs

    def passing_on(name: str) -> Callable[..., Any]:
        return lambda _, *arguments, **keywords: getattr(filesystem, name)(*arguments, **keywords)

    methods = {name: passing_on(name) for name in fs.FileSystemHandler.__abstractmethods__} | {
        "create_dir": lambda *_, **__: None,
        "get_type_name": lambda _: filesystem.type_name,
        "get_file_info_selector": passing_on("get_file_info"),
        "open_input_stream": lambda _, path: filesystem.open_input_stream(path, compression=None),
        "open_output_stream": lambda _, path, metadata: filesystem.open_output_stream(path, compression=None),
    }
    return type("WithoutFolders", (fs.FileSystemHandler,), methods)()


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def is_uri(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and bool(_URI.match(str(source)))


def _parts(source: object) -> urllib.parse.SplitResult:
    uri = str(source) if "://" in str(source) else str(source).replace(":/", "://", 1)
    parts = urllib.parse.urlsplit(uri, allow_fragments=False)  # a key may hold a #
    if parts.password or re.search(r"(?i)(key|secret|token|sig)\w*=", parts.query):
        raise InputError(
            f"a {parts.scheme}:// address is stored and logged, so it cannot hold a key; give that in the environment"
        )
    names = [name for name in urllib.parse.unquote(parts.path).split("/") if name]
    if {".", ".."} & {*names}:
        raise InputError(f"write {source} without . or .. in its path")
    return parts._replace(path="".join(f"/{urllib.parse.quote(name)}" for name in names))


def absolute(source: str | os.PathLike[str]) -> str:
    """A name that means the same in any working directory."""
    if not is_uri(source):
        return os.path.abspath(os.path.expanduser(source))
    parts = _parts(source)
    return urllib.parse.unquote(parts.path) if parts.scheme == "file" else parts.geturl()


def place_of(source: str | os.PathLike[str]) -> Path:
    """A path itself, or where the copy of a URI is kept. Nothing is fetched."""
    if not is_uri(name := absolute(source)):
        return Path(name).resolve()
    if name not in _mirrors:
        _mirrors[name] = Mirror(_parts(name))
    return _mirrors[name].path


def local(source: str | os.PathLike[str], once: bool = False) -> Path:
    """A path itself, or an up-to-date copy of a URI. With `once`, a copy that this process has fetched will do."""
    path = place_of(source)
    if is_uri(source) and (mirror := _mirrors.get(absolute(source))):
        at = mirror.pulled_at
        if at is None or not path.exists() or (not once and time.monotonic() - at > _FRESH_SECONDS):
            mirror.pull()
    return path


def forget() -> None:
    """So that a new job meets any change in data that an earlier one fetched."""
    for mirror in list(_mirrors.values()):
        mirror.pulled_at = None


def mirror_of(path: Path) -> Mirror | None:
    return next((each for each in list(_mirrors.values()) if path.is_relative_to(each.path)), None)


def as_given(value: Any) -> Any:
    """The URI of a path in a copy. Anything else passes through."""
    mirror = mirror_of(value) if isinstance(value, Path) else None
    return mirror.uri_of(value) if mirror else value


def publish(path: Path) -> None:
    """Sends a file or a folder that has been written, if it is in a copy."""
    if mirror := mirror_of(path):
        mirror.push([path])


def set_aside(folder: Path, paths: Iterable[Path], contents: Mapping[str, bytes] | None = None) -> None:
    """Moves these out of the way, to a new `set-aside/N` in the folder, and writes `contents` beside them."""
    moving = list(paths)
    if not moving and not contents:
        return
    files = [file for path in moving for file in files_in(path)]
    places = (folder / SET_ASIDE / str(number) for number in itertools.count(1))
    place = next(place for place in places if not os.path.lexists(place))
    with writing(folder):
        place.mkdir(parents=True)
        for name, content in (contents or {}).items():
            replace_file(place / name, content)
        for path in moving:
            path.rename(place / path.name.replace("tfevents", "tf-events"))  # or TensorBoard would draw it
    if mirror := mirror_of(folder):
        mirror.remove(files, place)
