"""Ray's workers as forks of one process that has already imported what they need.

Ray runs this file in place of Python. That stand-in sends its arguments, environment and streams to the server,
which forks the real worker. Each of the two ends when the other does.

A stand-in starts for every worker and has no site-packages, so what it does not need is imported where it is used.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Iterator

_STREAMS = (0, 1, 2)


@contextlib.contextmanager
def server(prepare: Callable[[], None]) -> Iterator[str]:
    """Starts a process that calls `prepare`, and gives the command that Ray should use as Python."""
    import shlex
    import subprocess
    import tempfile

    code = (
        f"import {__name__} as forking, {prepare.__module__} as module;"
        f"module.{prepare.__name__}(); forking.serve()"
    )
    # A socket's path must be short, as those of Ray's own sockets must.
    with tempfile.TemporaryDirectory(dir=os.environ.get("RAY_TMPDIR")) as folder:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := os.path.join(folder, "fork"))
            listener.listen()
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", code, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        with process:
            try:
                yield shlex.join([sys.executable, "-I", "-S", __file__, address])
            finally:
                process.kill()


def serve() -> None:
    """Forks until the process that started this one has gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no fork is left as a zombie
    listener = socket.socket(fileno=int(sys.argv[1]))
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        with connection:
            if not os.fork():
                listener.close()
                return _work(connection)


def _work(connection: socket.socket) -> None:
    import fcntl
    import runpy

    import numpy as np
    import torch
    from ray._raylet import Config

    os.setsid()  # Ray ends a worker's whole process group
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, _, _ = socket.recv_fds(connection, 1, len(_STREAMS))
    sys.argv, folder, variables = json.loads(connection.makefile().readline())
    for given, stream in zip(streams, _STREAMS, strict=True):
        os.dup2(given, stream)
        os.close(given)
    os.chdir(folder)
    os.environ.update(variables)
    Config.initialize("")  # Ray read the environment when it was imported
    np.random.seed()
    torch.seed()
    # The kernel kills this process as soon as the stand-in's end of the connection closes.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    connection.send(b"!")
    runpy.run_path(sys.argv[0], run_name="__main__")


def _stand_in(address: str, *arguments: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError):
        connection.connect(address)
        socket.send_fds(connection, [b"!"], _STREAMS)
        connection.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
        if connection.recv(1):
            with contextlib.suppress(OSError):
                connection.recv(1)
            return
    # The server has failed, and a worker that starts afresh will show why.
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    _stand_in(*sys.argv[1:])
