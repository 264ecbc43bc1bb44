"""What the fast path serves. It samples for any learner, and leaves to stock RLlib what is not listed here."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.utils import force_list

from rllib_envs.core.task import EnvSpec
from rllib_envs.registry import find_spec, is_our_creator
from rllib_envs.rllib.compat.private import changed_hook, tune_env_creator
from rllib_envs.rllib.fast.learner import ArrayLearner, descends_directly
from rllib_envs.rllib.fast.pipeline import unserved_connector
from rllib_envs.rllib.fast.rows import fits_an_array
from rllib_envs.rllib.fast.sgd import has_tuned_loss
from rllib_envs.rllib.policy_mapping import EpisodeStub

# The settings that may differ from RLlib's defaults. A name that ends in "_" stands for all that begin so.
_SETTINGS = """
    algo_class _is_frozen _validate_config simple_optimizer seed log_level log_sys_usage log_gradients
    extra_python_environs_ placement_strategy num_cpus_ num_gpus num_gpus_ custom_resources_ local_gpu_idx
    torch_compile_learner torch_compile_learner_ torch_skip_nan_gradients _torch_grad_scaler_class
    _torch_lr_scheduler_classes tf_session_args local_tf_session_args
    env env_config observation_space action_space normalize_actions clip_actions disable_env_checking _is_atari
    clip_rewards _env_to_module_connector _learner_connector
    add_default_connectors_to_learner_pipeline
    env_runner_cls num_env_runners create_local_env_runner create_env_on_local_worker num_envs_per_env_runner
    gym_env_vectorize_mode validate_env_runners_after_construction episodes_to_numpy episode_lookback_horizon
    max_requests_in_flight_ sample_timeout_s merge_env_runner_states broadcast_env_runner_states
    rollout_fragment_length batch_mode explore exploration_config _prior_exploration_config
    num_learners _learner_class learner_config_dict
    gamma lr grad_clip grad_clip_by _train_batch_size_per_learner train_batch_size num_epochs minibatch_size
    shuffle_batch_per_epoch use_critic lambda_ use_kl_loss kl_coeff kl_target vf_loss_coeff entropy_coeff
    clip_param vf_clip_param
    model _model_config _rl_module_spec algorithm_config_overrides_per_module _per_module_overrides
    count_steps_by policies policy_mapping_fn policies_to_train
    callbacks_ evaluation_ in_evaluation custom_evaluation_function
    metrics_ min_time_s_per_iteration min_train_timesteps_per_iteration min_sample_timesteps_per_iteration
    stats_cls_lookup checkpoint_trainable_policies_only _use_msgpack_checkpoints
    restart_failed_ ignore_env_runner_failures max_num_env_runner_restarts delay_between_env_runner_restarts_s
    num_consecutive_env_runner_failures_tolerance env_runner_health_probe_timeout_s env_runner_restore_timeout_s
""".split()  # noqa: SIM905
# The methods that a subclass may override.
_OF_A_CONFIG = """
    training environment env_runners learners evaluation validate _model_config_auto_includes
    get_default_rl_module_spec get_default_learner_class build_learner_connector
""".split()  # noqa: SIM905
_OF_AN_ALGORITHM = """
    get_default_config default_resource_request setup cleanup stop step train log_result
    get_state set_state save_checkpoint load_checkpoint
""".split()  # noqa: SIM905
_OF_A_LEARNER = """
    build compute_losses compute_loss_for_module _update_module_kl_coeff configure_optimizers
    configure_optimizers_for_module compute_gradients postprocess_gradients postprocess_gradients_for_module
    apply_gradients before_gradient_based_update after_gradient_based_update add_module remove_module
    get_state set_state rl_module_required_apis
