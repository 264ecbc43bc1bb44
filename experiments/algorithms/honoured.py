"""Which of RLlib's settings have an effect on each algorithm. A new experiment that sets another is refused.

RLlib accepts many settings that only its old API stack reads. Stored runs are not checked again.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from rllib_envs.experiments.algorithms import language
from rllib_envs.experiments.algorithms.configs import default_of, is_ours
from rllib_envs.experiments.algorithms.networks import has_cnn
from rllib_envs.experiments.algorithms.table import CIRCULAR, Algorithm
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.spec.loading import tuned_settings
from rllib_envs.grpo.settings import Model
from rllib_envs.rllib.modules.off_policy import QModule, SoftModule
from rllib_envs.utils.errors import InputError

_REMOTE_RUNNER = (
    *("num_cpus_per_env_runner", "num_gpus_per_env_runner", "custom_resources_per_env_runner"),
    *(
        "create_env_on_local_worker",
        "validate_env_runners_after_construction",
        "max_requests_in_flight_per_env_runner",
    ),
)
_RUNNERS = (
    *("num_env_runners", "num_envs_per_env_runner", "gym_env_vectorize_mode", "rollout_fragment_length"),
    *(
        "batch_mode",
        "explore",
        "episodes_to_numpy",
        "episode_lookback_horizon",
        "sample_timeout_s",
        *_REMOTE_RUNNER,
    ),
)
_REMOTE_LEARNER = (
    "num_cpus_per_learner",
    "custom_resources_per_learner",
    "max_requests_in_flight_per_learner",
)
_GPU = ("num_gpus_per_learner", "local_gpu_idx")
_AGGREGATORS = ("num_aggregator_actors_per_learner", "max_requests_in_flight_per_aggregator_actor")
_INITIALISERS = ("fcnet_kernel_initializer", "fcnet_bias_initializer")
_HEAD = ("head_fcnet_activation", "head_fcnet_use_layernorm")
_MLP = (
    *("fcnet_hiddens", "fcnet_activation", "fcnet_use_layernorm", "head_fcnet_hiddens", *_HEAD),
    *(*_INITIALISERS, *(f"{name}_kwargs" for name in _INITIALISERS)),
    *("vf_share_layers", "free_log_std", "log_std_clip_param", "ordinal_scales"),
)
_CNN = ("conv_filters", "conv_activation")
_LSTM = ("max_seq_len", "lstm_cell_size")
_FUSION = ("fusionnet_hiddens", "fusionnet_activation")
_SCHEDULED = ("lr", "entropy_coeff", "epsilon", "actor_lr", "critic_lr", "alpha_lr", "value_lr")
_SET_BY_OFFLINE_RUNS = ("split", "flatten", "env_id", "env_num", "seed", "drop_remainder")

_Needs = list[
    tuple[tuple[str, ...], Callable[[], object], str]
]  # some keys, whether they act, and what makes them


def honoured(experiment: Experiment, module: type) -> dict[str, tuple[str, ...]]:
    """For each of RLlib's sections, the settings that can have an effect."""
    row = experiment.algorithm_row
    learners = ("num_learners", *_REMOTE_LEARNER, *_GPU, *_AGGREGATORS * row.is_asynchronous)
    if row.is_text:
        sections = {"env_runners": language.RUNNER_SETTINGS, "model": tuple(Model.model_fields)}
        return {
            "training": row.training,
            "learners": ("num_learners", *_REMOTE_LEARNER[:2], *_GPU),
            **sections,
        }
    return {
        "training": row.training,
        "env_runners": ("num_envs_per_env_runner",) if experiment.is_offline else _RUNNERS,
        "learners": _GPU if experiment.is_offline else learners,
        # Someone else's module may read any key, unless it lists them.
        "model": getattr(
            module, "model_fields", _model_fields(row, module) if is_ours(module) else tuple(experiment.model)
        ),
    }


def _model_fields(row: Algorithm, module: type) -> tuple[str, ...]:
    cnn = _CNN * (not row.is_offline)
    if not issubclass(module, QModule | SoftModule):
        return (*_MLP, *cnn, *("use_lstm", *_LSTM) * row.has_memory)
    layers = tuple(name for name in _MLP if "fcnet" in name and name != "head_fcnet_use_layernorm")
    return (*layers, *cnn, *_FUSION * issubclass(module, SoftModule))


