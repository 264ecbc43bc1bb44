"""Playing separate copies of an env, which may be anyone's. Each module acts for all of them at once.

This does what RLlib's runners do and in their order, but builds no episode that nothing reads.
"""

import collections
import copy
import functools
import logging
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core import DEFAULT_AGENT_ID, DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_errors import StepFailedRecreateEnvError

from rllib_envs.adapters.user_agents import ALL
from rllib_envs.core.compiled import Array
from rllib_envs.core.lifecycle import ENV_FAILURE
from rllib_envs.core.outcomes import as_columns, outcomes_in
from rllib_envs.rllib.compat.returns import keep_ledgers, outcome_of
from rllib_envs.rllib.fast.blocks import Block, Sample
from rllib_envs.rllib.fast.chunks import AgentId, Chunk, Decisions, MultiAgentChunk, SingleAgentChunk, Step
from rllib_envs.rllib.fast.fallback import episode_hooks
from rllib_envs.rllib.fast.pipeline import Pipeline
from rllib_envs.rllib.fast.seats import NO_ROW, Play, RowBuffer, Seat, unstacked
from rllib_envs.rllib.modules.acting import Actor
from rllib_envs.utils.finite import require_finite


class Copies(ABC):
    """The episodes in progress, from a reset onwards."""

    def __init__(self, runner: Any, explore: bool) -> None:
        self._runner, self._explore, self.has_failed = runner, explore, False
        self._hooks, self._pipeline = episode_hooks(runner.config, runner._callbacks), Pipeline(runner)
        self._keeps_rows = not (runner.config.in_evaluation or runner.episodes_reason)
        self._ids = self._source_of_ids()
        self._buffers, self._actors = dict[str, RowBuffer](), dict[str, Actor]()
        self._due = list[Seat]()  # those that have a new observation and play on
        self._quota = [1] * runner.num_envs
        self._begin_sample()
        self._plays = [self._new_play(env) for env in range(runner.num_envs)]
        observations, infos = runner._try_env_reset()
        vector = runner.env.unwrapped  # a failed reset may have replaced it
        # Stepping each copy leaves out those that have played their quota, and the work of joining their results.
        self._steps_copies = steps_copies(runner.env)
        self._envs, self._last_actions = getattr(vector, "envs", ()), dict[int, Any]()
        self._see(list(enumerate(zip(self._by_env(observations), infos, strict=True))), is_first=True)

    def _begin_sample(self) -> None:
        self._steps, self._agent_steps = 0, collections.Counter[tuple[AgentId, str]]()
        self._ended, self._outcomes = list[Play](), list[dict[str, Any]]()

    def play(self, steps: int | None, quota: Array, explore: bool, random_actions: bool) -> Sample:
        """At least `steps` steps, or else each env's `quota` of episodes, which this counts down.

        If the env fails and is replaced, the sample ends there, and so does this rollout.
        """
        self._explore, self._quota = explore, quota.tolist()
        by_agent = self._runner.config.count_steps_by == "agent_steps"
        self._due = [seat for seat in self._due if self._quota[seat.play.env]]
        while (
            any(self._quota)
            if steps is None
            else (self._agent_steps.total() if by_agent else self._steps) < steps
        ):
            self._act(random_actions)
            try:
                results = self._step()
            except Exception as error:  # it is the user's code
                self._fail(error)
                break
            self._see(results)
        quota[:] = self._quota
        return self._sample(is_cut=steps is not None and not self.has_failed)

    # Acting.

    def _act(self, random_actions: bool) -> None:
        runner, groups = self._runner, dict[RowBuffer, list[Seat]]()
        for seat in self._due:
            groups.setdefault(seat.buffer, []).append(seat)
        timestep = runner.num_env_steps_sampled_lifetime + self._steps * (runner.config.num_env_runners or 1)
        for buffer, seats in groups.items():
            actor, observations = self._actor(buffer.module_id), buffer.observations_of(seats)
            states = None if random_actions else actor.states
            if random_actions:
                outputs = {Columns.ACTIONS: np.array([actor.module.action_space.sample() for _ in seats])}
                actions = outputs[Columns.ACTIONS]
            else:
                state = None
                if states:
                    state = np.array([states.initial if seat.state is None else seat.state for seat in seats])
                outputs = actor(observations, self._explore, timestep, state)
                actions = actor.for_env(outputs[Columns.ACTIONS])
            buffer.add(seats, outputs | {Columns.OBS: observations})
            decisions = Decisions(outputs, runner._weights_seq_no, states)
            for place, (seat, action) in enumerate(zip(seats, actions, strict=True)):
                seat.action, seat.move = action, (decisions, place)
                seat.moves += 1
                if states:
                    seat.state = outputs[Columns.STATE_OUT][place]

    def _actor(self, module_id: str) -> Actor:
        module = self._module(module_id)
        if module_id not in self._actors or self._actors[module_id].module is not module:
            self._actors[module_id] = Actor(module, self._runner._device, vars(self._runner.config))
        return self._actors[module_id]

    def _seat(self, play: Play, agent: AgentId, module_id: str) -> Seat:
        if module_id not in self._buffers:
            space = self._module(module_id).observation_space
            self._buffers[module_id] = RowBuffer(module_id, space, self._keeps_rows)
        play.seats[agent] = seat = Seat(play, agent, self._buffers[module_id])
        return seat

    # Stepping.

    def _step(self) -> list[tuple[int, Any]]:
        """Gives the result of each env's step or, where its episode had ended, of its reset."""
        actions, active = self._actions(), [env for env, left in enumerate(self._quota) if left]
        if self._steps_copies:
            envs = self._envs
            return [
                (env, envs[env].step(actions[env]) if env in actions else envs[env].reset()) for env in active
            ]
        self._last_actions |= actions  # a copy that is resetting, or has played its quota, repeats its last
        observations, *others = self._runner.env.step(self._joined(self._last_actions))
        results = list(zip(self._by_env(observations), *others, strict=True))
        return [
            (env, results[env] if env in actions else (results[env][0], results[env][4])) for env in active
        ]

    def _fail(self, error: Exception) -> None:
        """Does what RLlib's `_try_env_step` does."""
        runner = self._runner
        runner.metrics.log_value("num_env_step_failures", 1, reduce="lifetime_sum")
        if not runner.config.restart_failed_sub_environments:
            raise RuntimeError(f"the env's step raised {error!r}") from error
        if not isinstance(error, StepFailedRecreateEnvError):
            logging.getLogger("rllib_envs").exception(
                "rllib-envs: the env's step failed, so it is made again."
            )
        self.has_failed, self._due = True, []
        runner.make_env()

    def _see(self, results: list[tuple[int, Any]], is_first: bool = False) -> None:
        self._due, self._leaving = [], list[tuple[Seat, bool]]()
        observing = list[Seat]()
        for env, result in results:
            observing += (self._reset if len(result) == 2 else self._advance)(self._plays[env], *result)
        plays = [self._plays[env] for env, _ in results]
        # With several agents, RLlib calls back before the connectors have run, and runs those of ended episodes first.
        is_late = self._runner.config.is_multi_agent and not is_first
        if not is_late and self._pipeline.connectors:
            self._pipeline(observing, self._explore)
        ended = [play for play in plays if play.is_over]
        for play in plays if self._hooks else ended:
            self._call_back(play)
        if is_late and self._pipeline.connectors:
            self._pipeline(sorted(observing, key=lambda seat: not seat.play.is_over), self._explore)
        for seat, is_terminal in self._leaving:
            seat.buffer.end(seat, is_terminal)
        for play in ended:
            if play.chunk is not None:
                play.chunk.close()

    def _call_back(self, play: Play) -> None:
        self._call("on_episode_step" if play.length else "on_episode_start", play)
        if play.is_over:
            self._call("on_episode_end", play, prev_episode_chunks=play.earlier)
            self._ended.append(play)
            play.seconds = time.perf_counter() - play.started
            self._quota[play.env] -= 1
            self._plays[play.env] = self._new_play(play.env)

    def _call(self, hook: str, play: Play, **more: Any) -> None:
        runner = self._runner
        for function in self._hooks.get(hook, ()):
            about = {"env_runner": runner, "metrics_logger": runner.metrics, "rl_module": runner.module}
            function(episode=play.chunk, env=runner.env.unwrapped, env_index=play.env, **about, **more)

    def _new_play(self, env: int) -> Play:
        play = Play(env, self._new_chunk(), time.perf_counter())
        self._call("on_episode_created", play)
        return play

    def _new_id(self) -> str:
        return f"{self._ids.getrandbits(128):032x}"

    # The sample.

    def _sample(self, is_cut: bool) -> Sample:
        runner, config = self._runner, self._runner.config
        window = max(1, math.ceil(config.metrics_num_episodes_for_smoothing / (config.num_env_runners or 1)))
        going_on = [play for play in self._plays if play.seats] if is_cut else []
        chunks = [
            (play, play.chunk) for play in (*self._ended, *going_on) if play.chunk is not None and play.length
        ]
        self._take_rewards(chunks)
        counted = [play for play in self._ended if not play.has_failed]
        for play in counted[-window:]:  # RLlib would forget the others
            runner._log_episode_metrics(play.length, *self._metrics_of(play))
        for play in going_on:
            if play.chunk is not None and play.length:
                play.earlier.append(play.chunk)
                play.chunk = play.chunk.cut_here()
        agents, modules = collections.Counter[str](), collections.Counter[str]()
        for (agent, module_id), count in self._agent_steps.items():
            agents[str(agent)] += count
            modules[module_id] += count
        block = functools.partial(self._block, self._steps, chunks, going_on)
        outcomes, episodes = as_columns(self._outcomes), [chunk for _, chunk in chunks]
        sample = Sample(
            block, self._steps, len(counted), agents, modules, outcomes, len(self._outcomes), episodes
        )
        self._begin_sample()
        return sample

    def _take_rewards(self, chunks: Sequence[tuple[Play, Chunk]]) -> None:
        """A callback may have changed those of any episode that it has read."""
        for play, chunk in chunks if self._hooks else ():
            for seat in play.seats.values() if chunk.is_built else ():
                episode, rewards = chunk.of_agent(seat.agent), seat.buffer.rewards
                for row, reward in zip(seat.rows, episode.get_rewards() if episode else (), strict=False):
                    seat.paid += float(reward) - rewards[row]
                    rewards[row] = float(reward)

    def _block(self, steps: int, chunks: Sequence[tuple[Play, Chunk]], going_on: Sequence[Play]) -> Block:
        if "on_sample_end" in self._hooks:
            self._take_rewards(chunks)
        for seat in self._due:
            seat.buffer.end(seat, is_terminal=False)
        seats = [seat for play in going_on for seat in play.seats.values()]
        for seat in seats:
            seat.rows = []
        waiting = [seat for seat in seats if seat.row != NO_ROW]
        cut = {
            name: each.cut([seat for seat in waiting if seat.buffer is each])
            for name, each in self._buffers.items()
        }
        modules = {name: transitions for name, transitions in cut.items() if transitions}
        return Block(modules, steps, moves=sum(len(each.successors) for each in modules.values()))

    # What depends on the number of agents.

    def _source_of_ids(self) -> random.Random:
        return random.Random()

    @abstractmethod
    def _module(self, module_id: str) -> Any: ...

    @abstractmethod
    def _new_chunk(self) -> Chunk | None: ...

    @abstractmethod
    def _metrics_of(self, play: Play) -> tuple[Any, ...]:
        """Gives what the runner logs of an ended episode, after its length."""

    @abstractmethod
    def _by_env(self, observations: Any) -> Sequence[Any]: ...

    @abstractmethod
    def _actions(self) -> dict[int, Any]:
        """Gives the action for each env that is in an episode."""

    @abstractmethod
    def _joined(self, actions: Mapping[int, Any]) -> Any:
        """Gives the vector env an action for every copy, since it steps them all."""

    @abstractmethod
    def _reset(self, play: Play, observations: Any, infos: Any) -> Sequence[Seat]:
        """Takes the result of a reset, and gives the seats that have observed."""

    @abstractmethod
    def _advance(
        self, play: Play, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> Sequence[Seat]:
        """Does the same for a step."""


class SingleAgentCopies(Copies):
    def _module(self, module_id: str) -> Any:
        return self._runner.module

    def _new_chunk(self) -> Chunk | None:
        is_read = self._hooks or self._pipeline.reads_episodes or self._runner.episodes_reason
        return SingleAgentChunk(self._runner, self._new_id()) if is_read else None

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
            play.chunk.add(Step({None: _copied(observation)}, dict(info)))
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
                    {None: _copied(observation)}, dict(info), reward, terminated, truncated, {None: seat.move}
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

    def _metrics_of(self, play: Play) -> tuple[Any, ...]:
        return play.seats[None].paid, play.seconds

    def _sample(self, is_cut: bool) -> Sample:
        self._agent_steps[DEFAULT_AGENT_ID, DEFAULT_MODULE_ID] = self._steps
        return super()._sample(is_cut)


class MultiAgentCopies(Copies):
    """Each copy has a `Ledger`, so an agent that is cut short has a last observation, and one that has left is silent."""

    def __init__(self, runner: Any, explore: bool) -> None:
        keep_ledgers(runner)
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
            {agent: _copied(each) for agent, each in observations.items()},
            time.perf_counter(),
        )
        self._due += (seats := self._observing(play, observations))
        assert play.chunk is not None
        play.chunk.add(Step(observations, dict(infos)))
        return seats

    def _advance(
        self, play: Play, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> Sequence[Seat]:
        observations = {agent: _copied(each) for agent, each in observations.items()}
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

    def _metrics_of(self, play: Play) -> tuple[Any, ...]:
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
        return sum(returns.values()), play.seconds, by_agent, dict(by_module), moves

    def _note_end(self, play: Play, ledger: Any, is_terminated: bool) -> None:
        play.returns = ledger.returns
        require_finite(play.returns, "the env", "a reward")
        modules = (seat.buffer.module_id for seat in play.seats.values())
        if (outcome := outcome_of(self._runner, ledger.outcomes, is_terminated, modules)) is not None:
            self._outcomes.append(outcome)


def steps_copies(vector_env: Any) -> bool:
    """Whether its copies are in this process, and nothing has been put between it and them."""
    inner = vector_env.unwrapped
    is_plain = type(inner).__name__ in (gym.vector.SyncVectorEnv.__name__, "SyncVectorMultiAgentEnv")
    is_wrapped = vector_env is not inner and vector_env.env is not inner
    return is_plain and not is_wrapped and "step" not in vars(inner)


def _copied(observation: Any) -> Any:
    """An env may fill the same array again."""
    return observation.copy() if isinstance(observation, np.ndarray) else copy.deepcopy(observation)
