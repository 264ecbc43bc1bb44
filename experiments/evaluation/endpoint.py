"""A model behind an OpenAI-compatible endpoint, as a text policy."""

import concurrent.futures
import dataclasses
import json
import os
import re
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pydantic import JsonValue

from rllib_envs.core.policy import Batch, Memoryless
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.text.chat import Message, Sampling, seed_for
from rllib_envs.text.turns import FailedCall, ModelReply, Turn
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.terminal import say_once

Fields: TypeAlias = dict[str, JsonValue]  # those of a request, beside the model and the messages

_ENDPOINT = re.compile(r"(?P<model>.+?)(?:@(?P<url>https?://[^#]+))?(?:#(?P<variable>\w+))?", re.IGNORECASE)

# Servers fill these in from their flags or the model's folder, so each is sent with the value that turns it off.
_NO_PENALTY: Fields = {"repetition_penalty": 1.0, "repeat_penalty": 1.0}
_NO_TRUNCATION: Fields = {"top_k": -1, "min_p": 0.0, "top_p": 1.0}
_LIMITS = ("max_tokens", "max_completion_tokens")
_IGNORED_BY_OLLAMA = {*_NO_PENALTY, "top_k", "min_p", "chat_template_kwargs"}

# Values of `finish_reason`. Any other, such as `abort` or `error`, means that the server gave up.
_FINISHED = {"stop", "eos", "eos_token", "stop_sequence", "end_turn", "tool_calls", "function_call", ""}
_CUT_OFF = {"length", "model_length", "max_tokens", "repetition"}
_FILTERED = {"content_filter", "refusal"}


