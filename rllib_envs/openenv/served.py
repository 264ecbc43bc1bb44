"""Our text envs as OpenEnv environments. Importing this loads the `openenv` library."""

import contextlib
import json
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from openenv.core.env_server import Action, Environment, Observation, State
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import ConfigDict, Field, SkipValidation

from rllib_envs import registry
from rllib_envs.text.errors import brief
from rllib_envs.utils.errors import InputError, unknown

# With more at once, a submission could run out of wall-clock time through no fault of its own.
_SUBMITTING = threading.BoundedSemaphore(max(2 * (os.cpu_count() or 1), 4))


class _Reply(Action):
    """Nothing is checked here: the env scores a bad action, as it does in-process."""

    model_config = ConfigDict(extra="allow")
    text: SkipValidation[str | None] = Field(
        None, description="a model's whole reply, in place of the fields"
    )


class NegotiationAction(_Reply):
    move_type: SkipValidation[str] = Field("", description="make_offer, bundle, accept or reject")
    terms: SkipValidation[dict[str, float]] = Field({}, description="the same keys as current_offer")
    message: SkipValidation[str] = ""


class CompressionAction(_Reply):
    compression_code: SkipValidation[str] = Field("", description="Python that defines compress")
    decompression_code: SkipValidation[str] = Field("", description="Python that defines decompress")
    algo_name: SkipValidation[str] = ""


class WebShopAction(_Reply):
    action: SkipValidation[str] = Field("", description="search or click")
    argument: SkipValidation[str] = Field("", description="the words, or one of the clickables")


class _Page(Observation):
    text: str = Field(description="what the text env shows")


class NegotiationObservation(_Page):
    task_id: str
    round_number: int
    max_rounds: int
    supplier_message: str
    current_offer: dict[str, int | float]
    last_4_exchanges: list[dict[str, Any]]
    buyer_constraints: dict[str, Any]
    rapport_hint: str


class CompressionObservation(_Page):
    essay_id: str
    essay_text: str
    baselines_size_bytes: dict[str, int]
    best_baseline_size_bytes: int
    valid: bool
    error: str | None
    compressed_size_bytes: int | None
    avg_prev_compressed_size_bytes: float | None
    improved_over_avg: bool | None
    beat_any_baseline: bool | None
    beat_best_baseline: bool | None


class WebShopObservation(_Page):
    instruction: str
    page: str
    query: str
    selected_options: list[str]
    step_count: int
    error: str | None
    available_actions: dict[str, Any]
    task_score: float
    won: bool


MODELS: dict[str, tuple[Any, Any, str]] = {  # with the reset option that picks a task
    "NegotiationText-v0": (NegotiationAction, NegotiationObservation, "task"),
    "CompressionCode-v0": (CompressionAction, CompressionObservation, "essay"),
    "CompressionCode-v1": (CompressionAction, CompressionObservation, "essay"),
    "WebShopText-v0": (WebShopAction, WebShopObservation, "goal"),
}


def _sendable(value: object) -> Any:
    """Without the lone surrogates that the library cannot serialise."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


class ServedEnv(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, env_id: str, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self._entry, self._env = registry.entry_of(env_id), registry.make(env_id, **arguments)
        _, self._observation, self._option = MODELS[env_id]
        self._episode_id: str | None = None
        self._started = self._running = False

    def reset(self, seed: Any = None, episode_id: Any = None, **options: Any) -> Any:
        if seed is not None and (type(seed) is not int or seed < 0):
            raise InputError(f"seed must be a whole number from 0, not {brief(seed)}")
        chosen = {key.removesuffix("_id"): value for key, value in options.items() if value is not None}
        if "task" in chosen and self._option == "task" and chosen["task"] not in self._env.built_in_tasks:
            raise unknown("task", brief(chosen["task"]), self._env.built_in_tasks)  # never a path
        self._started = self._running = False
        with self._discreetly():
            text, info = self._env.reset(seed=seed, options=chosen)
            self._started = self._running = True
            self._episode_id = None if episode_id is None else str(episode_id)[:255]
            return self._shown(text, None, False, False, info)

    def step(self, action: Any, timeout_s: float | None = None, **_: Any) -> Any:
        if not self._running:
            raise InputError("no episode is running; reset first, over the WebSocket at /ws")
        sent = {
            name: getattr(action, name) for name in action.model_fields_set & type(action).model_fields.keys()
        }
        turn = _SUBMITTING if self._entry.group == "compression" else contextlib.nullcontext()
        with turn, self._discreetly():
            return self._shown(*self._env.step(sent if action.text is None else action.text))

    @property
    def state(self) -> Any:
        if not self._started:
            return State()
        return State(
            **_sendable(self._env.state | ({"episode_id": self._episode_id} if self._episode_id else {}))
        )

    def get_metadata(self) -> Any:
        return EnvironmentMetadata(name=self._entry.id, description=self._entry.summary)

    def _shown(self, text: str, reward: float | None, ended: bool, cut: bool, info: dict[str, Any]) -> Any:
        self._running = not (ended or cut)
        fields = info["observation"] | {
            key: info[key] for key in info.keys() & self._observation.model_fields
        }
        metadata = fields.get("metadata", {}) | {"truncated": cut}
        metadata |= {"outcome": info["outcome"]} if "outcome" in info else {}
        fields |= {"text": text, "reward": reward, "done": ended or cut, "metadata": metadata}
        return self._observation(**_sendable(fields))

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
