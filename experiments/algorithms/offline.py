"""The algorithms that learn from a dataset."""

from collections.abc import Collection
from typing import TYPE_CHECKING, ClassVar

import gymnasium as gym
from rich.console import Console

from rllib_envs import registry
from rllib_envs.adapters.space_maps import Layout, SpaceMap
from rllib_envs.experiments.algorithms import supported_settings as supported
from rllib_envs.experiments.algorithms.base import Recorder
from rllib_envs.experiments.algorithms.numeric import MODULES, NumericAlgorithm
from rllib_envs.experiments.envs.datasets import DatasetFactory
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils.errors import InputError

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

_EVALUATION_ENVS = 32
_CHOSEN_ARGUMENTS = ("split", "flatten", "env_id", "env_num", "seed", "drop_remainder")
_CLONING = ("lr", *supported.GRADIENTS, "bc_logstd_coeff")


class Offline(NumericAlgorithm):
    family = "offline"
    source_name = "the dataset"
    envs: DatasetFactory

    @classmethod
    def known_settings(cls, experiment: Experiment) -> dict[str, Collection[str]]:
        model = cls.model if cls.module and not experiment.module else ()
        return {
            "training": cls.training,
            "env_runners": ["num_envs_per_env_runner"],
            "learners": supported.GPU,
            "model": model,
        }

    def idle_keys(self) -> dict[str, str]:
        keys = super().idle_keys() | {"live_env": "", "module_folder": ""}
        if self.live:
            keys["max_episode_steps"] = self.live.idle_settings().get("max_episode_steps", "")
        else:
            keys["evaluation.final_episodes"] = "live_env"
        return keys | {
            f"env_config.{key}": "the env alone; an offline algorithm chooses it" for key in _CHOSEN_ARGUMENTS
        }

    @classmethod
    def with_inputs(cls, experiment: Experiment, record: Recorder) -> Experiment:
        """It has a dataset, and by default the live env that `record` played that in, unless that would import code."""
        if not (default := experiment.declared.offline) or experiment.declared.multi_agent:
            ids = " or ".join(
                spec.id for spec in registry.specs().values() if spec.offline and not spec.multi_agent
            )
            raise InputError(f"{experiment.algorithm} learns from a dataset, so env must be {ids}")
        if not experiment.env_config.get("dataset_path"):
            experiment = experiment.overridden({"env_config.dataset_path": record(default)})
        played_in = DatasetFactory(experiment).dataset.recorded_in
        if experiment.live_env is None and played_in and played_in["env"] in gym.registry:
            live = {
                "live_env": played_in["env"],
                "live_env_config": played_in["env_config"] | experiment.live_env_config,
            }
            experiment = experiment.model_copy(update=live)
            # A dataset may be someone else's, and some envs run what their arguments name.
            if experiment.live().env_code():
                return experiment.model_copy(update={"live_env": None, "live_env_config": {}})
        return experiment

    def check_env(self) -> None:
        super().check_env()
        if self.experiment.transcripts:
            raise InputError(f"{self.experiment.algorithm} plays no episodes to keep transcripts of")
        if self.experiment.wrappers:
            raise InputError(
                f"wrappers are for a single agent in a live env, and cannot be used with {self.experiment.env}"
            )

    def completed(self, console: Console) -> Experiment:
        if self.live:
            if self.live.spec.multi_agent and not self.live.is_batched:
                raise InputError(f"live_env needs one agent, and {self.experiment.live_env} has several")
            (observations, actions), learnt = next(iter(self.live.spaces().values())), self.first_map
            flat = SpaceMap.of(observations, actions, Layout(flatten=True)).observation_space
            if not (learnt.fits(observations, actions) or (learnt.is_flat and learnt.fits(flat, actions))):
                recorded = self.envs.dataset.own_spaces
                raise InputError(
                    f"{self.experiment.live_env} has the spaces {observations.shape or observations} and {actions}, "
                    f"but the dataset {recorded[0].shape or recorded[0]} and {recorded[1]}"
                )
        return super().completed(console)

    def mask_settings(self) -> dict[str, int] | None:
        """The mask is a field of the dataset's observations, or ends them as in the game that they are from."""
        if not self.experiment.flatten and (start := self.first_map.mask_among_features) is not None:
            return {"mask_at": start}
        is_masked = (
            self.live
            and self.live.is_batched
            and any(m.is_masked for m in self.live.space_maps(Layout()).values())
        )
        return {} if is_masked else None

    def build_config(self) -> "AlgorithmConfig":
        from rllib_envs.adapters.datasets.shards import split_of
        from rllib_envs.experiments.algorithms.configs import add_metrics
        from rllib_envs.rllib.fast.runner import ArrayEnvRunner
        from rllib_envs.rllib.hooks import add_hook
        from rllib_envs.rllib.offline import DatasetFeed

        self.check_env()
        experiment, dataset, config = self.experiment, self.envs.dataset, self.new_config()
        held_out = min(len(split_of(dataset, "validation")), experiment.evaluation.episodes)
        env_config = experiment.declared.frozen(experiment.env_config | {"flatten": True, "split": "train"})
        config.environment(registry.importing_id(experiment.env), env_config=env_config)
        config.environment(observation_space=dataset.observation_space, action_space=dataset.action_space)
        config.offline_data(
            input_=str(dataset.path), offline_data_class=DatasetFeed, dataset_num_iters_per_learner=1
        )
        config.env_runners(
            env_runner_cls=ArrayEnvRunner, num_envs_per_env_runner=min(held_out, _EVALUATION_ENVS)
        )
        self.apply_settings(config)
        if config.num_learners:
            raise InputError(
                f"{experiment.algorithm} experiments learn in the trial's own process; leave learners.num_learners at 0"
            )
        self.keep_maps(config)
        config.evaluation(
            evaluation_duration=held_out, evaluation_config={"env_config": {"split": "validation"}}
        )
        add_hook(config, "keep_training_state")
        add_hook(config, "sync_after_restores")
        return add_metrics(config)

    def size_iterations(self, config: "AlgorithmConfig", steps: int, cpus: int) -> None:
        config.reporting(min_train_timesteps_per_iteration=steps, min_time_s_per_iteration=0)


