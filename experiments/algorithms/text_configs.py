"""Configs that put a function of text on RLlib's env runners."""

from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_envs import registry
from rllib_envs.experiments.algorithms.configs import add_duel_policies, add_metrics
from rllib_envs.rllib.modules.text import EpisodesToTurns, RepliesToActions, TextModule
from rllib_envs.text.turns import TextPolicy
from rllib_envs.utils.errors import InputError


def text_module_spec(policy: TextPolicy) -> RLModuleSpec:
    # RLlib deep-copies specs, and functions are not copied: a model in `policy` stays one model.
    return RLModuleSpec(module_class=TextModule, model_config={"policy": lambda turns: policy(turns)})


def text_config(
    env_id: str, policy: TextPolicy | Mapping[str, TextPolicy], env_config: Mapping[str, Any] | None = None
) -> AlgorithmConfig:
    """A config for env runners, local or remote, with metrics on. A duel takes a policy per agent, or one for both."""
    entry = registry.entry_of(env_id)
    if not entry.is_text:
        raise InputError(f"{entry.id} is not a text env")
    config = PPOConfig().environment(registry.importing_id(env_id), env_config=entry.frozen(env_config or {}))
    config.env_runners(
        num_env_runners=0,
        episodes_to_numpy=False,
        env_to_module_connector=lambda env, spaces, device: EpisodesToTurns(),
        module_to_env_connector=lambda env, spaces: RepliesToActions(),
        add_default_connectors_to_env_to_module_pipeline=False,
        add_default_connectors_to_module_to_env_pipeline=False,
    )
    if entry.multi_agent:
        add_duel_policies(config)
        policies = policy if isinstance(policy, Mapping) else dict.fromkeys(config.policies, policy)
        if set(policies) != set(config.policies):
            raise InputError(f"give a policy for each of {', '.join(sorted(config.policies))}")
        spec = MultiRLModuleSpec(
            rl_module_specs={agent: text_module_spec(each) for agent, each in policies.items()}
        )
    elif isinstance(policy, Mapping):
        raise InputError(f"{entry.id} has one agent, so it takes one policy")
    else:
        spec = text_module_spec(policy)
    return add_metrics(config.rl_module(rl_module_spec=spec))
