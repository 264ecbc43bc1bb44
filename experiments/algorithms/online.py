"""The algorithms that learn from a live numeric env."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
from rich.console import Console

from rllib_envs import registry
from rllib_envs.experiments.algorithms import supported_settings as supported
from rllib_envs.experiments.algorithms.numeric import MODULES, PPO_MODULE, NumericAlgorithm
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.terminal import printable

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

_RUNNERS = (
    *(
        "num_env_runners",
        "num_envs_per_env_runner",
        "gym_env_vectorize_mode",
        "rollout_fragment_length",
        "batch_mode",
    ),
    *(
        "explore",
        "episodes_to_numpy",
        "episode_lookback_horizon",
        "sample_timeout_s",
        *supported.REMOTE_RUNNER,
    ),
)
_EPOCHS = ("lr", *supported.GRADIENTS, "gamma", "num_epochs", "minibatch_size")
_ACTOR_CRITIC = (*_EPOCHS, "shuffle_batch_per_epoch", "vf_loss_coeff", "entropy_coeff")
_CLIPPED = ("clip_param", "use_kl_loss", "kl_coeff", "kl_target")
_V_TRACE = (*_ACTOR_CRITIC, "vtrace_clip_rho_threshold", "vtrace_clip_pg_rho_threshold", "broadcast_interval")
_CIRCULAR = ("circular_buffer_num_batches", "circular_buffer_iterations_per_batch")
_AGGREGATORS = ("num_aggregator_actors_per_learner", "max_requests_in_flight_per_aggregator_actor")
_BUFFER = ("replay_buffer_config", "n_step", "training_intensity", "num_steps_sampled_before_learning_starts")
_UNIFORM, _PRIORITISED = "EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"
_LONGEST_WAIT = 100  # steps between an agent's moves


class Online(NumericAlgorithm):
    """This is also what a `module:Config` gets if it subclasses none of the others."""

    name, family = "other", "online"
    config_class = "ray.rllib.algorithms.algorithm_config:AlgorithmConfig"
    training: ClassVar[tuple[str, ...]] = _EPOCHS
    action_spaces: ClassVar[tuple[type, ...]] = (
        *NumericAlgorithm.action_spaces,
        gym.spaces.Dict,
        gym.spaces.Tuple,
    )
    scales_rewards: ClassVar[bool] = (
        False  # whether it learns from whole samples, whose returns have a spread
    )
    image_catalog = f"{MODULES}images:ImagePPOCatalog"
    model = (*supported.ACTOR_CRITIC, *supported.CNN, "use_lstm", *supported.LSTM)

    @classmethod
    def known_settings(cls, experiment: Experiment) -> dict[str, Collection[str]]:
        learners = ("num_learners", *supported.REMOTE_LEARNER, *supported.GPU)
        model = cls.model if cls.module and not experiment.module else ()
        return {"training": cls.training, "env_runners": _RUNNERS, "learners": learners, "model": model}

    def needs(self, config: "AlgorithmConfig") -> dict[str, str]:
        return super().needs(config) | supported.unmet(
            (["kl_coeff", "kl_target"], getattr(config, "use_kl_loss", True), "training.use_kl_loss = true"),
            (["sample_timeout_s"], config.num_env_runners, "PPO with remote runners"),
        )

    def idle_keys(self) -> dict[str, str]:
        has_parts = any(len(each.actions.sizes) > 1 for each in self.maps.values())
        honoured = {"frames": True, "normalize": True, "connectors": True, "actions": has_parts}
        honoured["critic"] = self.module == PPO_MODULE and len(self.maps) > 1
        return super().idle_keys() | {key: "" for key, is_honoured in honoured.items() if is_honoured}

    def __init__(self, experiment: Experiment, envs: EnvFactory, live: EnvFactory | None) -> None:
        envs.require_play()
        super().__init__(experiment, envs, live)

    def check_env(self) -> None:
        super().check_env()
        experiment, model = self.experiment, self.experiment.model
        has_own_layers = not model.get("vf_share_layers") and model.get("fcnet_hiddens") != []
        if self.first_map.state_size and (experiment.module or self.has_cnn or not has_own_layers):
            raise InputError(
                'critic = "shared" needs the default network, with hidden layers that the actor and the critic '
                "do not share, and no CNN"
            )
        if experiment.changes_observations and experiment.model_extra:
            table = next(iter(experiment.model_extra))
            raise InputError(f"[{table}] needs the game's own observations, without connectors or scaling")
        if experiment.normalize == "rewards" and not self.scales_rewards:
            raise InputError(f'normalize = "rewards" has no effect on {experiment.algorithm}; it needs PPO')

    def completed(self, console: Console) -> Experiment:
        from rllib_envs.experiments.algorithms.trained import require_same_layout

        experiment = super().completed(console)
        if experiment.start_from:  # other spaces are refused now, and not in the trial
            require_same_layout(experiment.start_from, self.envs, self.maps)
        return experiment

    def preloading(self) -> str | None:
        """A process that needs more than one CPU cannot be started ahead."""
        experiment = self.experiment
        is_plain = not experiment.learners and not any("pus_per" in key for key in experiment.env_runners)
        return "import" if is_plain else None

    def build_config(self) -> "AlgorithmConfig":
        from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
        from rllib_envs.experiments.algorithms.configs import add_metrics_of
        from rllib_envs.experiments.algorithms.connectors import add_connectors, scale_rewards
        from rllib_envs.rllib.hooks import add_hook
        from rllib_envs.rllib.policy_mapping import ByTable, add_policies

        env, env_config, validation = self.envs.training_env(self.maps)
        self.check_env()
        registry.register()
        experiment, config = self.experiment, self.new_config().environment(env, env_config=env_config)
        if validation:
            config.evaluation(evaluation_config={"env_config": validation})
        if experiment.declared.multi_agent:
            add_policies(config, self.envs.spec.roles)
        elif self.envs.spec.multi_agent:
            seats = tuple((str(agent), name) for agent, name in self.module_ids.items())
            config.multi_agent(policies=set(self.module_ids.values()), policy_mapping_fn=ByTable(seats))
        add_hook(config, "separate_streams")
        if experiment.wrappers:
            start = Checkpoint(experiment.start_from).wrapper_state() if experiment.start_from else None
            add_hook(config, "keep_wrapper_state", start=start)
            add_hook(config, "freeze_wrappers")
            add_hook(config, "refill_wrappers")
        add_hook(config, "keep_training_state")
        add_hook(config, "sync_after_restores")
        add_metrics_of(self.with_fast_parts(config), self.envs.spec)
        self.apply_settings(config)
        if config.is_multi_agent and experiment.model.get("use_lstm"):
            # RLlib looks back for an agent's last state, and fails if it has waited longer.
            config.env_runners(
                episode_lookback_horizon=experiment.env_runners.get("episode_lookback_horizon", _LONGEST_WAIT)
            )
        if "maps" in env_config:
            self.keep_maps(config)
        add_connectors(
            config, experiment, self.maps, self.module_ids, self.first_map.is_masked or self.has_cnn
        )
        if self.scales_rewards and experiment.normalize in (True, "rewards"):
            scale_rewards(config)
        self.finish_config(config)
        return self.add_extras(config)

    def with_fast_parts(self, config: "AlgorithmConfig") -> "AlgorithmConfig":
        return config

    def finish_config(self, config: "AlgorithmConfig") -> None:
        """Makes any change that depends on the experiment's settings."""

    def size_iterations(self, config: "AlgorithmConfig", steps: int, cpus: int) -> None:
        config.reporting(min_sample_timesteps_per_iteration=steps, min_time_s_per_iteration=0)

    def smoke_test(self, config: "AlgorithmConfig", console: Console) -> None:
        super().smoke_test(config, console)
        for name in dict.fromkeys(name for each in self.maps.values() for name in each.left_out):
            console.print(
                f"The network does not see the observation's {printable(name)}, which is not numbers."
            )


