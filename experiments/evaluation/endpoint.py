"""A model behind an OpenAI-compatible endpoint, as a text policy."""

import concurrent.futures
import json
import os
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.text.turns import CountedReply, FailedCall, Turn
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require

_ENDPOINT = re.compile(r"(?P<model>.+?)(?:@(?P<url>https?://[^#]+))?(?:#(?P<variable>\w+))?", re.IGNORECASE)
_OTHER_LIMIT = re.compile("max_(completion_)?tokens")


class Endpoint:
    """`MODEL@URL`, with `#VARIABLE` after it if the key is not in `OPENAI_API_KEY`."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self._library, self._settings = require("openai", "openai"), settings
        parts = _ENDPOINT.fullmatch(name)
        url = parts and (parts["url"] or os.environ.get("OPENAI_BASE_URL"))
        if not parts or not url:
            raise InputError("name the endpoint too, as in openai:MODEL@http://127.0.0.1:8000/v1")
        if (address := urllib.parse.urlsplit(url)).username or address.password or address.query:
            raise InputError("the URL is saved with the results, so put its key in OPENAI_API_KEY instead")
        self._model, self._key = (
            parts["model"],
            os.environ.get(parts["variable"] or "OPENAI_API_KEY", "").strip(),
        )
        if parts["variable"] and not self._key:
            raise InputError("the environment variable named after # is not set")
        self._client = self._library.OpenAI(
            base_url=url, api_key=self._key or "none", timeout=settings.timeout, max_retries=settings.retries
        )
        self._limit_name = "max_completion_tokens" if address.hostname == "api.openai.com" else "max_tokens"

    def __call__(self, turns: list[Turn]) -> list[Any]:
        pool = concurrent.futures.ThreadPoolExecutor(len(turns))
        try:
            return list(pool.map(self._reply, turns))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _reply(self, turn: Turn) -> CountedReply | FailedCall:
        library, settings = self._library, self._settings
        read = written = 0
        for _ in range(1 + settings.retries):
            try:  # the client itself waits and tries again after a rate limit, a time-out or a 5xx
                answer = self._complete(settings.messages(turn))
            except (
                library.AuthenticationError,
                library.PermissionDeniedError,
                library.NotFoundError,
            ) as error:
                raise InputError(
                    f"the endpoint refuses {self._model}: {self._without_key(error.message)}"
                ) from None
            except library.APIStatusError as error:
                return FailedCall(f"HTTP {error.status_code}: {self._without_key(error.message)[:200]}")
            except library.APIConnectionError as error:
                return FailedCall(
                    "time-out" if isinstance(error, library.APITimeoutError) else "no connection"
                )
            except (library.APIError, ValueError):
                return FailedCall("an answer that is not a chat completion")
            usage, choices = getattr(answer, "usage", None), getattr(answer, "choices", None) or [None]
            read += getattr(usage, "prompt_tokens", 0) or 0
            written += getattr(usage, "completion_tokens", 0) or 0
            message, ending = (getattr(choices[0], name, None) for name in ("message", "finish_reason"))
            # A model that ran out of tokens or refused has given its reply, and would only give it again.
            is_refusal = ending == "content_filter" or getattr(message, "refusal", None)
            if (text := _text_of(message)).strip() or ending == "length" or is_refusal:
                return CountedReply(self._without_key(text), (read, written), ending == "length")
        return FailedCall("empty reply")

    def _complete(self, messages: list[dict[str, str]]) -> Any:
        """Servers differ on the name of the limit, and some refuse the old one."""
        request = {"model": self._model, "messages": messages, "temperature": self._settings.temperature}
        create, name = self._client.chat.completions.create, self._limit_name
        try:
            return create(**request, **{name: self._settings.max_tokens})
        except (self._library.BadRequestError, self._library.UnprocessableEntityError) as error:
            if name != "max_tokens" or not _OTHER_LIMIT.search(error.message):
                raise
        answer = create(**request, max_completion_tokens=self._settings.max_tokens)
        self._limit_name = "max_completion_tokens"
        return answer

    def _without_key(self, text: str) -> str:
        # A short key is a local server's placeholder, and could be any word of a reply.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _text_of(message: Any) -> str:
    """Its content, which may be a list of parts, or else its tool call."""
    content = getattr(message, "content", None)
    if isinstance(content, list):
        parts = (part if isinstance(part, Mapping) else {"text": part} for part in content)
        content = "".join(
            str(part.get("text") or "")
            for part in parts
            if part.get("type", "text") in ("text", "output_text")
        )
    if isinstance(content, str) and content.strip():
        return content
    calls = [getattr(call, "function", None) for call in getattr(message, "tool_calls", None) or ()]
    return "\n".join(json.dumps({"name": call.name, "arguments": call.arguments}) for call in calls if call)
