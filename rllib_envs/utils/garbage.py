"""Python's garbage collector, in the processes that are our own."""

import atexit
import gc


def collect_less_often() -> None:
    """Importing torch and RLlib makes millions of lasting objects, and searching them is a third of start-up."""
    gc.set_threshold(100_000, 50, 50)
    atexit.register(gc.freeze)
