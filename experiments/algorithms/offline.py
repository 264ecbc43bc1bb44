"""Learning from a dataset, and evaluating the result."""

from pathlib import Path

import gymnasium as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_envs import registry
from rllib_envs.adapters.datasets import agreement
from rllib_envs.adapters.datasets.shards import split_of
from rllib_envs.adapters.space_maps import Layout, SpaceMap
from rllib_envs.core.episodes import EpisodeResults, as_results
from rllib_envs.experiments.algorithms.configs import add_metrics, apply_settings
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.trained import Checkpoint
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.rllib.compat.restoring import sync_after_restores
from rllib_envs.rllib.fast.runner import ArrayEnvRunner
from rllib_envs.rllib.modules.mapped import LoadedPolicy
from rllib_envs.rllib.offline import DatasetFeed
from rllib_envs.utils.errors import InputError

_EVALUATION_ENVS = 32


def with_live_env(experiment: Experiment) -> Experiment:
    """By default, the env that `record` played the dataset in, unless that would import code."""
    dataset = experiment.dataset()
    if experiment.live_env is None and dataset.recorded_in and dataset.recorded_in["env"] in gym.registry:
        config = dataset.recorded_in["env_config"] | experiment.live_env_config
        experiment = experiment.model_copy(
            update={"live_env": dataset.recorded_in["env"], "live_env_config": config}
        )
    if experiment.live_env is not None:
        setup = Evaluator(experiment.live())
        if setup.spec.multi_agent and not setup.spec.game:
            raise InputError(f"live_env needs one agent, and {experiment.live_env} has several")
        (seen, acted), own = next(iter(setup.spaces().values())), EnvSetup(experiment).maps[None]
        flattened = SpaceMap(seen, acted, Layout(flatten=True))
        if not (own.fits(seen, acted) or (own.is_flat and own.fits(flattened.observation_space, acted))):
            raise InputError(
                f"{experiment.live_env} has the spaces {seen.shape or seen} and {acted}, but the "
                f"dataset {dataset.own_spaces[0].shape or dataset.own_spaces[0]} and {dataset.own_spaces[1]}"
            )
    return experiment


def offline_config(experiment: Experiment) -> AlgorithmConfig:
    dataset = experiment.dataset()
    held_out = min(len(split_of(dataset, "validation")), experiment.evaluation.episodes)
    config = experiment.algorithm_row.new_config()
    env_config = experiment.spec.frozen(experiment.env_config | {"flatten": True, "split": "train"})
    config.environment(registry.importing_id(experiment.env), env_config=env_config)
    config.environment(observation_space=dataset.observation_space, action_space=dataset.action_space)
    config.offline_data(
        input_=str(dataset.path), offline_data_class=DatasetFeed, dataset_num_iters_per_learner=1
    )
    config.env_runners(env_runner_cls=ArrayEnvRunner, num_envs_per_env_runner=min(held_out, _EVALUATION_ENVS))
    apply_settings(config, experiment)
    if config.num_learners:
        raise InputError(
            f"{experiment.algorithm} experiments learn in the trial's own process; leave learners.num_learners at 0"
        )
    config.evaluation(evaluation_duration=held_out, evaluation_config={"env_config": {"split": "validation"}})
    return add_metrics(config.callbacks(on_algorithm_init=sync_after_restores))


def on_held_out(experiment: Experiment, checkpoint: Path, split: str) -> EpisodeResults:
    dataset, policy = experiment.dataset(), LoadedPolicy(Checkpoint(checkpoint).policy(DEFAULT_MODULE_ID))
    chosen = split_of(dataset, split)
    tracks = (track for (track,) in dataset.read(chosen.tolist()))
    outcomes = [
        agreement.outcome(dataset.action_space, [t], [list(policy(t.observations[:-1]))]) for t in tracks
    ]
    return as_results(outcomes, (chosen // dataset.episodes_per_group).tolist())