""".split()  # noqa: SIM905
_OF_A_MULTI_MODULE = ("setup",)
_EPISODE_HOOKS = (
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)
_ACTION_SPACES = (gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.Box)


def batched_spec(config: Any) -> EnvSpec | None:
    """Our game that the config names, unless the user has chosen another creator or way to copy it."""
    spec = find_spec(config.env)
    if spec is None or not spec.game:
        return None
    creator, mode = tune_env_creator(config.env), gym.VectorizeMode(config.gym_env_vectorize_mode)
    return spec if (creator is None or is_our_creator(creator)) and mode != gym.VectorizeMode.ASYNC else None


def episode_hooks(config: Any, callbacks: Sequence[Any]) -> dict[str, list[Callable[..., None]]]:
    """The methods and functions that are given episodes, in the order that RLlib calls them."""
    hooks = {
        hook: [getattr(each, hook) for each in callbacks if reads_episodes(each, hook)]
        + force_list(getattr(config, f"callbacks_{hook}"))
        for hook in _EPISODE_HOOKS
    }
    return {hook: functions for hook, functions in hooks.items() if functions}


def reads_episodes(callback: Any, hook: str) -> bool:
    method = getattr(getattr(callback, hook), "__func__", None)
    return method is not getattr(RLlibCallback, hook) and not getattr(method, "served_by_on_outcomes", False)


def needs_copies(config: Any, callbacks: Sequence[Any], agents: Sequence[str]) -> bool:
    """Whether something looks at single episodes or envs, which a native batch does not have."""
    try:
        for agent in agents:
            config.policy_mapping_fn(agent, EpisodeStub())
    except (AttributeError, TypeError):
        return True
    return bool(config._env_to_module_connector or episode_hooks(config, callbacks))


def changed_ray_reason() -> str | None:
    """Our runners cannot even stand in for the stock ones then, since they override what has changed."""
    return f"this Ray has changed {hook}" if (hook := changed_hook()) else None


def config_fallback_reason(config: Any) -> str | None:
    """Why the stock runner has to sample, as far as can be told before anything is built."""
    return changed_ray_reason() or _setting_reason(config)


def algorithm_episodes_reason(algorithm: Any) -> str | None:
    """What the config cannot tell: the class that was given it, and the connectors that its learner has."""
    if reason := _override(type(algorithm), PPO, _OF_AN_ALGORITHM):
        return reason
    answers = algorithm.learner_group.foreach_learner(
        lambda learner: getattr(learner, "fallback_reason", None)
    )
    return next((reason for answer in answers if (reason := answer.get())), None)


def _setting_reason(config: Any) -> str | None:
    if not isinstance(config, PPOConfig):  # an offline algorithm's, of which only evaluation comes here
        return None
    if reason := _override(type(config), PPOConfig, _OF_A_CONFIG):
        return reason
    for name, default in _other_settings().items():
        if getattr(config, name) != default:
            if "connector" in name:
                return f"the custom connectors in {name.strip('_')} need episodes"
            return f"the fast path does not serve the setting {name.strip('_')}"
    return None


@functools.cache
def _other_settings() -> dict[str, Any]:
    families = tuple(name for name in _SETTINGS if name.endswith("_"))
    return {
        name: value
        for name, value in vars(PPOConfig()).items()
        if name not in _SETTINGS and not name.startswith(families)
    }


def config_episodes_reason(config: AlgorithmConfig) -> str | None:
    """Why what is sampled has to be RLlib's episodes, and not blocks of arrays."""
    if config.in_evaluation:
        return "the custom evaluation function reads episodes" if config.custom_evaluation_function else None
    if isinstance(config.algo_class, type) and (
        reason := _override(config.algo_class, PPO, _OF_AN_ALGORITHM)
    ):
        return reason
    if not issubclass(config.learner_class, ArrayLearner):
        return f"{config.learner_class.__name__} is not a subclass of ArrayLearner"
    if config.num_learners > 1 and config.is_multi_agent:
        return "several learners divide a multi-agent batch by episode"
    return _override(config.learner_class, ArrayLearner, _OF_A_LEARNER)


def _override(subclass: type, base: type, served: Collection[str]) -> str | None:
    """The first method of `base` that a subclass replaces, other than those that are served."""
    for owner in subclass.__mro__:
        # Ray wraps a class that it makes an actor of in a subclass of its own.
        if owner in base.__mro__ or "__ray_actor_class__" in vars(owner):
            continue
        for name, value in vars(owner).items():
            is_method = hasattr(value, "__get__") and not name.startswith("__")
            if is_method and name not in served and hasattr(base, name):
                return f"{owner.__name__} has a {name} of its own"
    return None


def module_episodes_reason(runner: Any) -> str | None:
    config = runner.config
    for module in () if config.in_evaluation else _modules_of(runner):
        if module.is_stateful() and not (
            descends_directly(config, config.learner_class)
            and config.num_learners <= 1
            and has_tuned_loss(module)
            and "max_seq_len" in module.model_config
            and isinstance(module.observation_space, gym.spaces.Box)
        ):
            return f"{type(module).__name__} is recurrent, with a loss, a GPU or learners that need episodes"
    return None


def _modules_of(runner: Any) -> list[Any]:
    return list(runner.module.values()) if runner.config.is_multi_agent else [runner.module]


def runner_fallback_reason(runner: Any) -> str | None:
    """What shows only once the runner has its env and modules."""
    if runner.module is None:
        return "the runner has no module"
    if name := unserved_connector(runner._env_to_module):
        return f"the connector {name} may give a module more than an observation"
    if runner.config.is_multi_agent and (
        reason := _override(type(runner.module), MultiRLModule, _OF_A_MULTI_MODULE)
    ):
        return reason
    for module in _modules_of(runner):
        if not fits_an_array(space := module.observation_space):
            return "observations are not arrays, or a Dict of them"
        if module.is_stateful() and isinstance(space, gym.spaces.Dict):
            return f"{type(module).__name__} is recurrent, and observes a Dict"
        if type(module.action_space) not in _ACTION_SPACES:
            return "actions are not Discrete, MultiDiscrete or a Box"
    return None
