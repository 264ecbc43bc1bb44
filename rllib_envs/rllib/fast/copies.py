"""Playing separate copies of an env, which may be anyone's. Each module acts for all of them at once.

This does what RLlib's runners do and in their order, but builds no episode that nothing reads.
"""

import collections
import copy
import functools
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_errors import StepFailedRecreateEnvError

from rllib_envs.core.compiled import Array
from rllib_envs.core.outcomes import as_columns
from rllib_envs.rllib.fast.blocks import Block, Sample
from rllib_envs.rllib.fast.chunks import AgentId, Chunk, Decisions
from rllib_envs.rllib.fast.episode_metrics import Ended, log_ended, window_of
from rllib_envs.rllib.fast.fallback import episode_hooks
from rllib_envs.rllib.fast.pipeline import Pipeline
from rllib_envs.rllib.fast.seats import NO_ROW, Play, RowBuffer, Seat
from rllib_envs.rllib.modules.acting import Actor


class Copies(ABC):
    """The episodes in progress, from a reset onwards."""

    def __init__(self, runner: Any, explore: bool) -> None:
        self._runner, self._explore, self.has_failed = runner, explore, False
        self._hooks = episode_hooks(runner.config, runner._callbacks)
        self._pipeline = Pipeline(runner, bool(self._hooks or runner.episodes_reason))
        self._keeps_rows = not (runner.config.in_evaluation or runner.episodes_reason)
        self._is_read = self._pipeline.are_episodes_read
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
        plays, has_connectors = [self._plays[env] for env, _ in results], bool(self._pipeline.connectors)
        # With several agents, RLlib calls back before the connectors have run, and runs those of ended episodes first.
        is_late = has_connectors and not is_first and self._runner.config.is_multi_agent
        if has_connectors and not is_late:
            self._pipeline(observing, self._explore)
        ended = [play for play in plays if play.is_over]
        for play in plays if self._hooks else ended:
            self._call_back(play)
        if is_late:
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
        going_on = [play for play in self._plays if play.seats] if is_cut else []
        chunks = [
            (play, play.chunk) for play in (*self._ended, *going_on) if play.chunk is not None and play.length
        ]
        self._take_rewards(chunks)
        counted = [play for play in self._ended if not play.has_failed]
        kept = counted[-window_of(self._runner.config) :]  # RLlib would forget the others
        log_ended(self._runner, [self._metrics_of(play) for play in kept])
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
    def _metrics_of(self, play: Play) -> Ended: ...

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


def steps_copies(vector_env: Any) -> bool:
    """Whether its copies are in this process, and nothing has been put between it and them."""
    inner = vector_env.unwrapped
    is_plain = type(inner).__name__ in (gym.vector.SyncVectorEnv.__name__, "SyncVectorMultiAgentEnv")
    is_wrapped = vector_env is not inner and vector_env.env is not inner
    return is_plain and not is_wrapped and "step" not in vars(inner)


def copied(observation: Any) -> Any:
    """An env may fill the same array again."""
    return observation.copy() if isinstance(observation, np.ndarray) else copy.deepcopy(observation)