class PPO(Online):
    name, config_class = "PPO", "ray.rllib.algorithms.ppo:PPOConfig"
    training = (*_ACTOR_CRITIC, *_CLIPPED, "use_critic", "lambda_", "vf_clip_param")
    scales_rewards = True

    def needs(self, config: "AlgorithmConfig") -> dict[str, str]:
        return super().needs(config) | supported.unmet(
            (["vf_loss_coeff", "vf_clip_param"], config.use_critic, "training.use_critic = true"),
            (["episodes_to_numpy", "episode_lookback_horizon"], not self.experiment.fast, "fast = false"),
        )

    def idle_keys(self) -> dict[str, str]:
        return super().idle_keys() | {"fast": ""}

    def preloading(self) -> str | None:
        return super().preloading() and (
            "compile" if self.envs.is_batched and self.experiment.fast else "import"
        )

    def with_fast_parts(self, config: "AlgorithmConfig") -> "AlgorithmConfig":
        from rllib_envs.experiments.algorithms.configs import fast_path

        return fast_path(config) if self.experiment.fast else config

    def smoke_test(self, config: "AlgorithmConfig", console: Console) -> None:
        from rllib_envs.rllib.fast.fallback import config_fallback_reason

        super().smoke_test(config, console)
        if config.env_runner_cls and (reason := config_fallback_reason(config)):
            console.print(f"Using stock RLlib, because {reason}.")


