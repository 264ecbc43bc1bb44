"""The pieces that can be added to any RLlib config."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from rllib_envs import registry
from rllib_envs.callbacks import OutcomeMetrics
from rllib_envs.callbacks.against_random import AgainstRandom
from rllib_envs.core.task import AGAINST_RANDOM, RETURN, USER_TASK, EnvSpec
from rllib_envs.experiments.algorithms.base import import_hook
from rllib_envs.rllib.fast.fallback import changed_ray_reason
from rllib_envs.rllib.fast.learner import ArrayLearner
from rllib_envs.rllib.fast.runner import STRICT, ArrayEnvRunner, MultiAgentArrayEnvRunner, not_served
from rllib_envs.rllib.hooks import add_hook
from rllib_envs.utils.errors import InputError

_ARRAY_RUNNERS = (ArrayEnvRunner, MultiAgentArrayEnvRunner)


def metrics_callback(spec: EnvSpec, is_led: bool = False) -> Any:
    """The callback whose `score` follows this spec's headline. `is_led` says that the experiment chose that."""
    if spec.headline == AGAINST_RANDOM:
        return AgainstRandom
    given: dict[str, Any] = {"lower_is_better": True} if spec.metrics[0].lower_is_better else {}
    if name := registry.task_of(spec).callback:
        callback = import_hook(name, None, f"{spec.id}'s callback", OutcomeMetrics)
        given |= {"headline": spec.headline} if is_led else {}
    else:
        callback = OutcomeMetrics
        given |= (
            {"headline": spec.headline, "group": spec.task}
            if (spec.task, spec.headline) != (USER_TASK, RETURN)
            else {}
        )
    return functools.partial(callback, **given) if given else callback


def add_metrics(config: AlgorithmConfig) -> AlgorithmConfig:
    """Put the env's metrics callback ahead of the config's own, and make evaluation greedy and unbiased.

    Args:
        config: Any config whose env is set. It is changed in place, and returned. A subclass of the env's
            callback that it already has is kept in that callback's place.
    """
    return add_metrics_of(config, registry.find_spec(config.env) or EnvSpec(id=str(config.env)))


def add_metrics_of(config: AlgorithmConfig, spec: EnvSpec, is_led: bool = False) -> AlgorithmConfig:
    def class_of(callback: Any) -> Any:
        return getattr(callback, "func", callback)  # a partial gives a class its arguments

    wanted = metrics_callback(spec, is_led)
    classes = [cls for cls in force_list(config.callbacks_class) if cls is not RLlibCallback]
    present = [cls for cls in classes if class_of(wanted) in getattr(class_of(cls), "__mro__", ())]
    config.callbacks((present or [wanted]) + [cls for cls in classes if cls not in present])
    defaults: dict[str, Any] = {"explore": False}
    if config.env_runner_cls not in _ARRAY_RUNNERS and not hasattr(config.env_runner_cls, "evaluates_fairly"):
        # The stock runner keeps the first episodes to end, which is fair only with one env.
        defaults["num_envs_per_env_runner"] = 1
    if not isinstance(config.evaluation_config, AlgorithmConfig):
        config.evaluation_config = defaults | (config.evaluation_config or {})
    return config


def fast_path(config: PPOConfig, strict: bool = False) -> PPOConfig:
    """Make this config sample and learn on arrays. Call it last.

    Whatever it does not serve, even if that is added later, gets stock RLlib and one line saying why. Each result
    tells you under `fast_path`.

    Args:
        config: A `PPOConfig`. It is changed in place, and returned.
        strict: Raise an error, as the algorithm is built, in place of falling back.
    """
    if not isinstance(config, PPOConfig):
        raise InputError(f"the fast path is for PPOConfig, not {type(config).__name__}")
    if strict or STRICT in config.learner_config_dict:
        config.learner_config_dict = {**config.learner_config_dict, STRICT: strict}
    if not config.enable_env_runner_and_connector_v2:
        not_served(config, "the config is for RLlib's old API stack")
        return config
    if config.env_runner_cls in (None, *_ARRAY_RUNNERS) and not (config.output or changed_ray_reason()):
        config.env_runners(env_runner_cls=_ARRAY_RUNNERS[config.is_multi_agent])
        if config.learner_class is PPOTorchLearner is config.get_default_learner_class():
            config.learners(learner_class=ArrayLearner)
        if isinstance(config.env, type) and issubclass(config.env, gym.vector.VectorEnv):
            config.env_runners(gym_env_vectorize_mode="vector_entry_point")
        add_hook(config, "sync_after_restores")
        add_hook(config, "share_filters")
    add_hook(config, "fall_back_for_subclasses")
    return config


def add_callback(config: AlgorithmConfig, callback: Callable[[], RLlibCallback]) -> None:
    config.callbacks([*force_list(config.callbacks_class), callback])
