"""Opponents for the tournament's tests, each with one fault."""

import contextlib
import time

from negmas.sao import AspirationNegotiator


class Raises(AspirationNegotiator):
    def propose(self, state, dest=None):
        raise KeyError("\x1b[2J<b>")


class Hangs(AspirationNegotiator):
    def propose(self, state, dest=None):
        while True:
            with contextlib.suppress(Exception):
                time.sleep(10)
