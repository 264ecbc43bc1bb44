"""A local language model as a policy."""

import dataclasses
import random
from collections.abc import Sequence
from typing import Any, TypeAlias

from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch, Memoryless, Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.grpo.chat_tokenizer import ChatTokenizer
from rllib_envs.grpo.engine import Engine
from rllib_envs.grpo.generation import Generation, Grammar, Sample, Tokens
from rllib_envs.grpo.settings import Decoding
from rllib_envs.text.chat import Prompting, reply_text
from rllib_envs.text.env import TextEnv
from rllib_envs.text.turns import CountedReply, FailedCall, Turn
from rllib_envs.utils.errors import InputError

_KEPT_REPLIES = 4096


class SampledReply(CountedReply):
    sample: Sample


Reply: TypeAlias = SampledReply | FailedCall
ValidReplies: TypeAlias = tuple[str, ...] | None  # None allows any text


def valid_replies(env: Any) -> ValidReplies:
    kind = type(env.unwrapped)
    if getattr(kind, "valid_replies", TextEnv.valid_replies) is TextEnv.valid_replies:
        raise InputError(f"constrain needs an env with valid_replies, and {kind.__name__} has none")
    return None if (replies := env.unwrapped.valid_replies()) is None else tuple(replies)


@dataclasses.dataclass
class ModelPolicy(Memoryless):
    """It remembers its greedy replies, so make a new one once the weights have changed."""

    engine: Engine
    chat: ChatTokenizer
    prompting: Prompting
    decoding: Decoding
    seed: int = 0
    _greedy: dict[object, SampledReply] = dataclasses.field(default_factory=dict)

    def act(self, batch: Batch) -> list[Any]:
        return self.replies(batch.observations, [self.options(env) for env in batch.source])

    def options(self, env: Any) -> tuple[str, ...] | None:
        return valid_replies(env) if self.decoding.constrain else None

    def prompt(self, turn: Turn) -> Tokens:
        return self.chat.prompt(self.prompting.messages(turn))

    def grammar(self, options: tuple[str, ...] | None) -> Grammar | None:
        return None if options is None else self.chat.grammar(options)

    def replies(self, turns: Sequence[Turn], options: Sequence[tuple[str, ...] | None]) -> list[Any]:
        chat, (max_tokens, temperature) = (
            self.chat,
            (self.decoding.max_tokens, self.decoding.temperature),
        )
        known: dict[object, Any] = {} if temperature or len(self._greedy) > _KEPT_REPLIES else self._greedy
        keys, generations = list[object](), dict[object, Generation]()
        for place, (turn, own) in enumerate(zip(turns, options, strict=True)):
            prompt = self.prompt(turn)
            key: object = place if temperature else (prompt, own)
            keys.append(key)
            if misfit := chat.misfit(prompt, max_tokens):
                known[key] = FailedCall(misfit)
            elif key not in known and key not in generations:
                seed = derive_seed(self.seed, turn.episode_id, turn.agent, len(turn.history))
                generations[key] = Generation(prompt, self.grammar(own), chat.stops, max_tokens, seed)
        self.engine.write(list(generations.values()), temperature, max_tokens)
        for key, generation in generations.items():
            counts = len(generation.sample.prompt), len(generation.sample.tokens)
            reply = known[key] = SampledReply(chat.text(generation), counts, generation.is_cut_off)
            reply.sample = generation.sample
        self._greedy = {} if temperature else known
        return [known[key] for key in keys]


class RandomValidReplies(Memoryless):
    def act(self, batch: Batch) -> list[Any]:
        return [
            random.Random(derive_seed(turn.episode_id, turn.agent, len(turn.history))).choice(
                valid_replies(env) or [""]
            )
            for turn, env in zip(batch.observations, batch.source, strict=True)
        ]


class Imitated:
    def __init__(self, teacher: Policy, model: ModelPolicy) -> None:
        self._teacher, self._model = teacher, model

    def reset(self, slots: Array) -> None:
        self._teacher.reset(slots)

    def act(self, batch: Batch) -> list[Any]:
        return list(map(self._as_sampled, self._teacher.act(batch), batch.observations, batch.source))

    def _as_sampled(self, reply: Any, turn: Any, env: Any) -> SampledReply | FailedCall:
        if isinstance(reply, FailedCall):
            return reply
        model, sampled = self._model, SampledReply(reply_text(reply))
        sample = model.chat.imitation(model.prompt(turn), sampled, model.grammar(model.options(env)))
        sampled.sample, misfit = sample, model.chat.misfit(sample.prompt, len(sample.tokens))
        return FailedCall(misfit) if misfit else sampled
