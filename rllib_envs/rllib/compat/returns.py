"""Getting an env's rewards and outcomes through Gymnasium's vector envs and RLlib's episodes unchanged."""

import collections
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rllib_envs.adapters.user_agents import ALL, COMMON, PerAgent, Step
from rllib_envs.core.lifecycle import ENV_FAILURE
from rllib_envs.core.outcomes import check_outcome, joint_outcome, outcomes_in
from rllib_envs.rllib.compat.bad_values import checks_itself, declared_schema


def keep_outcomes_whole(vector_env: Any) -> None:
    """Gymnasium would cast each outcome to the type that the first copy to end gave it, so 0.9 after 0 to 0."""
    if hasattr(type(vector_env), "_add_info"):
        vector_env._add_info = functools.partial(_add_info, vector_env)


def _add_info(vector_env: Any, infos: dict[str, Any], info: Mapping[str, Any], index: int) -> Any:
    if isinstance(outcome := info.get("outcome"), dict):
        columns = infos.setdefault("outcome", {})
        for name in outcome.keys() - columns.keys():
            if not isinstance(outcome[name], dict):
                columns[name] = np.full(vector_env.num_envs, None, object)
    return type(vector_env)._add_info(vector_env, infos, info, index)


def leave_out_failures(runner: Any) -> None:
    """Keeps an episode that a failing env cut short out of a stock runner's mean return."""
    if "get_metrics" not in vars(runner):
        runner.get_metrics = functools.partial(_metrics_without_failures, runner)


def _metrics_without_failures(runner: Any) -> Any:
    ended = runner._done_episodes_for_metrics
    ended[:] = [episode for episode in ended if ENV_FAILURE not in episode.get_infos(-1)]
    return type(runner).get_metrics(runner)


def outcome_of(
    runner: Any, given: Mapping[Any, Mapping[str, Any]], is_terminated: bool, modules: Iterable[str] = ()
) -> dict[str, Any] | None:
    """One episode's, checked, from those that its agents were given. `modules` are the ones that played it."""
    given = {None if agent == COMMON else agent: each for agent, each in given.items()}
    is_checked = checks_itself(runner.config)
    if (given or is_terminated) and not is_checked and (schema := declared_schema(runner)):
        check_outcome(collections.ChainMap(*map(dict, given.values())), schema)
    if not given:
        return None
    labels_of = getattr(runner.config.policy_mapping_fn, "outcome_labels", None)
    outcome = next(iter(given.values())) if is_checked or [*given] == [None] else joint_outcome(given)
    return dict(outcome) | (labels_of(modules) if labels_of else {})


class Ledger:
    """Stands in for a multi-agent env's `reset` and `step`. It keeps each agent's return and the outcomes.

    RLlib's episodes drop what an agent is paid before its first move, and an outcome that is given for all. They
    also fail on some sound steps, which this puts into the form that they take.
    """

    def __init__(self, env: Any) -> None:
        self._reset, self._step, self._possible = (
            env.reset,
            env.step,
            set(env.unwrapped.possible_agents or ()),
        )
        env.reset, env.step, env.ledger = self.reset, self.step, self
        self._begin({})

    def _begin(self, observations: PerAgent) -> None:
        self.returns = collections.defaultdict[Any, float](float)
        self.outcomes: dict[Any, Mapping[str, Any]] = {}
        self._latest = dict(observations)  # of each agent that RLlib takes to be playing
        self._ended: set[Any] = set()
        self._held: dict[Any, list[Any]] = {}

    def reset(self, **options: Any) -> tuple[PerAgent, PerAgent]:
        observations, infos = self._reset(**options)
        self._begin(observations)
        return observations, infos

    @property
    def is_empty(self) -> bool:
        return not self._latest

    def step(self, actions: PerAgent) -> Step:
        result: Step = self._step(actions)
        for agent, reward in result[1].items():
            self.returns[agent] += float(reward)
        if any(result[4].values()):
            self.outcomes |= outcomes_in(result[4])
        is_quiet = not (self._ended or self._held or any(result[2].values()) or any(result[3].values()))
        if is_quiet and actions.keys() <= result[1].keys():
            self._latest |= result[0]
            return result
        observations, rewards, terminated, truncated, infos = (
            {agent: value for agent, value in part.items() if agent not in self._ended} for part in result
        )
        held_back = observations, terminated, truncated, infos
        for agent, values in self._held.items():
            for part, value in zip(held_back, values, strict=True):
                part.update({} if value is None else {agent: value})
        is_over = terminated.get(ALL) or truncated.get(ALL)
        leaving = [agent for agent in self._latest if terminated.get(agent) or truncated.get(agent)]
        for agent, observation in self._latest.items():  # RLlib needs one to estimate what a cut leaves out
            if truncated.get(agent) or truncated.get(ALL):
                observations.setdefault(agent, observation)
        self._held = {}
        # RLlib ends an episode once every agent that it has met is done, so the last waits for a newcomer.
        may_join = self._possible - self._ended - self._latest.keys()
        if leaving and not is_over and len(leaving) == len(self._latest) and may_join:
            last = leaving.pop()
            self._held[last] = [part.pop(last, None) for part in held_back]
        for agent in observations.keys() & actions.keys():
            rewards.setdefault(agent, 0.0)
        self._ended |= {agent for flags in (terminated, truncated) for agent, flag in flags.items() if flag}
        self._latest = {a: seen for a, seen in (self._latest | observations).items() if a not in self._ended}
        return observations, rewards, terminated, truncated, infos


def keep_ledgers(runner: Any) -> None:
    """Gives each copy of a stock multi-agent runner's env a `Ledger`. It can be applied more than once."""
    for env in getattr(runner.env.unwrapped, "envs", ()):
        if "ledger" not in vars(env):
            Ledger(env)


def report_true_returns(runner: Any, episode: Any, ledger: Ledger) -> None:
    """Makes the runner log the ledger's returns for this episode, which has just ended."""
    if "_log_episode_metrics" not in vars(runner):
        runner._true_returns = collections.deque()
        runner._log_episode_metrics = functools.partial(_log_episode_metrics, runner)
    if not runner._true_returns or runner._true_returns[-1][0] != episode.id_:
        modules = {agent: episode.module_for(agent) for agent in ledger.returns}
        runner._true_returns.append((episode.id_, dict(ledger.returns), modules))


def _log_episode_metrics(runner: Any, length: int, _: float, seconds: float, *others: Any) -> None:
    """RLlib logs the episodes in the order that they ended."""
    (_id, returns, modules), (agents, by_module, steps) = runner._true_returns.popleft(), others
    agents = agents | {str(agent): total for agent, total in returns.items()}
    by_module = dict.fromkeys([*by_module, *modules.values()], 0.0)
    for agent, module in modules.items():
        by_module[module] += returns[agent]
    total = sum(returns.values())
    type(runner)._log_episode_metrics(runner, length, total, seconds, agents, by_module, steps)
