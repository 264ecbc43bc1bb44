"""Whole RLlib configs for a task's env, to be changed and run by hand."""

from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_envs import registry
from rllib_envs.experiments.algorithms.configs import add_metrics
from rllib_envs.experiments.loading import STOCK_EVALUATION_EPISODES, with_default_arguments, with_defaults
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.spec.sections import Evaluating
from rllib_envs.rllib.modules.text import EpisodesToTurns, RepliesToActions, TextModule
from rllib_envs.rllib.policy_mapping import add_policies
from rllib_envs.text.turns import TextPolicy
from rllib_envs.utils.errors import InputError


def ppo_config(
    env_id: str, env_config: Mapping[str, Any] | None = None, *, fast: bool = True, steps: int | None = None
) -> PPOConfig:
    """An ordinary `PPOConfig` with the nearest preset's settings, and policies, module and callbacks set.

    Args:
        env_id: A numeric env of any installed task, a Gymnasium id, or `module:Class`.
        env_config: The env's arguments.
        fast: False gives RLlib's stock runner and learner.
        steps: The env steps over which the learning rate and the entropy weight fall, after which they stay
            low. By default, the preset's.
    """
    experiment = Experiment.parse({"env": env_id, "env_config": env_config or {}, "fast": fast}, "ppo_config")
    given: dict[str, Any] = {} if steps is None else {"steps": steps}
    if experiment.declared.game:  # a preset's evaluations are for a run's long iterations
        given["evaluation"] = dict(Evaluating() if fast else Evaluating(episodes=STOCK_EVALUATION_EPISODES))
    return Plan(with_defaults(with_default_arguments(experiment), given)).algorithm.build_config()


def text_module_spec(policy: TextPolicy) -> RLModuleSpec:
    # RLlib deep-copies specs, and functions are not copied: a model in `policy` stays one model.
    return RLModuleSpec(module_class=TextModule, model_config={"policy": lambda turns: policy(turns)})


def text_config(
    env_id: str, policy: TextPolicy | Mapping[str, TextPolicy], env_config: Mapping[str, Any] | None = None
) -> AlgorithmConfig:
    """A config that plays a text policy on RLlib's env runners, local or remote, with metrics on.

    Args:
        env_id: A text env.
        policy: A function from a list of turns to as many replies. With several agents, it can also be a
            mapping from each role to one.
        env_config: The env's arguments.
    """
    spec = registry.spec_of(env_id)
    if not spec.is_text:
        raise InputError(f"{spec.id} is not a text env")
    config = PPOConfig().environment(registry.importing_id(env_id), env_config=spec.frozen(env_config or {}))
    config.env_runners(
        num_env_runners=0,
        episodes_to_numpy=False,
        env_to_module_connector=lambda env, spaces, device: EpisodesToTurns(),
        module_to_env_connector=lambda env, spaces: RepliesToActions(),
        add_default_connectors_to_env_to_module_pipeline=False,
        add_default_connectors_to_module_to_env_pipeline=False,
    )
    if spec.multi_agent:
        add_policies(config, spec.roles)
        policies = policy if isinstance(policy, Mapping) else dict.fromkeys(config.policies, policy)
        if set(policies) != set(config.policies):
            raise InputError(f"give a policy for each of {', '.join(sorted(config.policies))}")
        module = MultiRLModuleSpec(
            rl_module_specs={agent: text_module_spec(each) for agent, each in policies.items()}
        )
    elif isinstance(policy, Mapping):
        raise InputError(f"{spec.id} has one agent, so it takes one policy")
    else:
        module = text_module_spec(policy)
    return add_metrics(config.rl_module(rl_module_spec=module))
