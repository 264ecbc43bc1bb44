"""Starting the fork server, testing it, and giving it jobs."""

import base64
import binascii
import contextlib
import functools
import marshal
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable
from pathlib import Path

from rllib_envs.tasks.compression.sandbox import server
from rllib_envs.tasks.compression.sandbox.server import FAILURE, FORK, KILL, MESSAGE, RESULT
from rllib_envs.utils.errors import InputError

WALL_SECONDS = 6.0
REFERENCE_WALL_SECONDS = 3.0
MAX_OUTPUT_BYTES = 1 << 20
MEMORY_BYTES = 1 << 30  # lzma's preset 9, which is one of the baselines, reserves 674 MiB

_SELF_TEST = """
import _socket, os
def compress(canary):
    attempts = {
        "read a file": lambda: open(canary).close(),
        "create a file": lambda: open(canary + ".new", "w").close(),
        "change a file": lambda: os.utime(canary),
        "make a socket": _socket.socket,
        "fork": lambda: os.fork() or os._exit(0),
    }
    def works(attempt):
        try:
            attempt()
        except PermissionError:
            return False
        return True
    return ", ".join(name for name, attempt in attempts.items() if works(attempt)).encode()
"""
_FIRST_READABLE = """
def compress(paths):
    for path in paths.split("\\0"):
        try:
            open(path).close()
            return path.encode()
        except OSError:
            pass
    return b""
"""


class SubmissionFailed(Exception):
    """The submitted code did not give a result. The message is for the agent."""


class _ServerLost(Exception):
    pass


