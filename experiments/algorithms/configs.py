"""Building RLlib configs: the tuned PPO, and the pieces that can be added to any config."""

import functools
import inspect
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.utils import force_list

from rllib_envs import registry
from rllib_envs.adapters.space_maps import MAPS
from rllib_envs.adapters.user_agents import UserAgents
from rllib_envs.adapters.user_env import UserEnv
from rllib_envs.callbacks import (
    OutcomeMetrics,
    Transcripts,
)
from rllib_envs.core.task import RETURN, USER_TASK, EnvSpec
from rllib_envs.experiments.algorithms.hooks import import_hook
from rllib_envs.experiments.algorithms.networks import maps_by_module, module_spec, seats_of
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.runs.checkpoints import weight_files
from rllib_envs.experiments.runs.store import best_checkpoint
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.spec.loading import (
    STOCK_EVALUATION_EPISODES,
    with_training_defaults,
    with_tuned_settings,
)
from rllib_envs.experiments.spec.sections import Evaluating
from rllib_envs.rllib.compat.private import changed_hook
from rllib_envs.rllib.compat.restoring import start_from_weights, sync_after_restores
from rllib_envs.rllib.compat.seeding import separate_streams
from rllib_envs.rllib.fast.learner import ArrayLearner
from rllib_envs.rllib.fast.runner import (
    ArrayEnvRunner,
    MultiAgentArrayEnvRunner,
    say_once,
    step_aside_for_subclasses,
)
from rllib_envs.rllib.seating import ByRole, ByTable
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.imports import import_named

_LONGEST_WAIT = 100  # steps
_ARRAY_RUNNERS = (ArrayEnvRunner, MultiAgentArrayEnvRunner)


def metrics_callback(spec: EnvSpec) -> Any:
    if callback := registry.task_of(spec).callback:
        return import_hook(callback, None, f"{spec.id}'s callback", OutcomeMetrics)
    if (spec.task, spec.headline) == (USER_TASK, RETURN):
        return OutcomeMetrics
    return functools.partial(OutcomeMetrics, headline=spec.headline, group=spec.task)


def add_metrics(config: AlgorithmConfig) -> AlgorithmConfig:
    """Put the env's metrics callback ahead of the config's own, and make evaluation greedy and unbiased.

    Args:
        config: Any config whose env is set. It is changed in place, and returned. A subclass of the env's
            callback that it already has is kept in that callback's place.
    """
    return _add_metrics(config, registry.find_spec(config.env) or registry.default_spec(str(config.env)))


def _add_metrics(config: AlgorithmConfig, spec: EnvSpec) -> AlgorithmConfig:
    def class_of(callback: Any) -> Any:
        return getattr(callback, "func", callback)  # a partial gives a class its arguments

    wanted = metrics_callback(spec)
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


def add_policies(config: AlgorithmConfig, roles: Iterable[str]) -> AlgorithmConfig:
    """Gives each role a module, named after it."""
    config.multi_agent(policies=set(roles), policy_mapping_fn=ByRole(tuple(roles)))
    add_hook(config, "on_environment_created", separate_streams)
    return config


def fast_path(config: PPOConfig) -> PPOConfig:
    """Make this config sample and learn on arrays. Call it after `environment` and `multi_agent`.

    Whatever needs episodes, even if it is added later, gets the stock runner and one line saying why.

    Args:
        config: A `PPOConfig`. It is changed in place, and returned.
    """
    if not isinstance(config, PPOConfig):
        raise InputError(f"the fast path is for PPOConfig, not {type(config).__name__}")
    if hook := changed_hook():
        say_once(f"this Ray has changed {hook}")
        return config
    if config.env_runner_cls not in (None, *_ARRAY_RUNNERS) or config.output:
        say_once("the config has an env runner of its own, or records episodes")
        return config
    config.env_runners(env_runner_cls=_ARRAY_RUNNERS[config.is_multi_agent])
    if config.learner_class is PPOTorchLearner is config.get_default_learner_class():
        config.learners(learner_class=ArrayLearner)
    if isinstance(config.env, type) and issubclass(config.env, gym.vector.VectorEnv):
        config.env_runners(gym_env_vectorize_mode="vector_entry_point")
    add_hook(config, "on_algorithm_init", sync_after_restores)
    for hook in ("on_algorithm_init", "on_env_runners_recreated"):
        add_hook(config, hook, step_aside_for_subclasses)
    return config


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
    own: dict[str, Any] = (
        {}
        if not experiment.spec.game
        else {"evaluation": dict(Evaluating() if fast else Evaluating(episodes=STOCK_EVALUATION_EPISODES))}
    )
    return experiment_config(
        with_tuned_settings(
            with_training_defaults(experiment), own | ({} if steps is None else {"steps": steps})
        )
    )


def experiment_config(experiment: Experiment) -> Any:
    _require_trainable(experiment)
    config = _task_config(EnvSetup(experiment))
    apply_settings(config, experiment)
    return add_extras(config, experiment)


def add_extras(config: AlgorithmConfig, experiment: Experiment) -> AlgorithmConfig:
    if experiment.transcripts:
        _add_callback(config, Transcripts)
    for section in experiment.sections().values():
        import_named(section.configure)(config, **dict(section))
    return config


