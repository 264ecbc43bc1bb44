"""What DQN, SAC, IQL and CQL need beyond their settings."""

import math
from typing import Any

import gymnasium as gym

from rllib_envs.experiments.algorithms.configs import add_hook
from rllib_envs.experiments.algorithms.table import ALGORITHMS
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.rllib.offline import AnyBetaIQL, AnyBetaIQLConfig, FedCQL
from rllib_envs.rllib.transitions import feed_from_arrays
from rllib_envs.utils.errors import InputError, refuse_unknown

_UNIFORM, _PRIORITISED = "EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"
_TARGET_ENTROPY = 0.2  # of the most that discrete actions can have


def wire_buffer(config: Any, experiment: Experiment) -> None:
    given = experiment.training.get("replay_buffer_config", {})
    kind = given.get("type", _UNIFORM)
    refuse_unknown("replay_buffer_config type", [kind], [_UNIFORM, _PRIORITISED])
    priorities = {"alpha": 0.6, "beta": 0.4} if kind == _PRIORITISED else {}
    refuse_unknown(f"setting of an {kind}", given, ["type", "capacity", *priorities])
    buffer = {"capacity": 100_000, **priorities, **given, "type": "MultiAgent" * config.is_multi_agent + kind}
    if type(buffer["capacity"]) is not int or buffer["capacity"] < 1:
        raise InputError(
            f"replay_buffer_config.capacity must be a whole number above 0, not {buffer['capacity']!r}"
        )
    config.replay_buffer_config = buffer
    is_plain = experiment.algorithm in ALGORITHMS and not experiment.learner and config.num_learners <= 1
    if experiment.fast and is_plain and buffer["type"] == _UNIFORM and config.n_step == 1:
        add_hook(config, "on_algorithm_init", feed_from_arrays)


def wire_sac(config: Any, experiment: Experiment) -> None:
    """RLlib's automatic target for discrete actions is -1, which no policy can reach."""
    wire_buffer(config, experiment)
    space = next(iter(EnvSetup(experiment).maps.values())).action_space
    if isinstance(space, gym.spaces.Discrete) and config.target_entropy == "auto":
        config.training(target_entropy=_TARGET_ENTROPY * math.log(space.n))


def wire_iql(config: Any, experiment: Experiment) -> None:
    if type(config) is AnyBetaIQLConfig.__base__:
        config.__class__, config.algo_class = AnyBetaIQLConfig, AnyBetaIQL


def wire_cql(config: Any, experiment: Experiment) -> None:
    """RLlib's count towards `bc_iters` starts again at every update, so its actor would only ever imitate."""
    config.bc_iters, config.lr = 0, None
    if config.algo_class is FedCQL.__base__:
        config.algo_class = FedCQL
