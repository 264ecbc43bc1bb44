"""Who may reach the server. The `openenv` library itself lets anyone in."""

import asyncio
import hmac
import json
import logging
import urllib.parse
from typing import TYPE_CHECKING

from rllib_envs.openenv.sessions import is_loopback

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_FRAME_BYTES = 2 << 20
IDLE_SECONDS = 3600

# The library's other routes keep sessions that nothing ends, or load pages from elsewhere.
ROUTES = ("/ws", "/health", "/metadata", "/schema", "/openapi.json", "/reset", "/step", "/state")


class _Socket:
    """The library assumes that every frame holds an object and that its client is still there. This checks both."""

    def __init__(self, receive: "Receive", send: "Send") -> None:
        self._receive, self._send, self._has_left = receive, send, False

    async def receive(self) -> "Message":
        while not self._has_left:
            try:
                message = await asyncio.wait_for(self._receive(), IDLE_SECONDS)
            except TimeoutError:
                break
            if message["type"] != "websocket.receive" or not (problem := _problem_with(message.get("text"))):
                return message
            error = {"type": "error", "data": {"message": problem, "code": "INVALID_JSON"}}
            await self.send({"type": "websocket.send", "text": json.dumps(error)})
        return {"type": "websocket.disconnect", "code": 1001}

    async def send(self, message: "Message") -> None:
        if self._has_left:
            return
        try:
            await self._send(message)
        except (OSError, RuntimeError):
            self._has_left = True
            if message["type"] != "websocket.close":
                logging.getLogger("rllib_envs").warning("rllib-envs: a client left before it was answered")


def _problem_with(frame: str | None) -> str | None:
    try:
        message = json.loads(frame or "")
    except (ValueError, RecursionError):
        message = None
    if (
        isinstance(message, dict)
        and isinstance(message.get("type", ""), str)
        and message.get("type", "").isascii()
    ):
        return None
    return 'a frame must be text that holds a JSON object, such as {"type": "reset", "data": {}}'


class Guard:
    """ASGI middleware."""

    def __init__(self, app: "ASGIApp", token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] != "lifespan" and (refusal := self._refusal(scope)):
            from starlette.responses import PlainTextResponse

            await PlainTextResponse(refusal[1], refusal[0], {"Connection": "close"})(scope, receive, send)
            return

        if scope["type"] == "websocket":
            socket = _Socket(receive, send)
            await self._app(scope, socket.receive, socket.send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: "Scope") -> tuple[int, str] | None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        host = headers.get("host", "")
        if self._token:
            if not hmac.compare_digest(
                headers.get("authorization", "").encode(), f"Bearer {self._token}".encode()
            ):
                return 401, "send the token as `Authorization: Bearer TOKEN`"
        elif not is_loopback(_host_name(host)):  # a page elsewhere can point its own name at this address
            return 403, "this server answers to loopback names only"
        if headers.get("origin", f"http://{host}").partition("://")[2] != host:
            return 403, "foreign origins are refused"
        if scope["path"] not in ROUTES:
            return 404, "episodes use the WebSocket at /ws"
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_FRAME_BYTES:
            return 413, f"a body must state its length, of at most {MAX_FRAME_BYTES >> 20} MiB"
        return None


def _host_name(header: str) -> str | None:
    try:
        return urllib.parse.urlsplit(f"//{header}").hostname
    except ValueError:
        return None
