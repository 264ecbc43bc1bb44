"""Linux's own means of confining a process: Landlock, seccomp and resource limits."""

import ctypes
import errno
import os
import resource
import struct

CPU_SECONDS = 3

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 444, 445, 446
_READ_FILE, _READ_DIR = 1 << 2, 1 << 3
_EVERY_FIRST_ABI_RIGHT = (1 << 13) - 1  # later rights concern calls that seccomp refuses anyway
# The built-in essays come from pydoc_data.
_HIDDEN_FROM_STDLIB = {"site-packages", "dist-packages", "pydoc_data"}

# x86-64 numbers.
_AUDIT_ARCH = 0xC000003E
_ALWAYS = {
    "read": 0, "write": 1, "close": 3, "fstat": 5, "lseek": 8, "pread64": 17, "readv": 19, "writev": 20, "dup2": 33,
    "mmap": 9, "mprotect": 10, "munmap": 11, "brk": 12, "mremap": 25, "madvise": 28,
    "rt_sigaction": 13, "rt_sigprocmask": 14, "rt_sigreturn": 15, "sigaltstack": 131, "restart_syscall": 219,
    "nanosleep": 35, "gettimeofday": 96, "clock_gettime": 228, "clock_getres": 229, "clock_nanosleep": 230,
    "futex": 202, "getrandom": 318, "getpid": 39, "exit": 60, "exit_group": 231,
}  # fmt: skip
_WITH_LANDLOCK = {"stat": 4, "lstat": 6, "getdents64": 217, "newfstatat": 262}
_OPENAT, _FCNTL, _F_GETFD = 257, 72, 1
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _prctl(option: int, first: int, second: int = 0) -> None:
    _checked(
        _libc.prctl(
            option, ctypes.c_ulong(first), ctypes.c_ulong(second), ctypes.c_ulong(0), ctypes.c_ulong(0)
        )
    )


def drop_privileges() -> None:
    if os.uname().sysname != "Linux" or os.uname().machine != "x86_64" or struct.calcsize("P") != 8:
        raise OSError("confinement needs Linux on x86-64")
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _checked(_libc.capset(ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24)))


def read_only_standard_library(folders: list[str]) -> bool:
    """Leave this process and its children nothing else of the file system. False without Landlock."""
    ruleset = _libc.syscall(_LANDLOCK_CREATE, struct.pack("Q", _EVERY_FIRST_ABI_RIGHT), ctypes.c_size_t(8), 0)
    if ruleset < 0:
        return False
    for folder in folders:
        # Entry by entry, because site-packages can sit inside the standard library.
        entries = [entry for entry in os.scandir(folder) if entry.name not in _HIDDEN_FROM_STDLIB]
        for path, rights in [(folder, _READ_DIR)] + [
            (e.path, _READ_FILE) for e in entries if e.is_dir() or e.is_file()
        ]:
            target = os.open(path, os.O_PATH)
            _checked(_libc.syscall(_LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0))
            os.close(target)
    _checked(_libc.syscall(_LANDLOCK_RESTRICT, ruleset, 0))
    os.close(ruleset)
    return True


class SystemCallFilter:
    """An allow-list, built once in the server and installed by each child. Other calls fail with EPERM."""

    def __init__(self, may_open: bool) -> None:
        load, jump_if_equal, jump_if_any_bit, finish = 0x20, 0x15, 0x45, 0x06
        allow = (finish, 0, 0, 0x7FFF0000)
        refuse = (finish, 0, 0, 0x50000 | errno.EPERM)
        kill = (finish, 0, 0, 1 << 31)
        program = [(load, 0, 0, 4), (jump_if_equal, 1, 0, _AUDIT_ARCH), kill, (load, 0, 0, 0)]
        program += [
            (jump_if_equal, 0, 4, _FCNTL),
            (load, 0, 0, 24),
            (jump_if_equal, 0, 1, _F_GETFD),
            allow,
            refuse,
        ]
        if may_open:
            program += [
                (jump_if_equal, 0, 4, _OPENAT),
                (load, 0, 0, 32),
                (jump_if_any_bit, 1, 0, _WRITING),
                allow,
                refuse,
            ]
        numbers = [*_ALWAYS.values(), *(_WITH_LANDLOCK.values() if may_open else ())]
        program += [(jump_if_equal, len(numbers) - index, 0, number) for index, number in enumerate(numbers)]
        program += [refuse, allow]
        self._code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        self._header = ctypes.create_string_buffer(
            struct.pack("HP", len(program), ctypes.addressof(self._code))
        )

    def install(self) -> None:
        _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(self._header))


def die_with_parent() -> None:
    if hasattr(_libc, "prctl"):
        _prctl(_PR_SET_PDEATHSIG, 9)


def limit_resources(memory_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if hasattr(_libc, "prctl"):  # macOS refuses to limit address space
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
