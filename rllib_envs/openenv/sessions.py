"""One episode after another with an OpenEnv environment, over its WebSocket or in this process."""

import contextlib
import dataclasses
import inspect
import ipaddress
import json
import time
import typing
import urllib.parse
import urllib.request
import weakref
from collections.abc import Callable, Mapping
from http.client import HTTPException
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from pydantic import BaseModel, JsonValue

from rllib_envs.core.lifecycle import NoRoom
from rllib_envs.openenv.schemas import Schema
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.extras import require
from rllib_envs.utils.imports import import_named

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

MAX_MESSAGE_BYTES = 100 << 20
_SURVIVED = ("INVALID_JSON", "UNKNOWN_TYPE", "VALIDATION_ERROR", "EXECUTION_ERROR")
_PAUSES_WHEN_FULL = (0.05, 0.2, 0.75)  # a server frees a session a moment after its socket closes
_MCP_TYPES = "openenv.core.env_server.mcp_types"
_DESERIALIZE = "openenv.core.env_server.serialization:deserialize_action"

JsonObject: TypeAlias = dict[str, JsonValue]
Named: TypeAlias = str | Callable[..., object]  # a class, or its `module:Class`


@dataclasses.dataclass(frozen=True)
class Reply:
    """An environment's answer to a reset or a step."""

    observation: JsonObject
    metadata: JsonObject
    reward: float = 0.0
    done: bool = False

    @classmethod
    def from_wire(cls, answer: Mapping[str, Any]) -> Self:
        """Some servers put the metadata, the reward and `done` inside the observation, and others beside it."""
        fields = dict(answer["observation"])
        metadata = dict(fields.get("metadata") or answer.get("metadata") or {})
        reward = fields.get("reward") if answer.get("reward") is None else answer["reward"]
        done = answer.get("done", fields.get("done"))
        return cls(fields | {"metadata": metadata}, metadata, float(reward or 0.0), bool(done))


class ServerUnavailable(InputError, ConnectionError):
    """The server is down, full, or too slow. Any episode on it is lost."""


class ServerFull(ServerUnavailable, NoRoom):
    """All of its sessions are taken."""


