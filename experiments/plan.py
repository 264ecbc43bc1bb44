"""An experiment, resolved. This is the only place that asks what kind of env or algorithm it has."""

import contextlib
import functools
import inspect
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym

from rllib_envs import registry
from rllib_envs.core.task import USER_TASK
from rllib_envs.experiments.algorithms import grpo, offline, online
from rllib_envs.experiments.algorithms.base import Algorithm, import_hook
from rllib_envs.experiments.envs.datasets import DatasetFactory
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.envs.numeric import GameFactory, GymFactory, UserEnvFactory
from rllib_envs.experiments.envs.text import TextFactory, UserTextFactory
from rllib_envs.experiments.spec.experiment import Experiment, Overrides, sets
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import add_to_path, import_named

if TYPE_CHECKING:
    from rllib_envs.experiments.algorithms.checkpoint import Checkpoint

MAX_EPISODES = 1_000_000
ALGORITHMS: dict[str, type[Algorithm]] = {
    each.name: each
    for each in (
        *(online.PPO, online.APPO, online.IMPALA, online.DQN, online.SAC),
        *(offline.BC, offline.MARWIL, offline.IQL, offline.CQL),
        grpo.GRPO,
    )
}


class Plan:
    """Its parts are made on first use, so evaluating a run needs none of the code that trained it."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment

    @functools.cached_property
    def envs(self) -> EnvFactory:
        """What is trained on."""
        experiment, spec = self.experiment, self.experiment.declared
        experiment.require_trust(experiment.env_code())
        add_to_path(experiment.module_folder)
        if spec.offline:
            return DatasetFactory(experiment)
        if spec.game:
            return GameFactory(experiment)
        if not spec.env:
            envs = UserEnvFactory(experiment)
            spaces = envs.spaces().get(None, [None])
            is_text = not experiment.wrappers and all(isinstance(each, gym.spaces.Text) for each in spaces)
            return UserTextFactory(envs) if is_text else envs
        is_text = spec.is_text
        if spec.task == USER_TASK:  # it stands for someone else's env, which may be of either kind
            with contextlib.closing(registry.make(spec.id, **experiment.env_config)) as env:
                is_text = isinstance(env.action_space, gym.spaces.Text)
        return TextFactory(experiment) if is_text else GymFactory(experiment)

    @functools.cached_property
    def live(self) -> EnvFactory | None:
        """What a policy can act in. A dataset has that only if the experiment names one."""
        if self.experiment.live_env and self.held_out:
            return Plan(self.experiment.live()).envs
        return None if self.held_out else self.envs

    @property
    def held_out(self) -> EnvFactory | None:
        """Recorded episodes that a policy's actions are compared with."""
        return self.envs if self.experiment.declared.offline else None

    @functools.cached_property
    def algorithm(self) -> Algorithm:
        return algorithm_class(self.experiment)(self.envs.experiment, self.envs, self.live)

    def final(self, episodes: int | None = None, overrides: Overrides | None = None) -> "Plan":
        """The plan of the final evaluation. That is on the test split, unless an override says not."""
        if episodes is not None and not 1 <= episodes <= MAX_EPISODES:
            raise InputError(f"episodes must be between 1 and {MAX_EPISODES:,}, not {episodes}")
        experiment = self.experiment.overridden(overrides)
        changes: dict[str, object] = {"evaluation.final_episodes": episodes} if episodes else {}
        table, played = (
            "live_env_config" if experiment.live_env else "env_config",
            experiment.live().resolved(),
        )
        for key, value in played.declared.final_arguments.items():
            # A run's own split is the one that it trained on.
            if key not in played.env_config or (key == "split" and not sets(overrides, f"{table}.split")):
                changes[f"{table}.{key}"] = value
        return Plan(experiment.overridden(changes))

    def acting(self) -> EnvFactory:
        """The env for any policy that is not a run's own, which cannot be judged on a dataset."""
        return self.live or DatasetFactory(self.experiment).refuse_play()


def algorithm_class(experiment: Experiment) -> type[Algorithm]:
    """A `module:Config` is treated as the algorithm whose config it subclasses.

    It keeps any module that it has of its own, and also takes the arguments that its `training` adds.
    """
    experiment.require_trust(experiment.training_code())
    if experiment.algorithm in ALGORITHMS:
        return ALGORITHMS[experiment.algorithm]
    known: list[type[Algorithm]] = [*ALGORITHMS.values(), online.Online]
    bases = {import_named(str(each.config_class)): each for each in known}
    config = import_hook(
        experiment.algorithm, experiment.module_folder or Path.cwd(), "the algorithm", [*bases][-1]
    )
    parent = next(owner for owner in config.__mro__ if owner in bases)
    added = [
        vars(owner)["training"]
        for owner in config.__mro__[: config.__mro__.index(parent)]
        if "training" in vars(owner)
    ]
    keys = {key for method in added for key in inspect.signature(method).parameters} - {"self", "kwargs"}
    changes = {"config_class": config, "training": (*bases[parent].training, *sorted(keys))}
    if (
        config.get_default_rl_module_spec is not parent.get_default_rl_module_spec
        or bases[parent] is online.Online
    ):
        changes |= dict.fromkeys(("module", "masked_module", "image_catalog"))
    return type(config.__name__, (bases[parent],), changes)


def algorithm_of(checkpoint: "Checkpoint") -> type[Algorithm]:
    """The family that can play a checkpoint."""
    return grpo.GRPO if "language_model_config" in checkpoint.config else online.PPO