class Endpoint(Memoryless):
    """`MODEL@URL`, with `#VARIABLE` after it if the key is not in `OPENAI_API_KEY`."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self._openai, self._settings = require("openai", "openai"), settings
        parts = _ENDPOINT.fullmatch(name)
        url = parts and (parts["url"] or os.environ.get("OPENAI_BASE_URL"))
        if not parts or not url:
            raise InputError("name the endpoint too, as in openai:MODEL@http://127.0.0.1:8000/v1")
        if (address := urllib.parse.urlsplit(url)).username or address.password or address.query:
            raise InputError("the URL is saved with the results, so put its key in OPENAI_API_KEY instead")
        self._model = parts["model"]
        self._key = os.environ.get(parts["variable"] or "OPENAI_API_KEY", "").strip()
        if parts["variable"] and not self._key:
            raise InputError("the environment variable named after # is not set")
        self._client = self._openai.OpenAI(
            base_url=url, api_key=self._key or "none", timeout=settings.timeout, max_retries=settings.retries
        )
        wanted = _NO_PENALTY | (_NO_TRUNCATION if settings.temperature else {})
        wanted |= {"seed": settings.seed, "temperature": settings.temperature}
        # What the user asked for is never left out. A model that takes no temperature samples at 1.
        asked = settings.model_dump(include={"seed", "temperature"}, exclude_unset=True)
        required = {*asked, *settings.extra_body} - ({"temperature"} if settings.temperature == 1 else set())
        self._optional = [name for name in wanted if name not in required]
        wanted |= {"max_tokens": settings.max_tokens} | settings.extra_body
        if settings.chat_template_kwargs:
            wanted["chat_template_kwargs"] = settings.chat_template_kwargs
        self._wanted: Fields = {name: value for name, value in wanted.items() if value is not None}
        self._accepted: Fields | None = None  # once the server has answered
        self._ignored: set[str] = set()
        self._cuts = _CutDetector()

    @property
    def sampling(self) -> Sampling:
        """What the server was asked for and took. Read it after the episodes."""
        sent = self._wanted if self._accepted is None else self._accepted
        applied = {name: value for name, value in sent.items() if name not in self._ignored}
        return Sampling(
            max_tokens=self._settings.max_tokens,
            temperature=self._settings.temperature if "temperature" in applied else None,
            seed=self._settings.seed if "seed" in applied else None,
            extra_body={k: v for k, v in applied.items() if k not in ("temperature", "seed", *_LIMITS)},
            not_applied=sorted(self._wanted.keys() - applied.keys() - {*_LIMITS}),
        )

    def act(self, batch: Batch) -> list[ModelReply | FailedCall]:
        pool = concurrent.futures.ThreadPoolExecutor(len(batch))
        try:
            return list(pool.map(self._reply, batch.observations))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _reply(self, turn: Turn) -> ModelReply | FailedCall:
        openai = self._openai
        try:  # the client itself waits and tries again after a rate limit, a time-out or a 5xx
            return self._finished_reply(self._settings.messages(turn), seed_for(turn, self._settings.seed))
        except (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError) as error:
            raise InputError(
                f"the endpoint refuses {self._model}: {self._without_key(error.message)}"
            ) from None
        except openai.APIStatusError as error:
            return FailedCall(f"HTTP {error.status_code}: {self._without_key(error.message)[:200]}")
        except openai.APIConnectionError as error:
            return FailedCall("time-out" if isinstance(error, openai.APITimeoutError) else "no connection")
        except InputError:
            raise
        except (openai.APIError, ValueError):
            return FailedCall("an answer that is not a chat completion")

    def _finished_reply(self, messages: list[Message], seed: int) -> ModelReply | FailedCall:
        calls: list[_Completion] = []

        def count_tokens(probe: list[Message]) -> int:
            short = {name: 16 if name in _LIMITS else value for name, value in (self._accepted or {}).items()}
            try:
                calls.append(self._send(probe, short, seed))
            except (self._openai.BadRequestError, self._openai.UnprocessableEntityError):
                return 0  # a server that refuses long prompts does not cut them
            return calls[-1].prompt_tokens

        for _ in range(1 + self._settings.retries):
            calls.append(answer := self._complete(messages, seed))
            if answer.is_settled:
                break
        if answer.ending not in _FINISHED | _CUT_OFF | _FILTERED:
            return FailedCall(f"the server ended the reply with {self._without_key(answer.ending)[:40]!r}")
        # A model that stops at once on every try has said nothing, and that is its reply.
        if not (answer.is_settled or (answer.ending and answer.completion_tokens)):
            return FailedCall("empty reply")
        if self._cuts.is_cut(messages, answer.prompt_tokens, count_tokens):
            return FailedCall("the server cut the prompt short; give the model a longer context")
        tokens = sum(call.prompt_tokens for call in calls), sum(call.completion_tokens for call in calls)
        text = "" if answer.ending in _FILTERED else self._without_key(answer.text)
        written = self._without_key(answer.text or (answer.reasoning and f"<think>{answer.reasoning}"))
        return ModelReply(text, tokens, answer.ending in _CUT_OFF, written)

    def _complete(self, messages: list[Message], seed: int) -> "_Completion":
        """Until the server has answered once, a refused request is tried again without what it refused."""
        fields = self._accepted or self._wanted
        while True:
            try:
                answer = self._send(messages, fields, seed)
                break
            except (self._openai.BadRequestError, self._openai.UnprocessableEntityError) as error:
                if fields is self._accepted:
                    raise
                if not (fewer := self._accepted or self._amended(fields, f"{error.message} {error.body}")):
                    raise
                fields = fewer
        self._accepted = self._accepted or fields
        self._ignored = _IGNORED_BY_OLLAMA & fields.keys() if answer.is_from_ollama else set()
        for name in sorted(self._ignored.difference(self._optional)):
            raise InputError(f"Ollama ignores {name} in a request; set it in the model's Modelfile")
        if "temperature" not in fields:
            say_once(f"{self._model} refuses a temperature, so it samples as its server does by default.")
        return answer

    def _amended(self, fields: Fields, refusal: str) -> Fields | None:
        """Returns the fields to try next, if a change could meet the server's objection."""
        named = [name for name in self._optional if name in fields and re.search(rf"\b{name}\b", refusal)]
        if named[:1] == ["top_k"] and fields["top_k"]:
            return fields | {"top_k": 0}  # which is how other servers turn it off
        if not named and "max_tokens" in fields and any(name in refusal for name in _LIMITS):
            return {"max_completion_tokens" if k == "max_tokens" else k: v for k, v in fields.items()}
        # One at a time, since an error may quote the whole request. Some servers name no field at all.
        dropped = named[:1] or [name for name in self._optional if name in fields and name != "temperature"]
        return {name: value for name, value in fields.items() if name not in dropped} if dropped else None

    def _send(self, messages: list[Message], fields: Fields, seed: int) -> "_Completion":
        body = fields | {"seed": seed % 2**31} if "seed" in fields else fields
        answer = self._client.chat.completions.create(model=self._model, messages=messages, extra_body=body)
        return _Completion.read(answer, next(fields[name] for name in _LIMITS if name in fields))

    def _without_key(self, text: str) -> str:
        # A short key is a local server's placeholder, and could be any word of a reply.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