def refuse_ignored(experiment: Experiment, config: Any) -> None:
    """Refuses what can have no effect on this algorithm and module, unless it only restates a default."""
    module = config.rl_module_spec.module_class
    served, defaults = honoured(experiment, module), type(config)()
    for section, key, value in _own_settings(experiment):
        default = default_of(DefaultModelConfig() if section == "model" else defaults, key)
        restates = value == default and (section != "model" or not value)
        if key not in served[section] and not restates:
            owner = f"{experiment.env}'s network" if section == "model" else experiment.algorithm
            raise InputError(
                f"{section}.{key} has no effect on {owner}, which takes: {', '.join(sorted(served[section]))}"
            )
        if section == "training" and experiment.schedule(value) is not value and key not in _SCHEDULED:
            raise InputError(
                f"training.{key} takes no schedule; {' and '.join(k for k in _SCHEDULED if k in served[section])} can"
            )
    if hasattr(module, "check_model") and not experiment.start_from:
        module.check_model(experiment.model)
    if {"train_batch_size", "train_batch_size_per_learner"} <= experiment.training.keys():
        raise InputError("give training.train_batch_size or train_batch_size_per_learner, not both")


def idle_settings(experiment: Experiment, config: Any) -> dict[str, str]:
    """Those that another setting, or the env, leaves without effect; each with what it needs."""
    if experiment.algorithm_row.is_text:
        own = language.idle_settings(experiment, config)
        return own | _unmet(experiment, _resource_needs(config)) | dict(_idle_in_ours(experiment))
    model, is_fast = experiment.model, experiment.algorithm_row.has_fast_path and experiment.fast
    setup = EnvSetup(experiment)
    space_map = next(iter(setup.maps.values()))
    is_own = bool(experiment.module) or not experiment.algorithm_row.module  # which may read any key
    needs: _Needs = [
        *_resource_needs(config),
        (_CNN, lambda: is_own or has_cnn(setup), "an image in the observation, and a CNN"),
        (_LSTM, lambda: is_own or model.get("use_lstm"), "model.use_lstm = true"),
        (_FUSION, lambda: is_own or isinstance(space_map.action_space, gym.spaces.Box), "Box actions"),
        (("v_min", "v_max"), lambda: config.num_atoms > 1, "training.num_atoms above 1"),
        (("td_error_loss_fn",), lambda: config.num_atoms == 1, "training.num_atoms = 1"),
        (("kl_coeff", "kl_target"), lambda: config.use_kl_loss, "training.use_kl_loss = true"),
        (
            ("vf_loss_coeff", "vf_clip_param"),
            lambda: getattr(config, "use_critic", True),
            "training.use_critic = true",
        ),
        (("grad_clip_by",), lambda: config.grad_clip, "training.grad_clip"),
        (CIRCULAR, lambda: config.use_circular_buffer, "training.use_circular_buffer = true"),
        (
            ("simple_queue_size",),
            lambda: not config.use_circular_buffer,
            "training.use_circular_buffer = false",
        ),
        (
            ("sample_timeout_s",),
            lambda: config.num_env_runners and not experiment.algorithm_row.is_asynchronous,
            "PPO with remote runners",
        ),
        (("episodes_to_numpy", "episode_lookback_horizon"), lambda: not is_fast, "fast = false"),
        (_AGGREGATORS[1:], lambda: config.num_aggregator_actors_per_learner, f"learners.{_AGGREGATORS[0]}"),
        (_HEAD, lambda: model.get("head_fcnet_hiddens"), "model.head_fcnet_hiddens"),
        (
            ("fcnet_kernel_initializer_kwargs",),
            lambda: model.get(_INITIALISERS[0]),
            f"model.{_INITIALISERS[0]}",
        ),
        (
            ("fcnet_bias_initializer_kwargs",),
            lambda: model.get(_INITIALISERS[1]),
            f"model.{_INITIALISERS[1]}",
        ),
        (
            ("free_log_std", "log_std_clip_param"),
            lambda: isinstance(space_map.action_space, gym.spaces.Box),
            "Box actions",
        ),
        (
            ("ordinal_scales",),
            lambda: isinstance(space_map.action_space, gym.spaces.MultiDiscrete),
            "MultiDiscrete actions",
        ),
    ]
    return _unmet(experiment, needs) | dict(_idle_in_ours(experiment))


