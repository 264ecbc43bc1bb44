"""Building RLlib configs: the tuned PPO, and the pieces that can be added to any config."""

import functools
import inspect
import pickle
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils import force_list

from rllib_envs import registry
from rllib_envs.adapters.user_env import UserEnv
from rllib_envs.callbacks import (
    CompressionMetrics,
    Curriculum,
    League,
    NegotiationMetrics,
    OutcomeMetrics,
    ReplayMetrics,
    Transcripts,
    WebShopMetrics,
)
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
from rllib_envs.rllib.fast.rollout import agent_to_own_module
from rllib_envs.rllib.fast.runner import (
    ArrayEnvRunner,
    MultiAgentArrayEnvRunner,
    say_once,
    step_aside_for_subclasses,
)
from rllib_envs.rllib.modules.basic import MaskedModule, OrdinalModule
from rllib_envs.rllib.modules.targets import WITH_TARGET
from rllib_envs.tasks.negotiation.duel_rules import AGENTS
from rllib_envs.tasks.negotiation.matchmaking import Matchmaker
from rllib_envs.tasks.negotiation.sections import LeagueSettings
from rllib_envs.utils.errors import InputError, unknown

_CALLBACKS = {
    callback.group: callback
    for callback in (NegotiationMetrics, CompressionMetrics, ReplayMetrics, WebShopMetrics, OutcomeMetrics)
}
_ONLINE = {"PPO": PPOConfig, "APPO": APPOConfig, "IMPALA": IMPALAConfig}
_ARRAY_RUNNERS = (ArrayEnvRunner, MultiAgentArrayEnvRunner)


def add_metrics(config: AlgorithmConfig) -> AlgorithmConfig:
    """Put the env's metrics callback ahead of the config's own, and make evaluation greedy and unbiased."""
    entry = registry.find_entry(config.env)
    wanted = _CALLBACKS[entry.group if entry else registry.FOREIGN]
    classes = [cls for cls in force_list(config.callbacks_class) if cls is not RLlibCallback]
    kinds = [getattr(cls, "func", cls) for cls in classes]  # a partial gives a class its arguments
    present = [
        cls for cls, kind in zip(classes, kinds, strict=True) if wanted in getattr(kind, "__mro__", ())
    ]
    config.callbacks((present or [wanted]) + [cls for cls in classes if cls not in present])

    defaults: dict[str, Any] = {"explore": False}
    if config.env_runner_cls not in _ARRAY_RUNNERS:
        # The stock runner keeps the first episodes to end, which is fair only with one env.
        defaults["num_envs_per_env_runner"] = 1
    if not isinstance(config.evaluation_config, AlgorithmConfig):
        config.evaluation_config = defaults | (config.evaluation_config or {})
    return config


def add_duel_policies(config: AlgorithmConfig) -> AlgorithmConfig:
    """Give `buyer` and `supplier` a module each, named after them."""
    config.multi_agent(policies=set(AGENTS), policy_mapping_fn=agent_to_own_module)
    _add_hook(config, "on_environment_created", separate_streams)
    return config


def add_league(config: AlgorithmConfig, **settings: Any) -> AlgorithmConfig:
    """Have a duel's learners also meet frozen past copies of each other. Evaluation stays between the two.

    The settings are `opponents`, `interval` and `self_play`.
    """
    chosen = LeagueSettings.parse(settings, "league")
    matchmaker = Matchmaker(chosen.opponents, chosen.self_play)
    config.multi_agent(
        policies={*AGENTS, *matchmaker.frozen_modules()},
        policy_mapping_fn=matchmaker,
        policies_to_train=list(AGENTS),
    )
    config.evaluation(evaluation_config={"policy_mapping_fn": agent_to_own_module})
    _add_callback(config, functools.partial(League, **dict(chosen)))
    return config


