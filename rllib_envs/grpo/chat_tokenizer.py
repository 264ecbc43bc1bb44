"""Between a model's tokens and the text of prompts and replies."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from rllib_envs.grpo.generation import Generation, Grammar, Sample, Tokens, grammar_of
from rllib_envs.text.chat import Message
from rllib_envs.text.env import MAX_VALID_REPLIES
from rllib_envs.text.reasoning import left_open
from rllib_envs.utils.errors import InputError

_KEPT_PROMPTS, _KEPT_GRAMMARS = 2048, 256


class ChatTokenizer:
    def __init__(self, tokenizer: Any, model: Any) -> None:
        self._tokenizer, self._continues = tokenizer, not model.config.is_encoder_decoder
        own = model.generation_config.eos_token_id
        stops = [tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])]
        self.stops: list[int] = [token for token in dict.fromkeys(stops) if token is not None]
        if not self.stops:
            raise InputError(f"the model {tokenizer.name_or_path!r} has no token that ends a reply")
        self.padding: int = self.stops[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        # Other special tokens are shown, since some models mark their reasoning with them.
        self._unshown = {*self.stops, tokenizer.pad_token_id, tokenizer.bos_token_id}
        added = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        markers = sorted({*tokenizer.all_special_tokens, *added}, key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)))
        self.context: int = (
            getattr(model.config.get_text_config(), "max_position_embeddings", None)
            or tokenizer.model_max_length
        )
        self._encode = functools.lru_cache(_KEPT_PROMPTS)(self._encoded)
        self.grammar = functools.lru_cache(_KEPT_GRAMMARS)(self._grammar)

    def prompt(self, messages: Sequence[Message]) -> Tokens:
        return self._encode(tuple((message["role"], message["content"]) for message in messages))

    def misfit(self, prompt: Tokens, max_tokens: int) -> str | None:
        if len(prompt) + max_tokens * self._continues <= self.context:
            return None
        return f"the prompt and max_tokens do not fit the model's {self.context:,} tokens"

    def text(self, generation: Generation) -> str:
        if generation.grammar and not generation.is_cut_off:
            return generation.grammar.reply
        sample, decode = generation.sample, self._tokenizer.decode
        written: str = decode([token for token in sample.tokens if token not in self._unshown])
        return left_open(decode(sample.prompt[-8:])) + written

    def imitation(self, prompt: Tokens, reply: str, grammar: Grammar | None) -> Sample:
        """As if the model had written this. A reply that the grammar lacks is free text."""
        (tokens,) = self._replies([reply])
        generation = Generation(prompt, grammar, self.stops, len(tokens))
        while not generation.is_done and (token := tokens[len(generation.sample.tokens)]) in (
            generation.allowed or [token]
        ):
            generation.take(token, 0.0)
        is_whole = tuple(generation.sample.tokens) == tokens and not generation.is_cut_off
        return generation.sample if is_whole or not grammar else self.imitation(prompt, reply, None)

    def _encoded(self, chat: tuple[tuple[str, str], ...]) -> Tokens:
        tokenizer = self._tokenizer
        messages = [{"role": role, "content": self._defused(text)} for role, text in chat]
        if not tokenizer.chat_template:
            text = "".join(message["content"] + "\n" for message in messages)
            return tuple(tokenizer(text, verbose=False)["input_ids"])
        try:
            text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        except Exception as error:  # a template raises what it likes, for instance at a system prompt
            raise InputError(f"the model's chat template refuses the prompt: {error}") from None
        return tuple(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _defused(self, text: str) -> str:
        """So that the other side's message cannot end a turn."""
        return self._markers.sub(lambda marker: f"{marker[0][0]} {marker[0][1:]}", text)

    @functools.cached_property
    def _end_of_turn(self) -> int:
        """Of the stop tokens, the one that the chat template closes a reply with."""
        template = str(self._tokenizer.chat_template)
        return next(
            (token for token in self.stops if self._tokenizer.decode([token]) in template), self.stops[0]
        )

    def _replies(self, texts: Sequence[str]) -> list[Tokens]:
        # Whole, since tokens such as `",` span the parts of a reply.
        encoded = self._tokenizer(list(map(self._defused, texts)), add_special_tokens=False, verbose=False)
        return [(*tokens, self._end_of_turn) for tokens in encoded["input_ids"]]

    def _grammar(self, replies: tuple[str, ...]) -> Grammar:
        if not 1 <= len(replies) <= MAX_VALID_REPLIES or not all(isinstance(reply, str) for reply in replies):
            raise InputError(f"valid_replies must give between 1 and {MAX_VALID_REPLIES:,} strings, or None")
        return grammar_of(zip(self._replies(replies), replies, strict=True))
