"""Text envs as OpenEnv environments. Importing this loads the `openenv` library."""

import contextlib
import functools
import json
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from openenv.core.env_server import Action, Environment, Observation, State
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, create_model

from rllib_envs import registry
from rllib_envs.text.errors import brief
from rllib_envs.text.served import Served
from rllib_envs.utils.errors import InputError, refuse_unknown, unknown

# With more at once, a step could run out of wall-clock time through no fault of its own.
_HEAVY_STEPS = threading.BoundedSemaphore(max(2 * (os.cpu_count() or 1), 4))


class _Reply(Action):
    """Nothing is checked here: the env scores a bad action, as it does in-process."""

    # A client that has a model's plain reply puts it in the schema's one required field.
    model_config = ConfigDict(extra="allow", json_schema_extra={"required": ["text"]})
    text: SkipValidation[str | None] = Field(
        None, description="a model's whole reply, in place of the fields, which may also come without it"
    )


class _Page(Observation):
    text: str = Field(description="what the text env shows")


@functools.cache
def models_of(env_id: str) -> tuple[type[BaseModel], type[BaseModel]]:
    """The library's action and observation models, with the fields that the env's spec adds."""
    served = _served(env_id)
    return _extended(_Reply, served.action, "TextAction"), _extended(
        _Page, served.observation, "TextObservation"
    )


def _extended(base: type[BaseModel], added: type[BaseModel] | None, default_name: str) -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: (Annotated[field.annotation, SkipValidation] if base is _Reply else field.annotation, field)
        for name, field in (added.model_fields if added else {}).items()
    }
    return create_model(added.__name__ if added else default_name, __base__=base, **fields)


def _served(env_id: str) -> Served:
    spec = registry.spec_of(env_id)
    return spec.load(spec.served) if spec.served else Served()


def _sendable(fields: Mapping[str, object]) -> dict[str, object]:
    """This replaces lone surrogates, which the library cannot serialise."""
    return dict(json.loads(json.dumps(fields, ensure_ascii=False).encode(errors="replace")))


class ServedEnv(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, env_id: str, arguments: Mapping[str, object]) -> None:
        super().__init__()
        self._spec, self._env = registry.spec_of(env_id), registry.make(env_id, **arguments)
        self._served, self._observation = _served(env_id), models_of(env_id)[1]
        self._episode_id: str | None = None
        self._started = self._running = False

    def reset(
        self, seed: object = None, episode_id: object = None, text_only: object = False, **options: object
    ) -> BaseModel:
        if seed is not None and (type(seed) is not int or seed < 0):
            raise InputError(f"seed must be a whole number from 0, not {brief(seed)}")
        chosen = {key.removesuffix("_id"): value for key, value in options.items() if value is not None}
        refuse_unknown("reset option", chosen, self._served.options)
        for name, allowed in self._served.options.items():
            if allowed is not None and name in chosen and chosen[name] not in list(allowed):
                raise unknown(name, brief(chosen[name]), allowed)  # so that a client cannot name a path
        self._started = self._running = False
        self._observation = _Page if text_only else models_of(self._spec.id)[1]
        with self._discreetly():
            text, info = self._env.reset(seed=seed, options=chosen)
            self._started = self._running = True
            self._episode_id = None if episode_id is None else str(episode_id)[:255]
            return self._shown(text, None, False, False, info)

    def step(self, action: _Reply, timeout_s: float | None = None, **_: object) -> BaseModel:
        if not self._running:
            raise InputError("no episode is running; reset first, over the WebSocket at /ws")
        sent = {
            name: getattr(action, name) for name in action.model_fields_set & type(action).model_fields.keys()
        }
        turn = _HEAVY_STEPS if self._served.is_heavy else contextlib.nullcontext()
        with turn, self._discreetly():
            return self._shown(
                *self._env.step(
                    action.text if action.text is not None else sent if self._served.action else ""
                )
            )

    @property
    def state(self) -> State:
        if not self._started:
            return State()
        return State(
            **_sendable(
                getattr(self._env, "state", {})
                | ({"episode_id": self._episode_id} if self._episode_id else {})
            )
        )

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name=self._spec.id, description=self._spec.summary)

    def _shown(
        self, text: str, reward: float | None, ended: bool, cut: bool, info: dict[str, Any]
    ) -> BaseModel:
        self._running = not (ended or cut)
        fields = info.get("observation", {}) | {
            key: info[key] for key in info.keys() & self._observation.model_fields
        }
        metadata = fields.get("metadata", {}) | {"truncated": cut}
        metadata |= {"outcome": info["outcome"]} if "outcome" in info else {}
        fields |= {"text": text, "reward": reward, "done": ended or cut, "metadata": metadata}
        known = self._observation.model_fields
        return self._observation(**_sendable({key: value for key, value in fields.items() if key in known}))

    @contextlib.contextmanager
    def _discreetly(self) -> Iterator[None]:
        """The library sends an exception's text to the client, and only an InputError's is meant for one."""
        try:
            yield
        except InputError:
            raise
        except Exception:
            self._running = False
            logging.getLogger("rllib_envs").exception("rllib-envs: an episode failed")
            raise InputError("the server failed on this episode; its log has the cause") from None