class IMPALA(Online):
    name, config_class, model_from = "IMPALA", "ray.rllib.algorithms.impala:IMPALAConfig", "PPO"
    training: ClassVar[tuple[str, ...]] = (*_V_TRACE, "learner_queue_size")

    @classmethod
    def known_settings(cls, experiment: Experiment) -> dict[str, Collection[str]]:
        known = super().known_settings(experiment)
        return known | {"learners": (*known["learners"], *_AGGREGATORS)}

    def needs(self, config: "AlgorithmConfig") -> dict[str, str]:
        return super().needs(config) | supported.unmet(
            (["sample_timeout_s"], False, "PPO with remote runners"),
            (_AGGREGATORS[1:], config.num_aggregator_actors_per_learner, f"learners.{_AGGREGATORS[0]}"),
        )


class APPO(IMPALA):
    name, config_class = "APPO", "ray.rllib.algorithms.appo:APPOConfig"
    training = (
        *_V_TRACE,
        *_CLIPPED,
        *_CIRCULAR,
        *supported.TARGETS,
        "use_circular_buffer",
        "simple_queue_size",
    )

    def needs(self, config: "AlgorithmConfig") -> dict[str, str]:
        return super().needs(config) | supported.unmet(
            (_CIRCULAR, config.use_circular_buffer, "training.use_circular_buffer = true"),
            (["simple_queue_size"], not config.use_circular_buffer, "training.use_circular_buffer = false"),
        )

    def module_class(self) -> Any:
        from rllib_envs.rllib.modules.targets import with_target

        return (module := super().module_class()) and with_target(module)


class _OffPolicy(Online):
    flat_actions = True

    def idle_keys(self) -> dict[str, str]:
        return super().idle_keys() | {"fast": ""}

    def finish_config(self, config: "AlgorithmConfig") -> None:
        from rllib_envs.rllib.hooks import add_hook

        experiment, given = self.experiment, self.experiment.training.get("replay_buffer_config", {})
        kind = given.get("type", _UNIFORM)
        refuse_unknown("replay_buffer_config type", [kind], [_UNIFORM, _PRIORITISED])
        priorities = {"alpha": 0.6, "beta": 0.4} if kind == _PRIORITISED else {}
        refuse_unknown(f"setting of an {kind}", given, ["type", "capacity", *priorities])
        buffer = {
            "capacity": 100_000,
            **priorities,
            **given,
            "type": f"MultiAgent{kind}" if config.is_multi_agent else kind,
        }
        if type(buffer["capacity"]) is not int or buffer["capacity"] < 1:
            raise InputError(
                f"replay_buffer_config.capacity must be a whole number above 0, not {buffer['capacity']!r}"
            )
        config.replay_buffer_config = buffer
        is_plain = experiment.algorithm == self.name and not experiment.learner and config.num_learners <= 1
        if experiment.fast and is_plain and buffer["type"] == _UNIFORM and config.n_step == 1:
            add_hook(config, "feed_from_arrays")


class DQN(_OffPolicy):
    name, config_class = "DQN", "ray.rllib.algorithms.dqn:DQNConfig"
    training = (
        *("lr", *supported.GRADIENTS, *supported.TARGETS, *_BUFFER),
        *("epsilon", "double_q", "dueling", "td_error_loss_fn", "num_atoms", "v_min", "v_max"),
    )
    action_spaces = (gym.spaces.Discrete,)
    module, masked_module = f"{MODULES}off_policy:QModule", f"{MODULES}off_policy:MaskedQModule"
    image_catalog = f"{MODULES}images:ImageDQNCatalog"
    model = (*supported.LAYERS, *supported.CNN)

    def needs(self, config: "AlgorithmConfig") -> dict[str, str]:
        return super().needs(config) | supported.unmet(
            (["v_min", "v_max"], config.num_atoms > 1, "training.num_atoms above 1"),
            (["td_error_loss_fn"], config.num_atoms == 1, "training.num_atoms = 1"),
        )


class SAC(_OffPolicy):
    name, config_class = "SAC", "ray.rllib.algorithms.sac:SACConfig"
    training = (*supported.SOFT_CRITICS, *_BUFFER)
    action_spaces, needs_bounds = (gym.spaces.Box, gym.spaces.Discrete), True
    module, masked_module = f"{MODULES}off_policy:SoftModule", None
    image_catalog = f"{MODULES}images:ImageSACCatalog"
    model = (*supported.LAYERS, *supported.CNN, *supported.FUSION)

    def finish_config(self, config: "AlgorithmConfig") -> None:
        """RLlib's target entropy for choices is -1, which no policy can reach. Ours is a fifth of the most."""
        super().finish_config(config)
        if (
            isinstance(space := self.first_map.action_space, gym.spaces.Discrete)
            and config.target_entropy == "auto"
        ):
            config.training(target_entropy=0.2 * math.log(space.n))
