"""Copies of a Gymnasium env."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ray.rllib.core import DEFAULT_AGENT_ID, DEFAULT_MODULE_ID

from rllib_envs.core.lifecycle import ENV_FAILURE
from rllib_envs.core.outcomes import outcomes_in
from rllib_envs.rllib.compat.returns import outcome_of
from rllib_envs.rllib.fast.blocks import Sample
from rllib_envs.rllib.fast.chunks import Chunk, SingleAgentChunk, Step
from rllib_envs.rllib.fast.copies import Copies, copied
from rllib_envs.rllib.fast.episode_metrics import Ended
from rllib_envs.rllib.fast.seats import Play, Seat, unstacked
from rllib_envs.utils.finite import require_finite


class SingleAgentCopies(Copies):
    def _module(self, module_id: str) -> Any:
        return self._runner.module

    def _new_chunk(self) -> Chunk | None:
        return SingleAgentChunk(self._runner, self._new_id()) if self._is_read else None

    def _by_env(self, observations: Any) -> Sequence[Any]:
        return unstacked(observations)

    def _actions(self) -> dict[int, Any]:
        return {seat.play.env: seat.action for seat in self._due}

    def _joined(self, actions: Mapping[int, Any]) -> Any:
        other = next(iter(actions.values()))
        return np.array([actions.get(env, other) for env in range(len(self._plays))])

    def _reset(self, play: Play, observation: Any, info: Any) -> Sequence[Seat]:
        self._due.append(seat := self._seat(play, None, DEFAULT_MODULE_ID))
        seat.observation, play.started = observation, time.perf_counter()
        if play.chunk is not None:
            play.chunk.add(Step({None: copied(observation)}, dict(info)))
        return (seat,)

    def _advance(
        self, play: Play, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Sequence[Seat]:
        seat, reward = play.seats[None], float(reward)
        seat.observation = observation
        seat.buffer.rewards[seat.row] = reward
        seat.paid += reward
        play.length += 1
        self._steps += 1
        if play.chunk is not None:
            assert seat.move
            play.chunk.add(
                Step(
                    {None: copied(observation)}, dict(info), reward, terminated, truncated, {None: seat.move}
                )
            )
        if not (terminated or truncated):
            self._due.append(seat)
            return (seat,)
        play.is_over = True
        self._leaving.append((seat, bool(terminated)))
        require_finite(observation, "the env", "an observation")
        play.has_failed = ENV_FAILURE in info
        if (
            outcome := outcome_of(self._runner, outcomes_in({None: info}) if info else {}, terminated)
        ) is not None:
            self._outcomes.append(outcome)
        return (seat,)

    def _metrics_of(self, play: Play) -> Ended:
        paid = play.seats[None].paid
        return Ended(
            [play.length], [paid], play.seconds, {DEFAULT_AGENT_ID: paid}, {DEFAULT_MODULE_ID: paid}, {}
        )

    def _sample(self, is_cut: bool) -> Sample:
        self._agent_steps[DEFAULT_AGENT_ID, DEFAULT_MODULE_ID] = self._steps
        return super()._sample(is_cut)
