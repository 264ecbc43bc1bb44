"""Serving a text env with the `openenv` library."""

import functools
import os
import socket
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast

from rllib_envs import registry
from rllib_envs.openenv.guard import MAX_FRAME_BYTES, Guard
from rllib_envs.openenv.sessions import is_loopback
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require

if TYPE_CHECKING:
    from starlette.types import ASGIApp

MIN_TOKEN_LENGTH = 16

_QUIET = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}


def serve(
    env_id: str,
    env_config: Mapping[str, object] | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    max_sessions: int = 128,
    on_ready: Callable[[str], object] = lambda _: None,
) -> None:
    """Serve a text env to OpenEnv clients, until interrupted.

    Args:
        env_id: A single-agent text env of any installed task.
        env_config: Its arguments.
        host: The address to listen on. Any but loopback needs a token.
        port: The port to listen on, or 0 for a free one.
        token: What clients must send as a bearer token.
        max_sessions: The most clients at once. Each has its own copy of the env.
        on_ready: Is given the server's URL once it is listening.
    """
    spec = registry.single_agent_text_spec(env_id)
    arguments = spec.frozen(env_config or {})
    if max_sessions < 1:
        raise InputError(f"max_sessions must be at least 1, not {max_sessions}")
    if not is_loopback(host):
        if len(token or "") < MIN_TOKEN_LENGTH:
            raise InputError(
                f"{host} is not loopback, so set OPENENV_TOKEN to a secret of {MIN_TOKEN_LENGTH} characters or more"
            )
        if danger := spec.parse(arguments).danger_to_host():
            raise InputError(danger)
    app = _app(spec.id, arguments, max_sessions)
    uvicorn = require("uvicorn", "openenv")
    from rllib_envs.openenv.connections import Impatient

    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    config = uvicorn.Config(
        Guard(app, token),
        log_level="warning",
        ws_max_size=MAX_FRAME_BYTES,
        ws_ping_timeout=None,  # a client that is busy generating answers no pings, and `Guard` ends idle ones
        ws_per_message_deflate=False,
        http=Impatient,
        timeout_graceful_shutdown=2,
    )
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _app(env_id: str, arguments: Mapping[str, object], max_sessions: int) -> "ASGIApp":
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    library = require("openenv.core.env_server.http_server", "openenv")
    responses = require("starlette.responses", "openenv")
    from rllib_envs.openenv.served import ServedEnv, models_of

    trial = registry.make(env_id, **arguments)  # fails, or compiles and indexes, before any client waits
    trial.reset()
    trial.step("")
    factory = functools.partial(ServedEnv, env_id, arguments)
    app = library.create_fastapi_app(
        factory, *models_of(env_id), max_sessions, env_name=env_id, mode="simulation"
    )
    app.add_exception_handler(InputError, lambda _, error: responses.PlainTextResponse(str(error), 400))
    return cast("ASGIApp", app)
