"""Between a model's tokens and the text of prompts and replies.

What a chat template expects is found by rendering conversations with it, so no model family is named here.
"""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rllib_envs.grpo.samples import Generation, Grammar, Sample, Tokens, grammar_of
from rllib_envs.text import reasoning
from rllib_envs.text.chat import Message
from rllib_envs.text.env import MAX_VALID_REPLIES
from rllib_envs.utils.errors import InputError

_REASONING_FIELDS = ("reasoning_content", "thinking")  # gpt-oss reads the second
_KEPT_PROMPTS, _KEPT_GRAMMARS = 2048, 256

# Stand-ins for a message's text, which are looked for in what a template renders.
_TEXT, _THOUGHT = "PlaceholderText", "PlaceholderThought"
_QUESTION, _ANSWER = {"role": "user", "content": "?"}, {"role": "assistant", "content": _TEXT}


@dataclasses.dataclass(frozen=True)
class Prompt:
    tokens: Tokens
    opening: str  # the mark with which the template has opened the model's reasoning, if it has
    lead: str  # what the model must write before an answer: the end of that reasoning, or a channel's header


class ChatTokenizer:
    def __init__(self, tokenizer: Any, model: Any) -> None:
        self._tokenizer, self._template = tokenizer, str(tokenizer.chat_template or "")
        self._continues_prompt = not model.config.is_encoder_decoder
        self.context: int = (
            getattr(model.config.get_text_config(), "max_position_embeddings", None)
            or tokenizer.model_max_length
        )
        declared = model.generation_config.eos_token_id
        declared = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        self.stops: list[int] = [token for token in dict.fromkeys(declared) if token is not None]
        if not self.stops:
            raise InputError(f"the model {tokenizer.name_or_path!r} has no token that ends a reply")
        self.padding: int = self.stops[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self._taught_stop = next(
            (token for token in self.stops if tokenizer.decode([token]) in self._template), self.stops[0]
        )

        # Some tokenizers, such as DeepSeek's, do not count the tokens that begin a turn as special.
        conversation = self._probe([_QUESTION, _ANSWER, _QUESTION])
        control = set(tokenizer.all_special_tokens) | {
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or (token.content.startswith(("<", "[")) and token.content in conversation)
        }
        control = {text for text in control if not reasoning.is_mark(text)}

        answered = self._probe([_QUESTION, _ANSWER | dict.fromkeys(_REASONING_FIELDS, _THOUGHT)])
        self._takes_reasoning_apart, ending = _THOUGHT in answered, answered.partition(_TEXT)[2]
        end = self._any_stop().search(ending) or _any_of(control).search(ending)
        # A model's config often lacks the token with which its template ends a turn.
        if end and (token := tokenizer.convert_tokens_to_ids(end[0])) not in self.stops:
            self.stops.append(token)
        self._tail = ending[: end.start()].strip() if end else ""  # between an answer and that token
        self._stop_tokens, self._control_tokens = self._any_stop(), _any_of(control | self._stop_texts())
        # Other special tokens are shown, since some models mark their reasoning with them.
        self._unshown = {*self.stops, tokenizer.pad_token_id, tokenizer.bos_token_id}
        self._cached_prompt = functools.lru_cache(_KEPT_PROMPTS)(self._prompt)
        self.grammar = functools.lru_cache(_KEPT_GRAMMARS)(self._grammar)

    def prompt(self, messages: Sequence[Message], template_kwargs: Mapping[str, object]) -> Prompt:
        chat = tuple((message["role"], message["content"]) for message in messages)
        return self._cached_prompt(chat, json.dumps(template_kwargs))

    def misfit(self, prompt: Prompt, max_tokens: int) -> str | None:
        if len(prompt.tokens) + (max_tokens if self._continues_prompt else 0) <= self.context:
            return None
        return f"the prompt and max_tokens do not fit the model's {self.context:,} tokens"

    def read(self, prompt: Prompt, generation: Generation) -> tuple[str, str]:
        """Returns all that the model wrote, and its reply, which lacks what only the template asks for."""
        if generation.grammar and not generation.is_cut_off:
            return generation.grammar.reply, generation.grammar.reply
        text: str = self._tokenizer.decode([t for t in generation.sample.tokens if t not in self._unshown])
        written = reply = prompt.opening + text
        if (lead := prompt.lead.strip()) and lead in text:
            thoughts, _, answer = text.rpartition(lead)
            # Reasoning between marks stays, as it does when the model opens it itself.
            reply = written if prompt.opening and thoughts.strip() else answer.lstrip()
        return written, reply.removesuffix(self._tail)

    def imitation(self, prompt: Prompt, reply: str, grammar: Grammar | None) -> Sample:
        """The sample in which the model wrote this reply. A reply that the grammar lacks is free text."""
        if prompt.opening and reply.startswith(mark := prompt.opening.strip()):  # the teacher reasons too
            (tokens,) = self._encode_replies([reply.removeprefix(mark).lstrip()])
        else:
            (tokens,) = self._encode_replies([prompt.lead + reply])
        generation = Generation(prompt.tokens, grammar, self.stops, len(tokens))
        while not generation.is_done:
            if (token := tokens[len(generation.sample.tokens)]) not in (generation.allowed or [token]):
                break
            generation.take(token, 0.0)
        is_whole = tuple(generation.sample.tokens) == tokens and not generation.is_cut_off
        return generation.sample if is_whole or not grammar else self.imitation(prompt, reply, None)

    def _prompt(self, chat: tuple[tuple[str, str], ...], template_kwargs: str) -> Prompt:
        messages, kwargs = [self._message(role, text) for role, text in chat], json.loads(template_kwargs)
        for name in kwargs:
            if not re.search(rf"\b{re.escape(name)}\b", self._template):
                raise InputError(f"chat_template_kwargs: the model's chat template does not read {name!r}")
        if not self._template:
            text = "".join(message["content"] + "\n" for message in messages)
            return Prompt(tuple(self._tokenizer(text, verbose=False)["input_ids"]), "", "")
        text = self._render(messages, kwargs, add_generation_prompt=True)
        for place, message in enumerate(messages):
            if message["role"] != "assistant" and message["content"].strip() not in text:
                marked = [*messages[:place], message | {"content": _TEXT}, *messages[place + 1 :]]
                if _TEXT not in self._render(marked, kwargs, add_generation_prompt=True):
                    raise InputError(f"the model's chat template leaves out the {message['role']} message")
        opening = reasoning.left_open(text)
        before_answer, found, _ = self._probe([*messages, _ANSWER], kwargs).rpartition(_TEXT)
        lead = before_answer.removeprefix(text) if found and before_answer.startswith(text) else ""
        if opening and not reasoning.is_closed_in(lead):
            lead = reasoning.closing_of(opening)
        elif not opening and not reasoning.without_marks(lead):  # the model is free not to reason
            lead = ""
        tokens = self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        return Prompt(tuple(tokens), opening, lead)

    def _message(self, role: str, text: str) -> Message:
        """An observation may quote an opponent, who must not be able to forge a turn."""
        text = _defused(text, self._control_tokens if role == "user" else self._stop_tokens)
        if (
            role == "assistant"
            and self._takes_reasoning_apart
            and reasoning.shares_marks(text, self._template)
        ):
            thoughts, answer = reasoning.split(text)
            return {"role": role, "content": answer} | dict.fromkeys(_REASONING_FIELDS, thoughts)
        return {"role": role, "content": text}

    def _render(
        self, messages: Sequence[Message], kwargs: Mapping[str, object], add_generation_prompt: bool = False
    ) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages, add_generation_prompt=add_generation_prompt, tokenize=False, **kwargs
            )
        except Exception as error:  # a template raises what it likes, for instance at a system prompt
            raise InputError(f"the model's chat template refuses the prompt: {error}") from None
        return text

    def _probe(self, messages: Sequence[Message], kwargs: Mapping[str, object] | None = None) -> str:
        """Renders a made-up conversation. A template that refuses it may still take the real ones."""
        with contextlib.suppress(InputError):
            return self._render(messages, kwargs or {})
        return ""

    def _stop_texts(self) -> set[str]:
        return set(self._tokenizer.convert_ids_to_tokens(self.stops)) - {None}

    def _any_stop(self) -> re.Pattern[str]:
        return _any_of(self._stop_texts())

    def _encode_replies(self, texts: Sequence[str]) -> list[Tokens]:
        # Each is encoded whole, since tokens such as `",` span the parts of a reply.
        texts = [_defused(text, self._stop_tokens) for text in texts]
        encoded = self._tokenizer(texts, add_special_tokens=False, verbose=False)
        return [(*tokens, self._taught_stop) for tokens in encoded["input_ids"]]

    def _grammar(self, lead: str, replies: tuple[str, ...]) -> Grammar:
        if not 1 <= len(replies) <= MAX_VALID_REPLIES or not all(isinstance(reply, str) for reply in replies):
            raise InputError(f"valid_replies must give between 1 and {MAX_VALID_REPLIES:,} strings, or None")
        return grammar_of(
            zip(self._encode_replies([lead + reply for reply in replies]), replies, strict=True)
        )


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def _defused(text: str, tokens: re.Pattern[str]) -> str:
    """Puts a space into each of these tokens, so that it is encoded as plain text."""
    return tokens.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)