@dataclasses.dataclass(frozen=True)
class _Completion:
    text: str
    reasoning: str
    ending: str
    is_deliberate: bool  # the model reasoned or refused, so an empty text is its own doing
    prompt_tokens: int
    completion_tokens: int
    is_from_ollama: bool

    @property
    def is_settled(self) -> bool:
        """Another try would only give the model a second chance."""
        has_spoken = bool(self.text) or self.is_deliberate
        return self.ending in _CUT_OFF | _FILTERED or (self.ending in _FINISHED and has_spoken)

    @classmethod
    def read(cls, answer: object, max_tokens: object) -> "_Completion":
        """The client checks nothing in an answer, so any part of it may be missing."""
        choice, usage = (_at(answer, "choices") or [None])[0], _at(answer, "usage")
        message, written = _at(choice, "message"), int(_at(usage, "completion_tokens") or 0)
        content = _at(message, "content")
        parts = content if isinstance(content, list) else [content]
        texts = [part for part in parts if _at(part, "type") in (None, "text", "output_text")]
        text = "".join(part if isinstance(part, str) else str(_at(part, "text") or "") for part in texts)
        if not text.strip():
            calls = filter(None, (_at(call, "function") for call in _at(message, "tool_calls") or ()))
            text = "\n".join(
                json.dumps({key: _at(call, key) for key in ("name", "arguments")}) for call in calls
            )
        reasoning = str(_at(message, "reasoning_content") or _at(message, "reasoning") or "")
        hidden_reasoning = len(texts) < len(parts) or _at(
            usage, "completion_tokens_details", "reasoning_tokens"
        )
        ending = str(_at(choice, "finish_reason") or ("length" if written == max_tokens else "")).lower()
        return cls(
            text=text,
            reasoning=reasoning,
            ending="error" if _at(choice, "error") or _at(answer, "error") else ending,
            is_deliberate=bool(reasoning or hidden_reasoning or _at(message, "refusal")),
            prompt_tokens=int(_at(usage, "prompt_tokens") or 0),
            completion_tokens=written,
            is_from_ollama=_at(answer, "system_fingerprint") == "fp_ollama",
        )


def _at(value: object, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


class _CutDetector:
    """Finds prompts whose beginning or earlier turns a server has dropped, as Ollama does to fit its context.

    Its tokenizer is unknown, so a count of tokens can only look wrong. The prompt is then sent again with
    words added at its start, and it was cut if the count does not notice them.
    """

    _MOST_CHARACTERS_IN_A_TOKEN, _SLACK_CHARACTERS, _SMALLEST_CONTEXT = 12, 256, 128
    _PADDING = "one two three four " * 8

    def __init__(self) -> None:
        self._longest_whole = 0, 0  # the characters and tokens of a prompt that was read whole
        self._context_exceeds = 0
        self._counts_are_real: bool | None = None  # some proxies report a constant

    def is_cut(self, messages: list[Message], tokens: int, count: Callable[[list[Message]], int]) -> bool:
        is_placeholder = tokens == self._longest_whole[1] < self._SMALLEST_CONTEXT
        if not tokens or is_placeholder or self._counts_are_real is False:
            return False
        characters = sum(len(message["content"]) for message in messages)
        more_characters, more_tokens = characters - self._longest_whole[0], tokens - self._longest_whole[1]
        plausible = self._MOST_CHARACTERS_IN_A_TOKEN * max(more_tokens, 0) + self._SLACK_CHARACTERS
        # Contexts come in multiples of 512, and a server may keep a few tokens more or less.
        fills_a_context = (
            tokens > self._context_exceeds and abs(tokens - 512 * max(round(tokens / 512), 1)) <= 4
        )
        is_doubtful = more_characters > plausible or fills_a_context
        if is_doubtful:
            first = next(place for place, message in enumerate(messages) if message["role"] != "system")
            padded = messages[first] | {"content": self._PADDING + messages[first]["content"]}
            if count([*messages[:first], padded, *messages[first + 1 :]]) == tokens:
                self._counts_are_real = (
                    self._counts_are_real or count([padded | {"content": "one"}]) != tokens
                )
                return self._counts_are_real
            self._context_exceeds = max(self._context_exceeds, tokens + 8)
        if more_characters > 0 and (is_doubtful or more_tokens > 0):
            self._longest_whole = characters, tokens
        return False