def apply_settings(config: AlgorithmConfig, experiment: Experiment) -> None:
    row = experiment.algorithm_row
    config.env_runners(num_env_runners=0)
    # APPO's and IMPALA's remote learner drops the batches that come while it is busy.
    if not experiment.learners:
        config.learners(num_learners=0)
    sections = {
        "training": {key: experiment.schedule(value) for key, value in experiment.training.items()},
        "env_runners": experiment.env_runners,
        "learners": experiment.learners,
    }
    for name, settings in sections.items():
        methods = (getattr(owner, name) for owner in type(config).__mro__ if hasattr(owner, name))
        known = {key for m in methods for key in inspect.signature(m).parameters}
        _check_settings(name, settings, known | {*row.training * (name == "training")}, config)
    if not row.is_text:
        _set_module(config, EnvSetup(experiment))
    if experiment.start_from:
        files = weight_files(best_checkpoint(experiment.start_from))
        weights = {name: pickle.loads(path.read_bytes()) for name, path in files.items()}
        add_hook(config, "on_algorithm_init", functools.partial(start_from_weights, weights=weights))
    folder = experiment.module_folder
    for name in experiment.callbacks:
        _add_callback(config, import_hook(name, folder, "the callback", RLlibCallback))
    if experiment.learner:
        base = config.get_default_learner_class()
        config.learners(learner_class=import_hook(experiment.learner, folder, "the learner", base))
    try:
        for name, settings in sections.items():
            getattr(config, name)(**settings)
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(f"RLlib refuses these settings: {error}") from None
    config.evaluation(
        evaluation_interval=experiment.evaluation.interval or None,
        evaluation_duration=experiment.evaluation.episodes,
    )
    if row.wire:
        import_named(row.wire)(config, experiment)


def is_ours(module: type) -> bool:
    return module.__module__.startswith("rllib_envs.")


def _set_module(config: AlgorithmConfig, setup: EnvSetup) -> None:
    (spec, model), defaults, given = module_spec(setup), DefaultModelConfig(), setup.experiment.model
    is_listed = spec.module_class and is_ours(spec.module_class)
    _check_settings("model", given, [*vars(defaults), "ordinal_scales"] if is_listed else given, defaults)
    if spec.module_class:
        config.rl_module(rl_module_spec=spec)
    if model:
        config.rl_module(model_config=model)
    if setup.spec.multi_agent and model.get("use_lstm"):
        # RLlib looks back for an agent's last state, and fails if it has waited longer
        config.env_runners(episode_lookback_horizon=_LONGEST_WAIT)
    if setup.is_mapped:
        config.learner_config_dict = {
            **config.learner_config_dict,
            MAPS: tuple(maps_by_module(setup).items()),
        }


def default_of(defaults: object, key: str) -> Any:
    try:
        return getattr(defaults, key, None)
    except ValueError:  # RLlib's answer for a deprecated name
        return None


def _check_settings(
    section: str, settings: Mapping[str, Any], known: Collection[str], defaults: object
) -> None:
    for key, value in settings.items():
        if key not in known:
            raise unknown(f"{section} setting", key, set(known) - {"self", "kwargs"})
        default = default_of(defaults, key)
        if isinstance(default, int | float) and isinstance(value, str):
            wanted = "true or false" if isinstance(default, bool) else "a number"
            raise InputError(f"{section}.{key} must be {wanted}, not {value!r}")


def _task_config(setup: EnvSetup) -> AlgorithmConfig:
    """A config with the task's env, policies and metrics, and RLlib's default hyperparameters."""
    experiment, spec, row = setup.experiment, setup.spec, setup.experiment.algorithm_row
    registry.register()
    config = row.new_config()
    if not setup.is_mapped:
        config.environment(registry.importing_id(spec.id), env_config=spec.frozen(experiment.env_config))
        validation: dict[str, Any] = {"split": "validation"}
    elif experiment.model_extra:
        raise InputError(
            f"[{next(iter(experiment.model_extra))}] needs the game's own spaces, without frames or flat actions"
        )
    else:
        arguments = experiment.user_env_config(experiment.wrappers) | {"maps": tuple(setup.maps.items())}
        config.environment(UserAgents if spec.multi_agent else UserEnv, env_config=arguments)
        validation = {"arguments": {"split": "validation"}}
    if "split" in spec.final_arguments:
        spec.parse(experiment.env_config | {"split": "validation"})  # refuses an empty one before Ray starts
        config.evaluation(evaluation_config={"env_config": validation})
    if spec.multi_agent and spec.is_declared:
        add_policies(config, spec.roles)
    elif spec.multi_agent:
        seats = seats_of(setup)
        config.multi_agent(policies=set(seats.values()), policy_mapping_fn=ByTable(tuple(seats.items())))
    add_hook(config, "on_environment_created", separate_streams)
    add_hook(config, "on_algorithm_init", sync_after_restores)
    return _add_metrics(fast_path(config) if experiment.fast and row.has_fast_path else config, spec)


def _require_trainable(experiment: Experiment) -> None:
    spec, algorithm = experiment.spec, experiment.algorithm
    if spec.offline:
        presets = " or ".join(registry.task_of(spec).preset_files())
        raise InputError(
            f"{algorithm} learns nothing on {spec.id}, since actions have no effect; use {presets}"
        )
    if spec.is_text:
        raise InputError(
            f"{spec.id} is not a numeric env, so {algorithm} cannot train on it; "
            'set algorithm = "GRPO", or use eval --policy'
        )


def _add_callback(config: AlgorithmConfig, callback: Callable[[], RLlibCallback]) -> None:
    config.callbacks([*force_list(config.callbacks_class), callback])


def add_hook(config: AlgorithmConfig, name: str, hook: Callable[..., None]) -> None:
    hooks = force_list(getattr(config, f"callbacks_{name}"))
    if hook not in hooks:
        config.callbacks(**{name: [hook, *hooks]})
