"""What can be learnt of a user's env only by playing it: its agents, and whether its episodes end."""

import contextlib
import copy
import logging
from typing import Any

from rllib_envs.adapters.episodes import Episode
from rllib_envs.adapters.user_env import RandomLegal, own_env
from rllib_envs.core.lifecycle import Endless
from rllib_envs.experiments.spec.experiment import Experiment

DEFAULT_LIMIT = 1000
_TRIES = 3

_findings: dict[str, dict[str, Any]] = {}


def examined(experiment: Experiment) -> Experiment:
    """With `agents` filled in, and `max_episode_steps` if a policy could otherwise play forever."""
    if experiment.spec.is_declared:
        return experiment
    config = experiment.user_env_config(experiment.wrappers)
    if (key := repr(config)) not in _findings:
        with contextlib.closing(own_env(config)) as env:
            found: dict[str, Any] = {"agents": list(getattr(env, "possible_agents", ()))}
            is_limited = experiment.max_episode_steps or getattr(env.spec, "max_episode_steps", None)
            if not is_limited and _is_endless(env):
                found["max_episode_steps"] = DEFAULT_LIMIT
                logging.getLogger("rllib_envs").warning(
                    "rllib-envs: %s has no time limit, so its episodes are cut at %s steps; "
                    "max_episode_steps changes that.",
                    experiment.env,
                    f"{DEFAULT_LIMIT:,}",
                )
        _findings[key] = found
    return experiment.model_copy(update=copy.deepcopy(_findings[key]))


def _is_endless(env: Any) -> bool:
    """A greedy policy that is stuck repeats itself, so each agent keeps to one action while it is allowed."""
    random = RandomLegal(env)
    try:
        for seed in range(_TRIES):
            episode, kept = Episode(env, seed, seed), dict[Any, Any]()
            while episode.outcome is None:
                if (agent := episode.agent_due) not in kept or not random.allows(env, agent, kept[agent]):
                    kept[agent] = random.draw(env, agent)[0]
                episode.play(kept[agent])
    except Endless:
        return True
    return False