def fast_path(config: PPOConfig) -> PPOConfig:
    """Make this config sample and learn on arrays. Call it after `environment` and `multi_agent`.

    Whatever needs episodes, even if it is added later, gets the stock runner and one line saying why.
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
    _add_hook(config, "on_algorithm_init", sync_after_restores)
    for hook in ("on_algorithm_init", "on_env_runners_recreated"):
        _add_hook(config, hook, step_aside_for_subclasses)
    return config


def ppo_config(
    env_id: str, env_config: Mapping[str, Any] | None = None, *, fast: bool = True, steps: int | None = None
) -> PPOConfig:
    """An ordinary `PPOConfig` with the nearest preset's settings, and policies, module and callbacks set.

    The learning rate and the entropy weight fall over `steps`, by default the preset's, and then stay low.
    """
    experiment = Experiment.parse({"env": env_id, "env_config": env_config or {}, "fast": fast}, "ppo_config")
    own: dict[str, Any] = (
        {}
        if experiment.is_foreign
        else {"evaluation": dict(Evaluating() if fast else Evaluating(episodes=STOCK_EVALUATION_EPISODES))}
    )
    return experiment_config(
        with_tuned_settings(
            with_training_defaults(experiment), own | ({} if steps is None else {"steps": steps})
        )
    )


def experiment_config(experiment: Experiment) -> Any:
    config = _task_config(experiment)
    apply_settings(config, experiment)
    if experiment.transcripts:
        _add_callback(config, Transcripts)
    if experiment.curriculum:
        _add_callback(config, functools.partial(Curriculum, **dict(experiment.curriculum)))
    if experiment.league:
        add_league(config, **dict(experiment.league))
    return config


def apply_settings(config: AlgorithmConfig, experiment: Experiment) -> None:
    config.env_runners(num_env_runners=0)
    sections = {
        "training": {key: experiment.schedule(value) for key, value in experiment.training.items()},
        "env_runners": experiment.env_runners,
        "learners": experiment.learners,
    }
    for name, settings in sections.items():
        methods = (getattr(owner, name) for owner in type(config).__mro__ if hasattr(owner, name))
        _check_settings(
            name, settings, {key for m in methods for key in inspect.signature(m).parameters}, config
        )
    _set_module(config, experiment)
    try:
        for name, settings in sections.items():
            getattr(config, name)(**settings)
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(f"RLlib refuses these settings: {error}") from None
    config.evaluation(
        evaluation_interval=experiment.evaluation.interval or None,
        evaluation_duration=experiment.evaluation.episodes,
    )


def _set_module(config: AlgorithmConfig, experiment: Experiment) -> None:
    defaults, model = DefaultModelConfig(), {"vf_share_layers": False} | experiment.model
    _check_settings("model", model, [*vars(defaults), "ordinal_scales"], defaults)
    if model.get("use_lstm"):
        raise InputError("model.use_lstm: experiments evaluate feed-forward policies only; use ppo_config")
    live = experiment.live()
    entry = live.entry
    masked = entry.game and entry.make_game(live.env_config, 1).mask_size
    module = entry.load(entry.module) if entry.module else MaskedModule if masked else OrdinalModule
    module = WITH_TARGET[module] if experiment.algorithm == "APPO" else module
    # In the spec, the scales outlive a later `rl_module(model_config=...)`.
    scales = {"ordinal_scales": model.pop("ordinal_scales", [])}
    spec = RLModuleSpec(module_class=module, model_config=scales)
    config.rl_module(rl_module_spec=spec, model_config=model)
    if experiment.start_from:
        files = weight_files(best_checkpoint(experiment.start_from))
        weights = {name: pickle.loads(path.read_bytes()) for name, path in files.items()}
        _add_hook(config, "on_algorithm_init", functools.partial(start_from_weights, weights=weights))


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


def _task_config(experiment: Experiment) -> AlgorithmConfig:
    """A config with the task's env, policies and metrics, and RLlib's default hyperparameters."""
    entry, config = experiment.entry, _ONLINE[experiment.algorithm]()
    registry.register()
    if experiment.is_foreign:
        config.environment(UserEnv, env_config=experiment.user_env_config())
        config.callbacks(functools.partial(OutcomeMetrics, headline=experiment.headline))
    else:
        entry.require_game()
        frozen = entry.frozen(experiment.env_config)
        config.environment(registry.importing_id(entry.id), env_config=frozen)
        if "split" in entry.final_arguments:
            entry.parse(frozen | {"split": "validation"})  # refuses an empty one before Ray starts
            config.evaluation(evaluation_config={"env_config": {"split": "validation"}})
    if entry.multi_agent:
        add_duel_policies(config)
    _add_hook(config, "on_environment_created", separate_streams)
    _add_hook(config, "on_algorithm_init", sync_after_restores)
    return add_metrics(fast_path(config) if experiment.fast and experiment.algorithm == "PPO" else config)


def _add_callback(config: AlgorithmConfig, callback: Callable[[], RLlibCallback]) -> None:
    config.callbacks([*force_list(config.callbacks_class), callback])


def _add_hook(config: AlgorithmConfig, name: str, hook: Callable[..., None]) -> None:
    hooks = force_list(getattr(config, f"callbacks_{name}"))
    if hook not in hooks:
        config.callbacks(**{name: [hook, *hooks]})