class Refused(Exception):
    """The environment turned a call down, and its episode goes on."""


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class RemoteSession:
    """Connects at a reset and at no other time, so that no step can reach an env that was not reset."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname:
            raise InputError(f"url should look like http://127.0.0.1:8000, not {url!r}")
        if parts.username or parts.query:
            raise InputError("a url is saved with a run, so put its token in OPENENV_TOKEN instead")
        secure = "s" if parts.scheme in ("https", "wss") else ""
        base = f"{secure}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/ws')}"
        self._http, self._ws, self._timeout = f"http{base}", f"ws{base}/ws", timeout
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._direct = is_loopback(parts.hostname)  # else through any proxy that the environment names
        self._socket: ClientConnection | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_socket": None}

    def schemas(self) -> dict[str, Schema]:
        request = urllib.request.Request(f"{self._http}/schema")
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if self._direct else None))
        try:
            with opener.open(request, timeout=self._timeout) as response:
                schemas = json.loads(response.read(MAX_MESSAGE_BYTES))
            return {side: dict(schemas[side]) for side in ("action", "observation")}
        except (OSError, HTTPException, ValueError, LookupError, TypeError, RecursionError) as error:
            fix = "; set OPENENV_TOKEN" if getattr(error, "code", 0) == 401 else ""
            raise ServerUnavailable(f"cannot read {self._http}/schema: {error}{fix}") from None

    def reset(self, arguments: Mapping[str, object]) -> Reply:
        if self._socket is not None:
            try:
                return self._call("reset", arguments)
            except ServerUnavailable:  # it may have gone away while idle, and be back
                pass
        for pause in _PAUSES_WHEN_FULL:
            try:
                return self._connect_and_reset(arguments)
            except ServerFull:
                time.sleep(pause)
        return self._connect_and_reset(arguments)

    def _connect_and_reset(self, arguments: Mapping[str, object]) -> Reply:
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect

        try:
            self._socket = connect(
                self._ws,
                additional_headers=self._headers,
                proxy=None if self._direct else True,
                compression=None,
                open_timeout=self._timeout,
                ping_interval=None,  # a busy env does not answer pings, and each call has its own limit
                close_timeout=0.5,
                max_size=MAX_MESSAGE_BYTES,
            ).__enter__()
        except (OSError, WebSocketException) as error:
            raise ServerUnavailable(f"cannot connect to {self._ws}: {error}") from None
        return self._call("reset", arguments)

    def step(self, action: Mapping[str, object]) -> Reply:
        return self._call("step", action)

    def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            socket.close()

    def _call(self, kind: str, data: Mapping[str, object]) -> Reply:
        from websockets.exceptions import ConnectionClosed, WebSocketException

        if self._socket is None:
            raise ServerUnavailable(f"the session with {self._ws} has ended")
        try:
            frame = json.dumps({"type": kind, "data": data}, allow_nan=False)
        except (ValueError, TypeError, RecursionError) as error:
            raise Refused(f"it is not JSON: {error}") from None
        try:
            with contextlib.suppress(ConnectionClosed):  # a full server says why, then closes
                self._socket.send(frame)
            reply = json.loads(self._socket.recv(self._timeout))
            answer = dict(reply["data"])
            if reply["type"] == "observation":
                return Reply.from_wire(answer)
            problem = f"{answer['code']}: {answer['message']}"
        except TimeoutError:
            answer, problem = {}, f"no answer in {self._timeout:g} seconds; raise timeout if that is too soon"
        except (OSError, WebSocketException, ValueError, LookupError, TypeError, RecursionError) as error:
            answer, problem = {}, f"the connection failed: {error}"
        except BaseException:  # interrupted, so the next answer would be this one's
            self.close()
            raise
        if answer.get("code") in _SURVIVED:
            details = "; ".join(f"{each.get('loc')}: {each.get('msg')}" for each in answer.get("errors", ()))
            raise Refused(details or answer["message"])
        self.close()
        if answer.get("code") == "CAPACITY_REACHED":
            fix = "Every env copy, evaluation's included, takes a session; raise its max_concurrent_envs."
            raise ServerFull(f"{self._ws}: {problem} {fix}")
        raise ServerUnavailable(f"{self._ws}: {problem}")


class LocalSession:
    """Calls an `Environment` as its server would."""

    def __init__(
        self,
        env_class: Named,
        env_kwargs: Mapping[str, object],
        models: Mapping[str, Named | None],
        reset_kwargs: Mapping[str, object],
    ) -> None:
        self._env, self._first_reset = _loaded(env_class)(**env_kwargs), {"seed": 0, **reset_kwargs}
        self._awaited: Callable[..., BaseModel] | None = None
        self._models = {
            side: _loaded(model) if model else self._declared(side) for side, model in models.items()
        }

    def schemas(self) -> dict[str, Schema]:
        return {side: model.model_json_schema() for side, model in self._models.items()}

    def reset(self, arguments: Mapping[str, object]) -> Reply:
        return _as_reply(self._reset(arguments))

    def step(self, action: Mapping[str, object]) -> Reply:
        try:
            return _as_reply(
                self._call("step", import_named(_DESERIALIZE)(dict(action), self._models["action"]))
            )
        except Exception as error:  # whatever it is, a server would report it and go on
            raise Refused(f"{type(error).__name__}: {error}") from None

    def close(self) -> None:
        if self._awaited:
            self._awaited = None
            self._stop_loop()
        self._env.close()

    def _method(self, name: str) -> Callable[..., BaseModel]:
        waiting = getattr(self._env, f"{name}_async", None)
        is_overridden = waiting and not waiting.__module__.endswith("env_server.interfaces")
        method: Callable[..., BaseModel] = getattr(self._env, f"{name}_async" if is_overridden else name)
        return method

    def _reset(self, arguments: Mapping[str, object]) -> BaseModel:
        parameters = inspect.signature(self._method("reset")).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            refuse_unknown("reset option", arguments.keys() - {"seed"}, parameters)
            arguments = {name: value for name, value in arguments.items() if name in parameters}
        return self._call("reset", **arguments)

    def _call(self, name: str, *arguments: object, **keywords: object) -> BaseModel:
        observation = self._method(name)(*arguments, **keywords)
        if not inspect.iscoroutine(observation):
            return observation
        self._awaited = self._awaited or self._start_loop()
        return self._awaited(lambda: observation)

    def _start_loop(self) -> Callable[..., BaseModel]:
        """A server keeps one event loop running, and one MCP session open, for as long as its client stays."""
        stack = contextlib.ExitStack()
        self._stop_loop = weakref.finalize(self, stack.close)
        portal = stack.enter_context(require("anyio.from_thread", "openenv").start_blocking_portal())
        if hasattr(self._env, "mcp_session"):
            stack.enter_context(portal.wrap_async_context_manager(self._env.mcp_session()))
        awaited: Callable[..., BaseModel] = portal.call
        return awaited

    def _declared(self, side: str) -> Any:
        """The model comes from `step`'s hints, the class's type arguments, or else what `reset` returns."""
        kinds = type(self._env).__mro__
        if any(kind.__name__ == "MCPEnvironment" for kind in kinds):
            return import_named(f"{_MCP_TYPES}:CallTool{side.title()}")
        step = self._method("step")
        try:
            hints = typing.get_type_hints(step)
        except NameError:
            hints = {}
        hinted = hints.get(next(iter(inspect.signature(step).parameters)) if side == "action" else "return")
        generic = [each for base in getattr(kinds[0], "__orig_bases__", ()) for each in typing.get_args(base)]
        for model in (hinted, *generic):
            if side.title() in [base.__name__ for base in getattr(model, "__mro__", ())[1:]]:
                return model
        if side == "observation" and hasattr(
            model := type(self._reset(self._first_reset)), "model_json_schema"
        ):
            return model
        raise InputError(f"{kinds[0].__name__}.step does not name its {side}'s class; pass {side}_class")


def _as_reply(observation: BaseModel) -> Reply:
    fields = json.loads(observation.model_dump_json(exclude={"reward", "done"}, fallback=_plain))
    # JSON would turn a reward of NaN into null, and so into 0.
    return Reply.from_wire({"observation": fields} | observation.model_dump(include={"reward", "done"}))


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else vars(value)


def _loaded(named: Named) -> Any:
    return import_named(named) if isinstance(named, str) else named
