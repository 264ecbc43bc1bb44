"""The terminal, and saying what is happening during a wait: a spinner on a terminal, and lines in a pipe."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console, ConsoleRenderable, RenderHook

from rllib_envs.core.lifecycle import Stepping

STALL_SECONDS = 10.0
_SILENCE_SECONDS = 3.0
_SHARE_OF_THE_WAIT = 1 / 30  # so that hours of training do not fill a log


def plain_console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """Prints text as it is: no markup, and no wrapping that would break a path."""
    console = Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.file = console.file  # stays on this stream when Ray's output is redirected
    if not console.is_terminal:
        console.width = 200
    return console


def _stall() -> str:
    seconds = time.monotonic() - (Stepping.since or math.inf)
    return f"it is {seconds:.0f} s since the env's last step returned" if seconds >= STALL_SECONDS else ""


class _Activity:
    """Its text also tells of an env in this process whose step has not returned."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __rich__(self) -> str:
        return "; ".join(filter(None, [self._text, _stall()]))


class _LastPrinted(RenderHook):
    def __init__(self) -> None:
        self.at = time.monotonic()

    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        self.at = time.monotonic()
        return renderables


@contextlib.contextmanager
def waiting(console: Console, activity: str) -> Iterator[None]:
    shown = _Activity(activity)
    with console.status(shown) if console.is_terminal else filling_silence(console, shown.__rich__):
        yield


def telling_of_stalls(console: Console) -> contextlib.AbstractContextManager[None]:
    """For work that shows its own progress. It prints only while an env's step does not return."""
    return filling_silence(console, _stall)


@contextlib.contextmanager
def filling_silence(
    console: Console, activity: Callable[[], str], first_after: float = 1.0
) -> Iterator[None]:
    """Prints the activity whenever nothing else has been printed for a few seconds."""
    printed, started, over = _LastPrinted(), time.monotonic(), threading.Event()

    def watch() -> None:
        silence = first_after
        while not over.wait(0.2):
            if time.monotonic() - printed.at >= silence and (text := activity()):
                seconds = time.monotonic() - started
                console.print(f"{text} ({seconds:.0f} s)")
                silence = max(_SILENCE_SECONDS, seconds * _SHARE_OF_THE_WAIT)

    console.push_render_hook(printed)
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        console.pop_render_hook()
