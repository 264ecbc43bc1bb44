"""What can be learnt of a user's env only by playing it: its agents, whether its episodes end, and who gains."""

import contextlib
import copy
from typing import Any

import numpy as np

from rllib_envs.adapters.episodes import Episode
from rllib_envs.adapters.user_env import EnvSource, RandomLegal, checked_env
from rllib_envs.adapters.wrappers import WrapperStack
from rllib_envs.core.lifecycle import Endless, Stepping
from rllib_envs.core.policy import Agent
from rllib_envs.core.task import AGAINST_RANDOM
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import warn

DEFAULT_LIMIT = 1000
_TRIES = 3
_RANDOM_EPISODES, _RANDOM_MOVES = 100, 20_000  # whichever is reached first, but at least `_TRIES` episodes
_STANDARD_ERRORS = 4  # by which a correlation is below 0, which chance rarely gives even among many agents
_findings: dict[str, dict[str, Any]] = {}


def findings(source: EnvSource, headline: str | None) -> dict[str, Any]:
    """The experiment's `agents`, and where they are needed its `max_episode_steps` and `headline`."""
    if (key := repr((source, headline))) not in _findings:
        found: dict[str, Any] = {}
        with contextlib.closing(checked_env(source)) as env:
            found["agents"] = list(getattr(env, "possible_agents", ()))
            is_limited = source.get("max_episode_steps") or getattr(env.spec, "max_episode_steps", None)
            if not is_limited and _is_endless(env, source):
                found["max_episode_steps"] = DEFAULT_LIMIT
                warn(
                    f"{source['name']} has no time limit, so its episodes are cut at {DEFAULT_LIMIT:,} steps; "
                    "max_episode_steps changes that."
                )
        if len(found["agents"]) > 1 and headline is None:
            if "max_episode_steps" in found:
                source = {**source, "max_episode_steps": DEFAULT_LIMIT}
            with contextlib.closing(checked_env(source)) as env:
                found |= {"headline": AGAINST_RANDOM} if _are_opposed(env) else {}
        _findings[key] = found
    return copy.deepcopy(_findings[key])


def _is_endless(env: Any, source: EnvSource) -> bool:
    """A greedy policy that is stuck repeats itself, so each agent keeps to one action while it is allowed."""
    random = RandomLegal()
    if wrappers := source.get(
        "wrappers"
    ):  # which may say what is allowed, and may end an episode that goes on
        env = WrapperStack(bare := env, wrappers, source["folder"])
    try:
        for seed in range(_TRIES):
            episode, kept = Episode(env, seed, seed), dict[Agent, Any]()
            while episode.outcome is None:
                if (agent := episode.agent_due) not in kept or not random.allows(env, agent, kept[agent]):
                    kept[agent] = random.draw(env, agent)[0]
                _play(episode, kept[agent])
            if wrappers and not bare.is_over:
                return True
    except Endless:
        return True
    return False


def _are_opposed(env: Any) -> bool:
    """Whether random play shows the agents' returns to have a nearly constant sum, or one's gain to be another's loss."""
    random, returns, moves = RandomLegal(), list[list[float]](), 0
    while len(returns) < _TRIES or (len(returns) < _RANDOM_EPISODES and moves < _RANDOM_MOVES):
        episode = Episode(env, len(returns), len(returns))
        while episode.outcome is None:
            _play(episode, random.draw(env, episode.agent_due)[0])
            moves += 1
        returns.append([episode.returns[agent] for agent in episode.agents])
    table = np.array(returns)
    varying = table[:, table.std(axis=0) > 1e-9]
    if varying.shape[1] < 2:
        return bool(np.abs(table).max() > 0 and np.abs(table.sum(axis=1)).max() < 1e-9)
    correlation = max(np.corrcoef(varying.T).min(), -0.999)
    has_rivals = np.arctanh(min(correlation, 0)) * np.sqrt(max(len(table) - 3, 0)) < -_STANDARD_ERRORS
    return bool(has_rivals or table.sum(axis=1).var() < 0.1 * table.var(axis=0).sum())


def _play(episode: Episode, action: object) -> None:
    try:
        with Stepping():
            episode.play(action)
    except InputError:
        raise
    except Exception as error:  # it is the user's code
        raise InputError(episode.blame(error)) from error
