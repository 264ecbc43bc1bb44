"""Another policy's replies, as samples that the model can learn from."""

import random
from typing import Any

from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch, Memoryless, Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.grpo.policy import ModelPolicy, SampledReply, valid_replies
from rllib_envs.text.chat import reply_text
from rllib_envs.text.turns import FailedCall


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
        sample = model.vocabulary.imitation(model.prompt(turn), sampled, model.grammar(model.options(env)))
        sampled.sample, misfit = sample, model.vocabulary.misfit(sample.prompt, len(sample.tokens))
        return FailedCall(misfit) if misfit else sampled
