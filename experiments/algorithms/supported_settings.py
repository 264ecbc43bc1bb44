"""Which of RLlib's settings have an effect, and when. A new experiment that sets another is refused.

RLlib accepts many settings that only its old API stack reads. Stored runs are not checked again.
"""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from rllib_envs.experiments.spec.experiment import BATCH_SIZES, Experiment
from rllib_envs.utils.errors import InputError, unknown

GRADIENTS = ("grad_clip", "grad_clip_by", *sorted(BATCH_SIZES))
TARGETS = ("gamma", "tau", "target_network_update_freq")
CRITICS = (*GRADIENTS, *TARGETS, "actor_lr", "critic_lr", "twin_q")
SOFT_CRITICS = (*CRITICS, "alpha_lr", "initial_alpha", "target_entropy")

REMOTE_RUNNER = (
    "num_cpus_per_env_runner",
    "num_gpus_per_env_runner",
    "custom_resources_per_env_runner",
    "create_env_on_local_worker",
    "validate_env_runners_after_construction",
    "max_requests_in_flight_per_env_runner",
)
REMOTE_LEARNER = (
    "num_cpus_per_learner",
    "custom_resources_per_learner",
    "max_requests_in_flight_per_learner",
)
GPU = ("num_gpus_per_learner", "local_gpu_idx")

INITIALISERS = ("fcnet_kernel_initializer", "fcnet_bias_initializer")
HEAD = ("head_fcnet_activation", "head_fcnet_use_layernorm")
LAYERS = (
    *(
        "fcnet_hiddens",
        "fcnet_activation",
        "fcnet_use_layernorm",
        "head_fcnet_hiddens",
        "head_fcnet_activation",
    ),
    *INITIALISERS,
    *(f"{name}_kwargs" for name in INITIALISERS),
)
ACTOR_CRITIC = (*LAYERS, *HEAD, "vf_share_layers", "free_log_std", "log_std_clip_param", "ordinal_scales")
CNN = ("conv_filters", "conv_activation")
LSTM = ("max_seq_len", "lstm_cell_size")
FUSION = ("fusionnet_hiddens", "fusionnet_activation")

_ELSEWHERE = {"env_to_module_connector": "connectors", "observation_filter": "normalize"}
_SCHEDULED = ("lr", "entropy_coeff", "epsilon", "actor_lr", "critic_lr", "alpha_lr", "value_lr")


def unmet(*needs: tuple[Iterable[str], object, str]) -> dict[str, str]:
    """Each need is some keys, whether they act, and what makes them. This keeps the keys that do not."""
    return {key: need for keys, is_met, need in needs if not is_met for key in keys}


def resource_needs(config: Any) -> dict[str, str]:
    return unmet(
        (REMOTE_RUNNER, config.num_env_runners, "env_runners.num_env_runners above 0"),
        (REMOTE_LEARNER, config.num_learners, "learners.num_learners above 0"),
        (["local_gpu_idx"], config.num_gpus_per_learner, "learners.num_gpus_per_learner"),
    )


def idle_keys(experiment: Experiment) -> dict[str, str]:
    """The experiment's own keys that its other keys leave without effect."""
    search = experiment.search
    return unmet(
        (
            ["env_paths"],
            all(key in experiment.env_config for key in experiment.env_paths),
            "each of its names in env_config",
        ),
        (["live_env_config"], experiment.live_env, "live_env"),
        (["module_folder"], experiment.names_code, "an env or a hook of your own"),
        (["search.generations"], search.scheduler == "pbt", 'search.scheduler = "pbt"'),
        (["search.scheduler"], search.variants > 1, "a search with several variants"),
        (
            ["search.seed"],
            any("grid" not in each for each in search.space.values()),
            "a search.space to draw from",
        ),
    )


def is_set(experiment: Experiment, dotted: str) -> bool:
    """Whether one of the experiment's own keys is searched, or differs from its default."""
    *tables, key = dotted.split(".")
    table: Any = functools.reduce(getattr, tables, experiment)
    if isinstance(table, Mapping):
        return key in table
    return dotted in experiment.search.space or bool(
        getattr(table, key) != type(table).model_fields[key].default
    )


def default_of(defaults: object, key: str) -> Any:
    try:
        return getattr(defaults, key, None)
    except ValueError:  # RLlib's answer for a deprecated name
        return None


def check_types(section: str, settings: Mapping[str, Any], known: Collection[str], defaults: object) -> None:
    for key, value in settings.items():
        if key not in known:
            raise unknown(f"{section} setting", key, set(known) - {"self", "kwargs"})
        default = default_of(defaults, key)
        if isinstance(default, int | float) and isinstance(value, str):
            wanted = "true or false" if isinstance(default, bool) else "a number"
            raise InputError(f"{section}.{key} must be {wanted}, not {value!r}")


def refuse_others(
    experiment: Experiment,
    chosen: Iterable[tuple[str, str, Any]],
    supported: Mapping[str, Collection[str]],
    config: Any,
) -> None:
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    defaults = type(config)()
    for section, key, value in chosen:
        default = default_of(DefaultModelConfig() if section == "model" else defaults, key)
        restates = value == default and (section != "model" or not value)
        if key in _ELSEWHERE:
            raise InputError(f"in an experiment, set {_ELSEWHERE[key]} in place of {section}.{key}")
        if key not in supported[section] and not restates:
            owner = f"{experiment.env}'s network" if section == "model" else experiment.algorithm
            takes = ", ".join(sorted(set(supported[section])))
            raise InputError(f"{section}.{key} has no effect on {owner}, which takes: {takes}")
        if section == "training" and experiment.schedule(value) is not value and key not in _SCHEDULED:
            others = " and ".join(each for each in _SCHEDULED if each in supported[section])
            raise InputError(f"training.{key} takes no schedule; {others} can")
    if experiment.training.keys() >= BATCH_SIZES:
        raise InputError("give training.train_batch_size or train_batch_size_per_learner, not both")
