"""Playing a runner's vector env with its modules, a whole batch at each step."""

import copy
import dataclasses
import time
from collections import Counter
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core import DEFAULT_AGENT_ID, DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import ENV_STEP_FAILURE
from ray.rllib.utils.spaces.space_utils import clip_action, unsquash_action

from rllib_envs.compiled import Array, compiled
from rllib_envs.rllib.acting import Actor
from rllib_envs.rllib.blocks import IDLE, Block, Tape
from rllib_envs.rllib.fallback import EpisodeStub


def agent_to_own_module(agent_id: str, episode: Any, **_: Any) -> str:
    return agent_id


@dataclasses.dataclass
class Sample:
    block: Block
    agent_steps: dict[str, int]
    module_steps: dict[str, int]
    # A row for each episode that ended:
    lengths: Array  # per agent
    returns: Array  # per agent
    modules: Array  # per agent, an index into `module_steps`
    seconds: Array
    outcomes: dict[str, Array]
    outcome_count: int


class Rollout:
    """The episodes in progress in one env, from a reset onwards."""

    def __init__(self, runner: Any) -> None:
        self._runner, self.env = runner, runner.env
        self._multi_agent = runner.config.is_multi_agent
        self.agents = self.env.possible_agents if self._multi_agent else (DEFAULT_AGENT_ID,)
        shape = (runner.num_envs, len(self.agents))
        self._actors: dict[str, Actor] = {}
        self._module_numbers: dict[str, int] = {} if self._multi_agent else {DEFAULT_MODULE_ID: 0}
        self._assigned = np.zeros(shape, np.int64)
        self._returns, self._lengths = np.zeros(shape), np.zeros(shape, np.int64)
        self._started = np.full(runner.num_envs, time.perf_counter())
        self._tape = Tape(*shape)
        observations, info = runner._try_env_reset()
        self.env = runner.env  # a failed reset may have replaced it
        # Envs past their quota are still stepped, and may insist on an action from their space.
        space = copy.deepcopy(self.env.action_space)
        space.seed(0)
        self._idle_actions = space.sample()
        self._see(observations, info, np.ones(runner.num_envs, np.bool_))
        self._assign_modules(np.arange(runner.num_envs))

    def play(
        self, steps: int | None, episodes: int | None, explore: bool, random_actions: bool
    ) -> Sample | None:
        """At least `steps` steps, or exactly `episodes` episodes. None if the env failed and was replaced."""
        runner, num_envs = self._runner, len(self._movers)
        # A fixed quota for each env, since the first episodes to end are the short ones.
        quota = (
            np.full(num_envs, 2**62)
            if episodes is None
            else (episodes + np.arange(num_envs)[::-1]) // num_envs
        )
        self._movers[quota == 0] = IDLE
        ended: list[tuple[Array, ...]] = [self._finished(np.empty(0, np.int64))]
        outcomes: list[tuple[Array, dict[str, Any]]] = []
        agent_steps, module_steps, taken = np.zeros(len(self.agents), np.int64), Counter[str](), 0
        while quota.any() if steps is None else taken < steps:
            actions = self._act(explore, random_actions, taken, module_steps)
            result = runner._try_env_step(actions)
            if result is ENV_STEP_FAILURE:
                return None
            observations, rewards, terminated, truncated, info = result
            rewards = np.array(rewards, np.float64).reshape(self._returns.shape)
            terminated, truncated = np.array(terminated, np.bool_), np.array(truncated, np.bool_)
            self._tape.advance(self._observations, self._movers, rewards, terminated, truncated)
            done = terminated | truncated
            finished = _account(self._movers, rewards, done, self._returns, self._lengths, agent_steps)
            taken = int(agent_steps.sum())
            if len(finished):
                ended.append(self._finished(finished))
                if isinstance(outcome := info.get("outcome"), dict):
                    given = info["_outcome"][finished] if "_outcome" in info else slice(None)
                    outcomes.append((finished[given], outcome))
                quota[finished] -= 1
                self._returns[finished], self._lengths[finished] = 0.0, 0
                self._started[finished] = time.perf_counter()
                self._assign_modules(finished)
            self._see(observations, info, ~done & (quota > 0))
        block = Block(self._tape.cut(self._observations, self._movers), taken)
        lengths, returns, modules, seconds = map(np.concatenate, zip(*ended, strict=True))
        return Sample(
            block,
            dict(zip(self.agents, agent_steps.tolist(), strict=True)),
            {module_id: module_steps[module_id] for module_id in self._module_numbers},
            lengths,
            returns,
            modules,
            seconds,
            outcomes=_outcome_columns(outcomes),
            outcome_count=sum(len(rows) for rows, _ in outcomes),
        )

    def _see(self, observations: Array, info: dict[str, Any], active: Array) -> None:
        self._observations = np.array(observations, np.float32)  # a copy, since an env may reuse its buffer
        self._movers = np.where(active, info["mover"] if self._multi_agent else 0, IDLE)

    def _finished(self, envs: Array) -> tuple[Array, ...]:
        return (
            self._lengths[envs],
            self._returns[envs],
            self._assigned[envs],
            time.perf_counter() - self._started[envs],
        )

    def _act(self, explore: bool, random_actions: bool, taken: int, module_steps: Counter[str]) -> Array:
        runner, config = self._runner, self._runner.config
        due = self._movers
        if self._multi_agent:
            due = np.where(due == IDLE, IDLE, self._assigned[np.arange(len(due)), due])
        actions: Array = self.env.action_space.sample() if random_actions else self._idle_actions.copy()
        for module_id, number in self._module_numbers.items():
            envs = np.flatnonzero(due == number)
            if not len(envs):
                continue
            module_steps[module_id] += len(envs)
            if random_actions:
                self._tape.decide(module_id, envs, {Columns.ACTIONS: actions[envs]})
                continue
            actor = self._actor(module_id)
            timestep = runner.num_env_steps_sampled_lifetime + taken * (config.num_env_runners or 1)
            outputs = actor(self._observations.take(envs, axis=0), explore, timestep)
            if not config.in_evaluation:
                self._tape.decide(module_id, envs, outputs)
            chosen, space = outputs[Columns.ACTIONS], actor.module.action_space
            if isinstance(space, gym.spaces.Box) and (config.normalize_actions or config.clip_actions):
                chosen = (unsquash_action if config.normalize_actions else clip_action)(chosen, space)
            actions[envs] = chosen
        return actions

    def _actor(self, module_id: str) -> Actor:
        module = self._runner.module[module_id] if self._multi_agent else self._runner.module
        if module_id not in self._actors or self._actors[module_id].module is not module:
            self._actors[module_id] = Actor(module, self._runner._device)
        return self._actors[module_id]

    def _assign_modules(self, envs: Array) -> None:
        """Ask `policy_mapping_fn` once per agent and new episode, as the stock runner does."""
        if not self._multi_agent:
            return
        mapping, numbers = self._runner.config.policy_mapping_fn, self._module_numbers
        if mapping is agent_to_own_module:
            self._assigned[envs] = [numbers.setdefault(agent, len(numbers)) for agent in self.agents]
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
    movers: Array, rewards: Array, done: Array, returns: Array, lengths: Array, steps: Array
) -> Array:
    """Add one step to the running totals, and return the envs whose episodes it ended."""
    for env, mover in enumerate(movers):
        if mover != IDLE:
            lengths[env, mover] += 1
            steps[mover] += 1
            for agent in range(rewards.shape[1]):
                returns[env, agent] += rewards[env, agent]
    return np.flatnonzero(done & (movers != IDLE))


def _outcome_columns(steps: list[tuple[Array, dict[str, Any]]]) -> dict[str, Array]:
    """From Gymnasium's vector infos, where `_name` says which envs gave `name`."""
    names = dict.fromkeys(name for _, outcome in steps for name in outcome if not name.startswith("_"))
    columns = {}
    for name in names:
        parts = []
        for rows, outcome in steps:
            part = np.asarray(outcome[name])[rows] if name in outcome else np.full(len(rows), np.nan)
            given = outcome.get(f"_{name}")
            parts.append(
                part
                if given is None or given[rows].all()
                else np.where(given[rows], part.astype(object), np.nan)
            )
        # Joining booleans to floats would lose what they were.
        mixed = len({part.dtype for part in parts}) > 1
        columns[name] = np.concatenate([part.astype(object) for part in parts] if mixed else parts)
    return columns