class _Server:
    def __init__(self, confined: bool) -> None:
        self._lock = threading.Lock()
        self._control, theirs = socket.socketpair()
        folder = tempfile.TemporaryDirectory(prefix="rllib-envs-") if not confined else None
        with theirs:
            # Not a fork of this process, whose memory holds the essays.
            flags, mode = (["-S", "-B"], "confined") if confined else (["-B"], "none")
            self.process = subprocess.Popen(
                [sys.executable, *flags, server.__file__, str(theirs.fileno()), mode],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder.name if folder else "/",
                env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "LD_BIND_NOW": "1"} | _library_path(),
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _stop, self.process, self._control, folder, os.getpid())
        self._control.settimeout(60)
        self.tier = self._control.recv(1024).decode()

    def run(self, job: tuple[str | bytes, ...], seconds: float, limit: int) -> tuple[bytes, int]:
        """All that a new child writes, and its exit status."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                pid = self._ask(FORK, MEMORY_BYTES, [theirs.fileno()])
            try:
                output = _exchange(ours, marshal.dumps(job), seconds, limit)
            finally:
                status = self._ask(KILL, pid, [])
        return output, status

    def _ask(self, request: bytes, number: int, descriptors: list[int]) -> int:
        message = MESSAGE.pack(request, number)
        with self._lock:
            try:
                socket.send_fds(self._control, [message], descriptors) if descriptors else self._control.send(
                    message
                )
                answer = self._control.recv(MESSAGE.size)
            except OSError:
                answer = b""
            except BaseException:  # interrupted, so the next answer would be this one's
                self.close()
                raise
        if not answer:
            self.close()
            raise _ServerLost
        return int(MESSAGE.unpack(answer)[1])


def _library_path() -> dict[str, str]:
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


def _stop(
    process: subprocess.Popen[bytes],
    control: socket.socket,
    folder: tempfile.TemporaryDirectory[str] | None,
    owner: int,
) -> None:
    control.close()
    if os.getpid() == owner:
        process.kill()
        process.wait()
        if folder:
            folder.cleanup()


def _exchange(channel: socket.socket, request: bytes, seconds: float, limit: int) -> bytes:
    deadline, output = time.monotonic() + seconds, bytearray()
    try:
        with contextlib.suppress(ConnectionError):
            channel.settimeout(seconds)
            channel.sendall(request)
            channel.shutdown(socket.SHUT_WR)
            while len(output) <= limit:
                channel.settimeout(max(deadline - time.monotonic(), 1e-6))
                if not (chunk := channel.recv(1 << 16)):
                    break
                output += chunk
    except TimeoutError:
        raise SubmissionFailed(f"the code ran for more than {seconds:g} seconds") from None
    if len(output) > limit:
        raise SubmissionFailed(f"the output is larger than the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
    return bytes(output)


class Sandbox:
    """Runs each call in a child of its own. It is safe to share between threads."""

    def __init__(self, confined: bool) -> None:
        self._confined = confined
        self._starting = threading.Lock()
        self._server = self._start()
        self.tier = self._server.tier

    def compress(self, source: str, text: bytes) -> bytes:
        return _result(*self._run(("compress", source, text), WALL_SECONDS, MAX_OUTPUT_BYTES + MESSAGE.size))

    def decompress(self, source: str, data: bytes) -> bytes:
        return _result(
            *self._run(("decompress", source, data), WALL_SECONDS, MAX_OUTPUT_BYTES + MESSAGE.size)
        )

    def reference_round_trip(self, compressor: str, decompressor: str, text: bytes) -> bytes:
        job = ("reference", compressor, decompressor, text)
        output, status = self._run(job, REFERENCE_WALL_SECONDS, 2 * MAX_OUTPUT_BYTES)
        if status:
            _result(output if output.startswith(FAILURE) else b"", status)
        try:
            return base64.b64decode(output.strip(), validate=True)
        except binascii.Error:
            raise SubmissionFailed("the code printed something, which spoils the result") from None

    def require_unreadable(self, paths: Iterable[Path]) -> None:
        if self._confined and (found := self.compress(_FIRST_READABLE, b"\0".join(map(bytes, paths)))):
            raise InputError(
                f"submitted code could read {found.decode()}; keep the corpus out of Python's own folders"
            )

    def _run(self, job: tuple[str | bytes, ...], seconds: float, limit: int) -> tuple[bytes, int]:
        for _ in range(2):  # a server that was killed is not the submission's fault, unless it happens again
            with self._starting:
                if not self._server.close.alive:
                    self._server = self._start()
                current = self._server
            with contextlib.suppress(_ServerLost):
                return current.run(job, seconds, limit)
        raise SubmissionFailed("the code ended the process that runs it")

    def _start(self) -> _Server:
        started = _Server(self._confined)
        if problem := self._problem_with(started):
            started.close()
            raise InputError(
                f'cannot confine submitted code: {problem}. To run it unconfined, pass sandbox="none"'
            )
        return started

    def _problem_with(self, started: _Server) -> str | None:
        if not started.tier or started.tier.startswith("unavailable"):
            return started.tier.removeprefix("unavailable: ") or "the fork server did not start"
        if not self._confined:
            return None
        with tempfile.TemporaryDirectory(prefix="rllib-envs-") as folder:
            (canary := Path(folder, "canary")).touch()
            try:
                leaks = _result(*started.run(("compress", _SELF_TEST, bytes(canary)), 60, 4096))
            except (SubmissionFailed, _ServerLost) as error:
                return f"the self-test did not run, perhaps for want of seccomp ({error})"
        return f"in the self-test, a child could {leaks.decode()}" if leaks else None


def _result(output: bytes, status: int) -> bytes:
    header, body = output[: MESSAGE.size], output[MESSAGE.size :]
    if header == MESSAGE.pack(RESULT, len(body)):
        return body
    if header == MESSAGE.pack(FAILURE, len(body)):
        raise SubmissionFailed(body[:2000].decode(errors="replace"))
    cause = "ran out of CPU time" if status in (-9, -24) else "crashed" if status < 0 else "exited"
    raise SubmissionFailed(f"the code {cause} without giving a result")


def shared_sandbox(confined: bool) -> Sandbox:
    """One per process, however many envs there are."""
    return _sandbox_of(os.getpid(), confined)


@functools.cache
def _sandbox_of(pid: int, confined: bool) -> Sandbox:
    return Sandbox(confined)
