"""A local language model as a policy."""

import dataclasses
import random
from collections.abc import Sequence
from typing import Any, TypeAlias

from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch, Memoryless, Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.grpo.chat_tokenizer import ChatTokenizer, Prompt
from rllib_envs.grpo.engine import Engine
from rllib_envs.grpo.samples import Generation, Grammar, Sample
from rllib_envs.grpo.settings import Decoding
from rllib_envs.text.chat import Prompting, Sampling, reply_text, seed_for
from rllib_envs.text.env import TextEnv
from rllib_envs.text.turns import FailedCall, ModelReply, Turn, was_cut_off
from rllib_envs.utils.errors import InputError

_KEPT_REPLIES = 4096


class SampledReply(ModelReply):
    sample: Sample


Reply: TypeAlias = SampledReply | FailedCall
ValidReplies: TypeAlias = tuple[str, ...] | None  # None allows any text


def valid_replies(env: Any) -> ValidReplies:
    kind = type(env.unwrapped)
    if getattr(kind, "valid_replies", TextEnv.valid_replies) is TextEnv.valid_replies:
        raise InputError(f"constrain needs an env with valid_replies, and {kind.__name__} has none")
    return None if (replies := env.unwrapped.valid_replies()) is None else tuple(replies)


def held_to(env: object, decoding: Decoding) -> ValidReplies:
    return valid_replies(env) if decoding.constrain else None


@dataclasses.dataclass
class ModelPolicy(Memoryless):
    """It remembers its greedy replies, so make a new one once the weights have changed."""

    engine: Engine
    chat: ChatTokenizer
    prompting: Prompting
    decoding: Decoding
    _greedy: dict[object, Reply] = dataclasses.field(default_factory=dict)

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.decoding.max_tokens, self.decoding.temperature, self.decoding.seed)

    def act(self, batch: Batch) -> list[Reply]:
        return self.replies(batch.observations, [held_to(env, self.decoding) for env in batch.source])

    def replies(self, turns: Sequence[Turn], options: Sequence[ValidReplies]) -> list[Reply]:
        max_tokens, temperature = self.decoding.max_tokens, self.decoding.temperature
        known = {} if temperature or len(self._greedy) > _KEPT_REPLIES else self._greedy
        keys, started = list[object](), dict[object, tuple[Prompt, Generation]]()
        for place, (turn, valid) in enumerate(zip(turns, options, strict=True)):
            prompt = self._prompt(turn)
            key: object = place if temperature else (prompt.tokens, valid)
            keys.append(key)
            if misfit := self.chat.misfit(prompt, max_tokens):
                known[key] = FailedCall(misfit)
            elif key not in known and key not in started:
                grammar, seed = self._grammar(prompt, valid), seed_for(turn, self.decoding.seed)
                started[key] = prompt, Generation(prompt.tokens, grammar, self.chat.stops, max_tokens, seed)
        self.engine.write([generation for _, generation in started.values()], temperature, max_tokens)
        for key, (prompt, generation) in started.items():
            written, text = self.chat.read(prompt, generation)
            counts = len(prompt.tokens), len(generation.sample.tokens)
            reply = known[key] = SampledReply(text, counts, generation.is_cut_off, written)
            reply.sample = generation.sample
        self._greedy = {} if temperature else known
        return [known[key] for key in keys]

    def imitation(self, reply: object, turn: Turn, valid: ValidReplies) -> Reply:
        """Another policy's reply, as if this model had written it."""
        if isinstance(reply, FailedCall):
            return reply
        prompt, sampled = self._prompt(turn), SampledReply(reply_text(reply), is_cut_off=was_cut_off(reply))
        sampled.sample = self.chat.imitation(prompt, sampled, self._grammar(prompt, valid))
        misfit = self.chat.misfit(prompt, len(sampled.sample.tokens))
        return FailedCall(misfit) if misfit else sampled

    def _prompt(self, turn: Turn) -> Prompt:
        return self.chat.prompt(self.prompting.messages(turn), self.prompting.chat_template_kwargs)

    def _grammar(self, prompt: Prompt, valid: ValidReplies) -> Grammar | None:
        return None if valid is None else self.chat.grammar(prompt.lead, valid)


class RandomValidReplies(Memoryless):
    def act(self, batch: Batch) -> list[str]:
        return [
            random.Random(derive_seed(turn.episode_id, turn.agent, len(turn.history))).choice(
                valid_replies(env) or [""]
            )
            for turn, env in zip(batch.observations, batch.source, strict=True)
        ]


class Imitated:
    """A teacher whose replies come with the samples from which the model can learn them."""

    def __init__(self, teacher: Policy, model: ModelPolicy) -> None:
        self._teacher, self._model = teacher, model

    def reset(self, slots: Array) -> None:
        self._teacher.reset(slots)

    def act(self, batch: Batch) -> list[Reply]:
        options = [held_to(env, self._model.decoding) for env in batch.source]
        return list(map(self._model.imitation, self._teacher.act(batch), batch.observations, options))
