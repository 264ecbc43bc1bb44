"""A local language model as a policy."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rllib_envs.core.policy import Batch, Memoryless
from rllib_envs.core.streams import derive_seed
from rllib_envs.grpo.engine import Engine
from rllib_envs.grpo.grammar import Grammar, Tokens
from rllib_envs.grpo.samples import Draft, Sample
from rllib_envs.grpo.settings import Decoding
from rllib_envs.grpo.vocabulary import Vocabulary
from rllib_envs.text.chat import Prompting
from rllib_envs.text.env import TextEnv
from rllib_envs.text.turns import CountedReply, FailedCall, Turn
from rllib_envs.utils.errors import InputError

_KEPT_REPLIES = 4096


class SampledReply(CountedReply):
    sample: Sample


def valid_replies(env: Any) -> tuple[str, ...] | None:
    kind = type(env.unwrapped)
    if getattr(kind, "valid_replies", TextEnv.valid_replies) is TextEnv.valid_replies:
        raise InputError(f"constrain needs an env with valid_replies, and {kind.__name__} has none")
    return None if (replies := env.unwrapped.valid_replies()) is None else tuple(replies)


@dataclasses.dataclass
class ModelPolicy(Memoryless):
    """It remembers its greedy replies, so make a new one once the weights have changed."""

    engine: Engine
    vocabulary: Vocabulary
    prompting: Prompting
    decoding: Decoding
    seed: int = 0
    _greedy: dict[object, SampledReply] = dataclasses.field(default_factory=dict)

    def act(self, batch: Batch) -> list[Any]:
        return self.replies(batch.observations, [self.options(env) for env in batch.source])

    def options(self, env: Any) -> tuple[str, ...] | None:
        return valid_replies(env) if self.decoding.constrain else None

    def prompt(self, turn: Turn) -> Tokens:
        return self.vocabulary.prompt(self.prompting.messages(turn))

    def grammar(self, options: tuple[str, ...] | None) -> Grammar | None:
        return None if options is None else self.vocabulary.grammar(options)

    def replies(self, turns: Sequence[Turn], options: Sequence[tuple[str, ...] | None]) -> list[Any]:
        vocabulary, (max_tokens, temperature) = (
            self.vocabulary,
            (self.decoding.max_tokens, self.decoding.temperature),
        )
        known: dict[object, Any] = {} if temperature or len(self._greedy) > _KEPT_REPLIES else self._greedy
        keys, drafts = list[object](), dict[object, Draft]()
        for place, (turn, own) in enumerate(zip(turns, options, strict=True)):
            prompt = self.prompt(turn)
            key: object = place if temperature else (prompt, own)
            keys.append(key)
            if misfit := vocabulary.misfit(prompt, max_tokens):
                known[key] = FailedCall(misfit)
            elif key not in known and key not in drafts:
                seed = derive_seed(self.seed, turn.episode_id, turn.agent, len(turn.history))
                drafts[key] = Draft(prompt, self.grammar(own), vocabulary.stops, max_tokens, seed)
        self.engine.write(list(drafts.values()), temperature, max_tokens)
        for key, draft in drafts.items():
            counts = len(draft.sample.prompt), len(draft.sample.tokens)
            reply = known[key] = SampledReply(vocabulary.text(draft), counts, draft.is_cut_off)
            reply.sample = draft.sample
        self._greedy = {} if temperature else known
        return [known[key] for key in keys]
