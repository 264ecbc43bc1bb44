"""Language models as text policies. Each is sent the observation alone, which is enough to act on."""

import concurrent.futures
import os
import re
import urllib.parse
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from rllib_envs.core.settings import Checked
from rllib_envs.core.streams import derive_seed
from rllib_envs.text.reasoning import left_open
from rllib_envs.text.turns import CountedReply, FailedCall, TextPolicy, Turn
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require

_ENDPOINT = re.compile(r"(?P<model>.+?)(?:@(?P<url>https?://[^#]+))?(?:#(?P<variable>\w+))?", re.IGNORECASE)
_TOKENS_AT_ONCE = 8192  # of prompts in one local batch, which bounds its memory


class ModelSettings(Checked):
    batch: int = Field(16, ge=1, le=1024, description="episodes, and so calls, in progress at once")
    max_tokens: PositiveInt = Field(512, description="the longest reply")
    temperature: float = Field(0.0, ge=0, description="0 is greedy")
    timeout: PositiveFloat = Field(120.0, description="seconds to wait for each try at an endpoint")
    retries: int = Field(
        4, ge=0, le=100, description="further tries after a rate limit, time-out or empty reply"
    )

    def refuse_idle(self, policies: list[str]) -> None:
        """Refuses a setting that none of these text policies reads."""
        kinds = {name.partition(":")[0].lower() for name in policies if ":" in name}
        needs = dict.fromkeys(("max_tokens", "temperature"), ("hf", "openai")) | dict.fromkeys(
            ("timeout", "retries"), ("openai",)
        )
        for name in sorted(self.model_fields_set):
            if not policies or (name in needs and not kinds & {*needs[name]}):
                wanted = " or ".join(f"{kind}:MODEL" for kind in needs.get(name, ()))
                raise InputError(
                    f"{name} has no effect here; it needs a text env" + (f" and {wanted}" if wanted else "")
                )


def is_language_model(name: str) -> bool:
    return name.lower().startswith(("hf:", "openai:"))


def language_model(name: str, settings: ModelSettings) -> TextPolicy | None:
    """None unless the name starts with `hf:` or `openai:`."""
    kind, _, rest = name.partition(":")
    if kind.lower() == "hf":
        return LocalModel(rest, settings)
    return Endpoint(rest, settings) if kind.lower() == "openai" else None


def _messages(turn: Turn) -> list[dict[str, str]]:
    return [{"role": "user", "content": turn.observation.encode(errors="replace").decode()}]


def _sampler(turns: list[Turn], temperature: float) -> Callable[[Any, Any], Any]:
    """Gumbel noise, which makes the greedy choice a sample. Each turn has its own, whatever batch it is in."""
    generators = [np.random.default_rng(derive_seed(t.episode_id, t.agent, len(t.history))) for t in turns]

    def perturbed(_: Any, scores: Any) -> Any:
        return scores / temperature + scores.new_tensor(
            np.stack([each.gumbel(size=scores.shape[1]) for each in generators])
        )

    return perturbed


class LocalModel:
    """A Hugging Face causal or sequence-to-sequence model, on a GPU if there is one."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        import torch

        library = require("transformers", "hf")
        library.logging.disable_progress_bar()
        self._settings = settings
        try:
            config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self._continues = not config.is_encoder_decoder
            kind = library.AutoModelForCausalLM if self._continues else library.AutoModelForSeq2SeqLM
            gpu = torch.cuda.is_available()
            self._model = kind.from_pretrained(
                name, dtype="auto" if gpu else torch.float32, trust_remote_code=False
            )
            self._tokenizer = library.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load the model {name!r}: {str(error).splitlines()[0]}") from None
        self._model.to("cuda" if gpu else "cpu")
        self._tokenizer.padding_side = "left" if self._continues else "right"
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._context = getattr(config, "max_position_embeddings", None) or self._tokenizer.model_max_length

    def __call__(self, turns: list[Turn]) -> list[Any]:
        prompts = [self._prompt(turn) for turn in turns]
        room = self._context - self._settings.max_tokens * self._continues
        too_long = FailedCall(f"the prompt and max_tokens do not fit the model's {self._context:,} tokens")
        replies: list[Any] = [too_long] * len(turns)
        waiting = sorted(
            (i for i in range(len(turns)) if len(prompts[i]) <= room), key=lambda i: -len(prompts[i])
        )
        while waiting:
            size = max(_TOKENS_AT_ONCE // len(prompts[waiting[0]]), 1)
            batch, waiting = waiting[:size], waiting[size:]
            for index, reply in zip(
                batch, self._generate([prompts[i] for i in batch], [turns[i] for i in batch]), strict=True
            ):
                replies[index] = reply
        return replies

    def _prompt(self, turn: Turn) -> list[int]:
        tokenizer, messages = self._tokenizer, _messages(turn)
        for marker in tokenizer.all_special_tokens:  # so that the other side's message cannot end a turn
            messages[0]["content"] = messages[0]["content"].replace(marker, f"{marker[0]} {marker[1:]}")
        if not tokenizer.chat_template:
            return list(tokenizer(messages[0]["content"] + "\n", verbose=False)["input_ids"])
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _generate(self, prompts: list[list[int]], turns: list[Turn]) -> list[CountedReply]:
        tokenizer, temperature = self._tokenizer, self._settings.temperature
        inputs = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(self._model.device)
        outputs = self._model.generate(
            **inputs,
            max_new_tokens=self._settings.max_tokens,
            pad_token_id=tokenizer.pad_token_id,
            do_sample=False,
            num_beams=1,
            logits_processor=[_sampler(turns, temperature)] if temperature else None,
        )
        written = outputs[:, inputs["input_ids"].shape[1] if self._continues else 1 :]
        return [
            CountedReply(
                left_open(tokenizer.decode(prompt[-8:])) + tokenizer.decode(tokens, skip_special_tokens=True),
                (len(prompt), int((tokens != tokenizer.pad_token_id).sum())),
            )
            for prompt, tokens in zip(prompts, written, strict=True)
        ]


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
                answer = self._client.chat.completions.create(
                    model=self._model,
                    messages=_messages(turn),
                    temperature=settings.temperature,
                    **{self._limit_name: settings.max_tokens},
                )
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
            text = getattr(getattr(choices[0], "message", None), "content", None)
            if isinstance(text, str) and text.strip():
                return CountedReply(self._without_key(text), (read, written))
        return FailedCall("empty reply")

    def _without_key(self, text: str) -> str:
        # A short key is a local server's placeholder, and could be any word of a reply.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
