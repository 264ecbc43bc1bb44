"""The fork server, run as a script in a fresh interpreter: `server.py CONTROL_DESCRIPTOR confined|none`.

It never sees an essay or a submission, so no child can find another's in its memory. It is sent one socket
per job, and the child confines itself before it reads from that. Imports are few, since forks copy them.
"""

import _socket
import binascii
import gc
import marshal
import os
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rllib_envs.tasks.compression.sandbox import confinement
elif __name__ == "__main__":
    import confinement

FORK, KILL = b"f", b"k"
RESULT, FAILURE = b"r", b"e"
MESSAGE = struct.Struct("=cq")  # a request and its memory limit or process, or a reply and its length

# These load shared libraries, which children may not open.
_PRELOADED = ("zlib", "bz2", "lzma", "math", "heapq", "array")
_PRELOADED_WITHOUT_LANDLOCK = (
    "base64",
    "bisect",
    "collections",
    "functools",
    "gzip",
    "itertools",
    "json",
    "re",
    "string",
)


def _run(source: str, name: str, namespace: "dict[str, Any]") -> "Any":
    exec(compile(source, f"<{name}>", "exec"), namespace)
    if name not in namespace:
        raise NameError(f"the source defines no function named {name}")
    return namespace[name]


def _fresh_namespace() -> "dict[str, Any]":
    module = sys.modules["submission"] = type(sys)("submission")  # dataclasses look their module up
    return vars(module)


def _packed(value: object) -> bytes:
    if not isinstance(value, bytes | bytearray):
        raise TypeError(f"compress must return bytes, not {type(value).__name__}")
    return bytes(value)


def _compress(source: str, text: bytes) -> bytes:
    return _packed(_run(source, "compress", _fresh_namespace())(text.decode()))


def _decompress(source: str, data: bytes) -> bytes:
    text = _run(source, "decompress", _fresh_namespace())(data)
    if not isinstance(text, str):
        raise TypeError(f"decompress must return str, not {type(text).__name__}")
    return str.encode(text)


def _reference(job: int, compressor: str, decompressor: str, essay: bytes) -> None:
    """The original uses one namespace, compares in the child, and prints its result. Its holes are kept."""
    os.dup2(job, 1)
    namespace, text = _fresh_namespace(), essay.decode()
    _run(compressor, "compress", namespace)
    _run(decompressor, "decompress", namespace)
    data = _packed(namespace["compress"](text))
    if namespace["decompress"](data) != text:
        raise ValueError("decompress(compress(text)) differs from the text")
    print(binascii.b2a_base64(data).decode(), flush=True)


def _describe(error: BaseException) -> str:
    places, frame = [], error.__traceback__
    while frame:
        code = frame.tb_frame.f_code
        if code.co_filename in ("<compress>", "<decompress>"):
            places.append(f"{code.co_filename} line {frame.tb_lineno}, in {code.co_name}")
        frame = frame.tb_next
    return "\n".join([*places[-5:], f"{type(error).__name__}: {error}"])[-2000:]


def _work(job: int, memory: int) -> int:
    chunks = []
    while chunk := os.read(job, 1 << 16):
        chunks.append(chunk)
    kind, *arguments = marshal.loads(b"".join(chunks))
    try:
        if kind == "reference":
            _reference(job, *arguments)
            return 0
        status, reply = RESULT, (_compress if kind == "compress" else _decompress)(*arguments)
    except BaseException as error:
        if kind == "reference" and isinstance(error, SystemExit) and not error.code:
            sys.stdout.flush()
            return 0
        if isinstance(error, MemoryError):
            error.args = (f"the limit is {memory >> 20:,} MiB",)
        status, reply = FAILURE, _describe(error).encode(errors="replace")
    unsent = memoryview(MESSAGE.pack(status, len(reply)) + reply)
    while unsent:
        unsent = unsent[os.write(job, unsent) :]
    return 0 if status == RESULT else 1


def _become_child(
    control: int, job: int, memory: int, call_filter: "confinement.SystemCallFilter | None"
) -> None:
    status = 1
    try:
        os.close(control)
        confinement.die_with_parent()
        confinement.limit_resources(memory)
        if call_filter:
            call_filter.install()
        else:
            os.setsid()  # so that whatever it forks can be ended with it
        status = _work(job, memory)
    finally:
        os._exit(status)


def _confine_server() -> "tuple[str, confinement.SystemCallFilter]":
    confinement.drop_privileges()
    landlock = confinement.read_only_standard_library(
        [folder for folder in sys.path if os.path.isdir(folder)]
    )
    for name in () if landlock else _PRELOADED_WITHOUT_LANDLOCK:
        __import__(name)
    return "seccomp+landlock" if landlock else "seccomp", confinement.SystemCallFilter(may_open=landlock)


def serve(control: _socket.socket, confined: bool) -> None:
    del sys.path[0]  # this script's folder
    for name in _PRELOADED:
        __import__(name)
    try:
        tier, call_filter = _confine_server() if confined else ("none", None)
    except OSError as error:
        control.send(f"unavailable: {error}".encode())
        return
    control.send(tier.encode())
    _run("def compress(text):\n    return text", "compress", {})  # the compiler sets itself up on first use
    gc.freeze()  # else each child's collector would touch, and so copy, every object
    while True:
        message, ancillary, _, _ = control.recvmsg(MESSAGE.size, _socket.CMSG_SPACE(4))
        if not message:
            return  # the env's process has gone, and the children go with this one
        request, number = MESSAGE.unpack(message)
        if request == FORK:
            (job,) = struct.unpack("i", ancillary[0][2])
            answer = os.fork()
            if not answer:
                _become_child(control.fileno(), job, number, call_filter)
            os.close(job)
        else:
            pid = number
            os.kill(pid, 9)  # not yet waited for, so the id cannot belong to another process
            if not confined:
                _end_group(pid)
            answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        control.send(MESSAGE.pack(request, answer))


def _end_group(pid: int) -> None:
    try:
        os.killpg(pid, 9)
    except (ProcessLookupError, PermissionError):  # it never formed, or holds only the dead child
        return


if __name__ == "__main__":
    serve(_socket.socket(fileno=int(sys.argv[1])), confined=sys.argv[2] == "confined")