class BC(Offline):
    name, config_class, training = "BC", "ray.rllib.algorithms.bc:BCConfig", _CLONING


class MARWIL(Offline):
    name, config_class = "MARWIL", "ray.rllib.algorithms.marwil:MARWILConfig"
    training = (
        *(*_CLONING, "gamma", "beta", "vf_coeff"),
        *("moving_average_sqd_adv_norm_update_rate", "moving_average_sqd_adv_norm_start"),
    )


class _WithCritics(Offline):
    action_spaces: ClassVar[tuple[type, ...]] = (gym.spaces.Box,)
    needs_bounds = True
    model = (*supported.LAYERS, *supported.FUSION)


class IQL(_WithCritics):
    name, config_class, module = "IQL", "ray.rllib.algorithms.iql:IQLConfig", f"{MODULES}off_policy:IQLModule"
    training = (*supported.CRITICS, "value_lr", "beta", "expectile")

    def new_config(self) -> "AlgorithmConfig":
        from rllib_envs.rllib.offline import AnyBetaIQLConfig

        return AnyBetaIQLConfig() if self.experiment.algorithm == self.name else super().new_config()


class CQL(_WithCritics):
    name, config_class, module = "CQL", "ray.rllib.algorithms.cql:CQLConfig", f"{MODULES}off_policy:CQLModule"
    training = (*supported.SOFT_CRITICS, "temperature", "num_actions", "min_q_weight", "deterministic_backup")

    def build_config(self) -> "AlgorithmConfig":
        """RLlib's count towards `bc_iters` starts again at every update, so its actor would only ever imitate."""
        from rllib_envs.rllib.offline import FedCQL

        config = super().build_config()
        config.bc_iters, config.lr = 0, None
        if config.algo_class is FedCQL.__base__:
            config.algo_class = FedCQL
        return config
