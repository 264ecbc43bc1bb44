"""Closing connections that never ask for anything. Importing this loads uvicorn.

Uvicorn waits for a first request forever, and its waiting limit on connections counts such ones against `/health`.
"""

import asyncio
from typing import Any, ClassVar

from uvicorn.protocols.http.h11_impl import H11Protocol

REQUEST_SECONDS = 10.0
MAX_WAITING = 256


class Impatient(H11Protocol):
    """A connection has a while to send each request in full. If too many are waiting, the oldest is closed."""

    _waiting: ClassVar[dict["Impatient", asyncio.TimerHandle]] = {}

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait()

    def on_response_complete(self) -> None:
        self._wait()
        super().on_response_complete()

    def handle_websocket_upgrade(self, event: Any) -> None:
        self._stop_waiting()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def _wait(self) -> None:
        self._stop_waiting()
        self._waiting[self] = self.loop.call_later(REQUEST_SECONDS, self._give_up)
        waiting = [each for each in list(self._waiting) if each.loop is self.loop]
        if len(waiting) > MAX_WAITING:
            waiting[0]._give_up()

    def _stop_waiting(self) -> None:
        if timer := self._waiting.pop(self, None):
            timer.cancel()

    def _give_up(self) -> None:
        self._stop_waiting()
        is_being_answered = (
            self.cycle is not None and not self.cycle.more_body and not self.cycle.response_complete
        )
        if not is_being_answered:
            self.transport.close()
