"""Copies of a `MultiAgentEnv`, whose agents may move in any order, and come and go."""

import collections
import math
import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from rllib_envs.adapters.user_agents import ALL
from rllib_envs.rllib.compat.returns import keep_ledgers, outcome_of
from rllib_envs.rllib.fast.chunks import AgentId, Chunk, MultiAgentChunk, Step
from rllib_envs.rllib.fast.copies import Copies, copied
from rllib_envs.rllib.fast.episode_metrics import Ended
from rllib_envs.rllib.fast.seats import NO_ROW, Play, Seat
from rllib_envs.utils.finite import require_finite


class MultiAgentCopies(Copies):
    """Each copy has a `Ledger`, so an agent that is cut short has a last observation, and one that has left is silent."""

    def __init__(self, runner: Any, explore: bool) -> None:
        keep_ledgers(runner)
        self._agents = len(runner.env.unwrapped.envs[0].unwrapped.possible_agents or ()) or math.inf
        super().__init__(runner, explore)

    def _source_of_ids(self) -> random.Random:
        """A `policy_mapping_fn` may choose by an episode's id, so ids follow the run's seed."""
        return random.Random(int(torch.randint(2**62, ())))

    def _module(self, module_id: str) -> Any:
        return self._runner.module[module_id]

    def _new_chunk(self) -> Chunk:
        return MultiAgentChunk(self._runner, self._new_id())

    def _by_env(self, observations: Any) -> Sequence[Any]:
        return list(observations)

    def _actions(self) -> dict[int, Any]:
        actions: dict[int, dict[AgentId, Any]] = {play.env: {} for play in self._plays if play.seats}
        self._moves: dict[int, dict[AgentId, Any]] = {env: {} for env in actions}
        for seat in self._due:
            actions[seat.play.env][seat.agent], self._moves[seat.play.env][seat.agent] = (
                seat.action,
                seat.move,
            )
        return actions

    def _joined(self, actions: Mapping[int, Any]) -> Any:
        return [actions.get(env, {}) for env in range(len(self._plays))]

    def _observing(self, play: Play, observations: Mapping[AgentId, Any]) -> list[Seat]:
        seats = []
        for agent, observation in observations.items():
            if (seat := play.seats.get(agent)) is None:
                assert play.chunk is not None
                seat = self._seat(play, agent, play.chunk.module_for(agent))
            seat.given = seat.observation = observation
            seats.append(seat)
        return seats

    def _reset(self, play: Play, observations: Any, infos: Any) -> Sequence[Seat]:
        observations, play.started = (
            {agent: copied(each) for agent, each in observations.items()},
            time.perf_counter(),
        )
        self._due += (seats := self._observing(play, observations))
        assert play.chunk is not None
        play.chunk.add(Step(observations, dict(infos)))
        return seats

    def _advance(
        self, play: Play, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> Sequence[Seat]:
        observations = {agent: copied(each) for agent, each in observations.items()}
        for agent, reward in rewards.items():
            if (seat := play.seats.get(agent)) and seat.row != NO_ROW:
                seat.buffer.rewards[seat.row] += float(reward)
        play.length += 1
        self._steps += 1
        if any(terminated.values()) or any(truncated.values()):
            seats = self._with_endings(play, observations, terminated, truncated)
        else:
            self._due += (seats := self._observing(play, observations))
        assert play.chunk is not None
        for agent in observations:
            self._agent_steps[agent, play.chunk.module_for(agent)] += 1
        # Otherwise only a `policy_mapping_fn` can read the episode, and it is not asked again once all have joined.
        if not self._is_read and len(play.seats) == self._agents:
            return seats
        play.chunk.add(
            Step(
                observations,
                dict(infos),
                dict(rewards),
                dict(terminated),
                dict(truncated),
                self._moves[play.env],
            )
        )
        return seats

    def _with_endings(self, play: Play, observations: Any, terminated: Any, truncated: Any) -> list[Seat]:
        is_terminated, is_truncated = terminated.get(ALL), truncated.get(ALL)

        def is_leaving(agent: AgentId) -> bool:
            return bool(is_terminated or is_truncated or terminated.get(agent) or truncated.get(agent))

        present = {
            agent: each
            for agent, each in observations.items()
            if agent in play.seats or not is_leaving(agent)
        }
        seats = self._observing(play, present)
        self._due += (seat for seat in seats if not is_leaving(seat.agent))
        for agent, seat in play.seats.items():
            if is_leaving(agent) and seat.row != NO_ROW:
                self._leaving.append((seat, bool(is_terminated or terminated.get(agent))))
                if agent not in present:  # RLlib shows it its last observation again
                    seat.observation = seat.given
                    seats.append(seat)
        ledger = self._envs[play.env].ledger
        if is_terminated or is_truncated or ledger.is_empty:
            play.is_over = True
            self._note_end(play, ledger, not is_truncated)
        return seats

    def _metrics_of(self, play: Play) -> Ended:
        assert play.chunk is not None
        changes = {agent: seat.paid for agent, seat in play.seats.items()}
        returns = {
            agent: play.returns.get(agent, 0.0) + changes.get(agent, 0.0) for agent in changes | play.returns
        }
        by_module = collections.defaultdict[str, float](float)
        for agent, total in returns.items():
            by_module[play.chunk.module_for(agent)] += total
        by_agent = {str(agent): total for agent, total in returns.items()}
        moves = {str(agent): seat.moves for agent, seat in play.seats.items()}
        return Ended([play.length], [sum(returns.values())], play.seconds, by_agent, by_module, moves)

    def _note_end(self, play: Play, ledger: Any, is_terminated: bool) -> None:
        play.returns = ledger.returns
        require_finite(play.returns, "the env", "a reward")
        modules = (seat.buffer.module_id for seat in play.seats.values())
        if (outcome := outcome_of(self._runner, ledger.outcomes, is_terminated, modules)) is not None:
            self._outcomes.append(outcome)