def _resource_needs(config: Any) -> _Needs:
    return [
        (_REMOTE_RUNNER, lambda: config.num_env_runners, "env_runners.num_env_runners above 0"),
        (_REMOTE_LEARNER, lambda: config.num_learners, "learners.num_learners above 0"),
        (("local_gpu_idx",), lambda: config.num_gpus_per_learner, "learners.num_gpus_per_learner"),
    ]


def _unmet(experiment: Experiment, needs: _Needs) -> dict[str, str]:
    return {
        f"{section}.{key}": need
        for section, key, value in _own_settings(experiment)
        for keys, is_met, need in needs
        if key in keys and (value or section != "model") and not is_met()
    }


def _idle_in_ours(experiment: Experiment) -> Iterator[tuple[str, str]]:
    search, is_offline = experiment.search, experiment.is_offline
    is_drawn = any("grid" not in dimension for dimension in search.space.values())
    is_live = experiment.algorithm_row.kind == "online"
    maps = EnvSetup(experiment).maps.values() if is_live and experiment.actions else ()
    is_own_multi = is_live and not experiment.spec.is_declared and EnvSetup(experiment).spec.multi_agent
    conditions: dict[str, tuple[object, object, str]] = {
        "fast": (
            not experiment.fast or "fast" in search.space,
            experiment.algorithm_row.has_fast_path
            or "replay_buffer_config" in experiment.algorithm_row.training,
            "PPO, DQN or SAC",
        ),
        "frames": (experiment.frames > 1, is_live, "an online algorithm"),
        "actions": (
            experiment.actions,
            any(len(each.actions.sizes) > 1 for each in maps),
            "an action of several choices",
        ),
        "flatten": (
            experiment.flatten,
            not (experiment.spec.game or experiment.spec.is_text),
            "your own env, or a dataset",
        ),
        "max_episode_steps": (
            experiment.max_episode_steps,
            not experiment.live().spec.is_declared,
            "your own env",
        ),
        "env_paths": (
            experiment.env_paths,
            all(key in experiment.env_config for key in experiment.env_paths),
            "each of its names in env_config",
        ),
        "policies": (experiment.policies, is_own_multi, "your own env with several agents"),
        "agents": (experiment.agents, is_own_multi, "your own env with several agents"),
        "search.generations": (
            search.generations != type(search)().generations,
            search.scheduler == "pbt",
            'search.scheduler = "pbt"',
        ),
        "prompt": (experiment.prompt != type(experiment.prompt)(), experiment.algorithm_row.is_text, "GRPO"),
        "live_env": (experiment.live_env, is_offline, "an offline algorithm"),
        "live_env_config": (experiment.live_env_config, experiment.live_env, "live_env"),
        "module_folder": (
            experiment.module_folder,
            experiment.names_code or is_offline,
            "an env or a hook of your own",
        ),
        "evaluation.final_episodes": (
            experiment.evaluation.final_episodes,
            not is_offline or experiment.live_env,
            "live_env",
        ),
        "search.scheduler": (
            search.scheduler != "none",
            search.variants > 1,
            "a search with several variants",
        ),
        "search.seed": (search.seed, is_drawn, "a search.space to draw from"),
    } | {
        f"env_config.{key}": (
            is_offline and key in experiment.env_config,
            False,
            "the env alone; an offline algorithm chooses it",
        )
        for key in _SET_BY_OFFLINE_RUNS
    }
    return ((key, need) for key, (is_set, is_met, need) in conditions.items() if is_set and not is_met)


def _own_settings(experiment: Experiment) -> Iterator[tuple[str, str, Any]]:
    """Without those that it only inherits, from a preset or from the run that it starts from."""
    inherited: Mapping[str, Any] = tuned_settings(experiment)
    for section in ("training", "env_runners", "learners", *["model"] * (not experiment.start_from)):
        for key, value in getattr(experiment, section).items():
            if value != inherited.get(section, {}).get(key):
                yield section, key, value
