"""Saying what is happening during a wait: a spinner on a terminal, and lines in a pipe."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console, ConsoleRenderable, RenderHook

_SILENCE_SECONDS = 3.0
_SHARE_OF_THE_WAIT = 1 / 30  # so that hours of training do not fill a log


class _LastPrinted(RenderHook):
    def __init__(self) -> None:
        self.at = time.monotonic()

    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        self.at = time.monotonic()
        return renderables


@contextlib.contextmanager
def waiting(console: Console, activity: str) -> Iterator[None]:
    with console.status(activity) if console.is_terminal else filling_silence(console, lambda: activity):
        yield


@contextlib.contextmanager
def filling_silence(
    console: Console, activity: Callable[[], str], first_after: float = 1.0
) -> Iterator[None]:
    """Prints the activity whenever nothing else has been printed for a few seconds."""
    printed, started, over = _LastPrinted(), time.monotonic(), threading.Event()

    def watch() -> None:
        silence = first_after
        while not over.wait(0.2):
            if time.monotonic() - printed.at >= silence:
                seconds = time.monotonic() - started
                console.print(f"{activity()} ({seconds:.0f} s)")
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
