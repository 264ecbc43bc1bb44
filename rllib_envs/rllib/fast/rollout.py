"""Playing a natively batched env with a runner's modules, a whole batch at each step."""

import copy
import time
from collections import Counter
from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_AGENT_ID, DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import ENV_STEP_FAILURE

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.core.lifecycle import ENV_FAILURE
from rllib_envs.core.outcomes import as_columns
from rllib_envs.rllib.compat.bad_values import checks_itself, declared_schema
from rllib_envs.rllib.fast.blocks import IDLE, Block, Sample, StepBuffer, Table
from rllib_envs.rllib.fast.episode_metrics import Ended, log_ended
from rllib_envs.rllib.fast.fallback import batched_spec
from rllib_envs.rllib.fast.rows import as_rows
from rllib_envs.rllib.fast.vector_outcomes import (
    check_vector_outcomes,
    copied_outcomes,
    joined_outcomes,
    rows_with_outcomes,
)
from rllib_envs.rllib.modules.acting import Actor
from rllib_envs.rllib.policy_mapping import ByRole, EpisodeStub, agent_to_own_module
from rllib_envs.utils.finite import require_finite


class Rollout:
    """The episodes in progress in one env, from a reset onwards."""

    def __init__(self, runner: Any, explore: bool) -> None:
        self._runner, self.env = runner, runner.env
        self._multi_agent, self.has_failed = runner.config.is_multi_agent, False
        self._is_game = batched_spec(runner.config) is not None  # checked once a sample, and not at each step
        self._schema = None if checks_itself(runner.config) else declared_schema(runner)
        self.agents = self.env.possible_agents if self._multi_agent else (DEFAULT_AGENT_ID,)
        shape = (runner.num_envs, len(self.agents))
        self._actors: dict[str, Actor] = {}
        self._states: dict[str, Array] = {}  # of each recurrent module, as envs x agents x numbers
        self._module_numbers: dict[str, int] = {} if self._multi_agent else {DEFAULT_MODULE_ID: 0}
        self._assigned = np.zeros(shape, np.int64)
        self._returns, self._lengths = np.zeros(shape), np.zeros(shape, np.int64)
        self._started = np.full(runner.num_envs, time.perf_counter())
        self._buffer = StepBuffer(*shape)
        observations, info = runner._try_env_reset()
        self.env = runner.env  # a failed reset may have replaced it
        # Envs past their quota are still stepped, and may insist on an action from their space.
        space = copy.deepcopy(self.env.action_space)
        space.seed(0)
        self._idle_actions = space.sample()
        self._see(observations, info, np.ones(runner.num_envs, np.bool_))
        self._assign_modules(np.arange(runner.num_envs))

    def play(self, steps: int | None, quota: Array, explore: bool, random_actions: bool) -> Sample:
        """At least `steps` steps, or else each env's `quota` of episodes, which this counts down.

        If the env fails and is replaced, the sample ends there, and so does this rollout.
        """
        runner = self._runner
        self._current_players[quota == 0] = IDLE
        ended: list[tuple[Array, ...]] = [self._finished(np.empty(0, np.int64))]
        outcomes: list[tuple[int, dict[str, Array]]] = []
        agent_steps, module_steps, taken = np.zeros(len(self.agents), np.int64), Counter[str](), 0
        while quota.any() if steps is None else taken < steps:
            actions, decisions = self._act(explore, random_actions, taken)
            result = runner._try_env_step(actions)
            if result is ENV_STEP_FAILURE:
                self.has_failed = True
                break
            for module_id, envs, outputs in decisions:
                module_steps[module_id] += len(envs)
                if not runner.config.in_evaluation:
                    self._buffer.decide(module_id, envs, outputs)
            observations, rewards, terminated, truncated, info = result
            rewards = np.array(rewards, np.float64).reshape(self._returns.shape)
            if not self._is_game:
                require_finite(rewards, "the env", "a reward")
            terminated, truncated = np.array(terminated, np.bool_), np.array(truncated, np.bool_)
            self._buffer.advance(self._observations, self._current_players, rewards, terminated, truncated)
            done = terminated | truncated
            finished = _account(
                self._current_players, rewards, done, self._returns, self._lengths, agent_steps
            )
            taken = int(agent_steps.sum())
            if len(finished):
                failed = info.get(f"_{ENV_FAILURE}")
                ended.append(self._finished(finished if failed is None else finished[~failed[finished]]))
                if self._schema:
                    check_vector_outcomes(info, finished, terminated, self._schema)
                if len(rows := rows_with_outcomes(info, finished)):
                    outcomes.append((len(rows), copied_outcomes(info["outcome"], rows)))
                quota[finished] -= 1
                self._returns[finished], self._lengths[finished] = 0.0, 0
                self._started[finished] = time.perf_counter()
                self._assign_modules(finished)
            self._see(observations, info, ~done & (quota > 0))
        block = Block(self._buffer.cut(self._observations, self._current_players), taken)
        lengths, returns, modules, seconds = map(np.concatenate, zip(*ended, strict=True))
        require_finite(returns, "the env", "a reward")
        if len(returns):
            self._log_episodes(lengths, returns, modules, seconds)
        columns = joined_outcomes(outcomes)
        if labels_of := getattr(runner.config.policy_mapping_fn, "outcome_labels", None):
            names = np.array(list(self._module_numbers), object)
            pairings, rows = np.unique(modules, axis=0, return_inverse=True)
            labels = as_columns([labels_of(names[pairing]) for pairing in pairings])
            columns |= {name: values[rows.ravel()] for name, values in labels.items()}
        by_agent = dict(zip(self.agents, agent_steps.tolist(), strict=True))
        by_module = {module_id: module_steps[module_id] for module_id in self._module_numbers}
        count = sum(count for count, _ in outcomes)
        return Sample(lambda: block, taken, len(returns), by_agent, by_module, columns, count)

    def _log_episodes(self, lengths: Array, returns: Array, modules: Array, seconds: Array) -> None:
        """Logs stock's keys, over all of the sample's episodes and not just the last hundred."""
        by_module = {
            module_id: float(returns[played].sum() / episodes)
            for module_id, number in self._module_numbers.items()
            if (episodes := np.count_nonzero((played := modules == number).any(axis=1)))
        }
        by_agent, moves = (
            dict(zip(self.agents, each.mean(0).tolist(), strict=True)) for each in (returns, lengths)
        )
        totals = lengths.sum(1).tolist(), returns.sum(1).tolist()
        log_ended(self._runner, [Ended(*totals, float(seconds.mean()), by_agent, by_module, moves)])

    def _see(self, observations: Array, info: dict[str, Any], active: Array) -> None:
        if not self._is_game:
            require_finite(observations, "the env", "an observation")
        self._observations = as_rows(observations)
        self._current_players = np.where(active, info["mover"] if self._multi_agent else 0, IDLE)

    def _finished(self, envs: Array) -> tuple[Array, ...]:
        return (
            self._lengths[envs],
            self._returns[envs],
            self._assigned[envs],
            time.perf_counter() - self._started[envs],
        )

    def _act(
        self, explore: bool, random_actions: bool, taken: int
    ) -> tuple[Array, list[tuple[str, Array, Table]]]:
        """The actions for the env, and each module's envs and outputs."""
        runner, config, decisions = self._runner, self._runner.config, []
        due = self._current_players
        if self._multi_agent:
            due = np.where(due == IDLE, IDLE, self._assigned[np.arange(len(due)), due])
        actions: Array = self.env.action_space.sample() if random_actions else self._idle_actions.copy()
        for module_id, number in self._module_numbers.items():
            envs = np.flatnonzero(due == number)
            if not len(envs):
                continue
            if random_actions:
                decisions.append((module_id, envs, {Columns.ACTIONS: actions[envs]}))
                continue
            actor = self._actor(module_id)
            timestep = runner.num_env_steps_sampled_lifetime + taken * (config.num_env_runners or 1)
            state = self._state(module_id, actor.states.initial, envs) if actor.states else None
            outputs = actor(self._observations.take(envs, axis=0), explore, timestep, state)
            if actor.states:
                self._states[module_id][envs, self._current_players[envs]] = outputs[Columns.STATE_OUT]
            decisions.append((module_id, envs, outputs))
            actions[envs] = actor.for_env(outputs[Columns.ACTIONS])
        return actions, decisions

    def _state(self, module_id: str, initial: Array, envs: Array) -> Array:
        if module_id not in self._states:
            self._states[module_id] = np.tile(initial, (*self._lengths.shape, 1))
        seats = envs, self._current_players[envs]
        return np.where(self._lengths[seats][:, None] > 0, self._states[module_id][seats], initial)

    def _actor(self, module_id: str) -> Actor:
        module = self._runner.module[module_id] if self._multi_agent else self._runner.module
        if module_id not in self._actors or self._actors[module_id].module is not module:
            self._actors[module_id] = Actor(module, self._runner._device, vars(self._runner.config))
        return self._actors[module_id]

    def _assign_modules(self, envs: Array) -> None:
        """Ask `policy_mapping_fn` once per agent and new episode, as the stock runner does."""
        if not self._multi_agent:
            return
        mapping, numbers = self._runner.config.policy_mapping_fn, self._module_numbers
        if mapping is agent_to_own_module or isinstance(mapping, ByRole):
            self._assigned[envs] = [numbers.setdefault(mapping(a, None), len(numbers)) for a in self.agents]
            return
        stubs = (
            EpisodeStub(f"{high:016x}{low:016x}")
            for high, low in torch.randint(2**62, (len(envs), 2)).tolist()
        )
        self._assigned[envs] = [
            [numbers.setdefault(mapping(a, stub), len(numbers)) for a in self.agents] for stub in stubs
        ]


@compiled
def _account(
    current_players: Array, rewards: Array, done: Array, returns: Array, lengths: Array, steps: Array
) -> Array:
    """Add one step to the running totals, and return the envs whose episodes it ended."""
    ended, count = np.empty(len(done), np.int64), 0
    for env, current_player in enumerate(current_players):
        if current_player != IDLE:
            lengths[env, current_player] += 1
            steps[current_player] += 1
            for agent in range(rewards.shape[1]):
                returns[env, agent] += rewards[env, agent]
            ended[count] = env
            count += done[env]
    return ended[:count]
