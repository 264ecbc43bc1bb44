from typing import Any

import numpy as np

from rllib_envs.adapters.episodes import EnvEpisodes, Episode
from rllib_envs.adapters.user_agents import against_random
from rllib_envs.adapters.user_env import checked_env
from rllib_envs.callbacks.outcome import OutcomeMetrics
from rllib_envs.core.episodes import EpisodeResults, play_episodes
from rllib_envs.core.policy import Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import AGAINST_RANDOM
from rllib_envs.rllib.modules.mapped import live_policy

_FIRST_SEED = derive_seed("validation") % 2**30


class AgainstRandom(OutcomeMetrics):
    """Scores an experiment's policies by their return against random moves, in each seat and on fixed episodes.

    Where one agent's gain is another's loss, what they earn against each other says nothing of how well they play.
    """

    headline = AGAINST_RANDOM

    def examine(self, algorithm: Any, metrics: dict[str, Any]) -> None:
        config = algorithm.evaluation_config

        def begin(env: Any, number: int) -> Episode:
            return Episode(env, number, _FIRST_SEED + number)

        def play(policy: Policy) -> EpisodeResults:
            numbers = range(config.evaluation_duration)
            with EnvEpisodes(lambda: checked_env(config.env_config), begin, numbers) as episodes:
                return play_episodes(episodes, policy)

        agents = [agent for agent, _ in config.env_config["maps"]]
        returns = against_random(play, live_policy(algorithm, agents), agents)
        metrics |= {f"{name}_mean": float(np.nanmean(column)) for name, column in returns.items()}
