"""GRPO, which trains a language model in a text env."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from rich.console import Console

from rllib_envs import registry
from rllib_envs.core.policy import Agent, Policy
from rllib_envs.experiments.algorithms import supported_settings as supported
from rllib_envs.experiments.algorithms.base import Algorithm, Recorder
from rllib_envs.experiments.algorithms.language_models import (
    ABOUT_FILE,
    ABOUT_FORMAT,
    LOCAL,
    ModelSettings,
    warn_of_other_prompts,
)
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.envs.text import TextFactory
from rllib_envs.experiments.runs.store import claimed
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.grpo.settings import Model, Training, idle_settings
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import replace_file, to_json
from rllib_envs.utils.storage import as_given

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    from rllib_envs.experiments.algorithms.checkpoint import Checkpoint

_RUNNERS = ("num_env_runners", "num_envs_per_env_runner", *supported.REMOTE_RUNNER[:3])


class GRPO(Algorithm):
    """Its defaults are never a preset's, since those are for the preset's own model."""

    name, family, config_class = "GRPO", "text", "rllib_envs.grpo.config:GRPOConfig"
    training = tuple(Training.model_fields)
    plays_as = LOCAL
    reuses_processes = False  # a model's memory is best freed

    @classmethod
    def default_arguments(cls, experiment: Experiment) -> dict[str, Any]:
        return prompted_arguments(experiment) | super().default_arguments(experiment)

    @classmethod
    def known_settings(cls, experiment: Experiment) -> dict[str, Collection[str]]:
        learners = ("num_learners", *supported.REMOTE_LEARNER[:2], *supported.GPU)
        return {
            "training": cls.training,
            "env_runners": _RUNNERS,
            "learners": learners,
            "model": Model.model_fields,
        }

    def needs(self, config: "AlgorithmConfig") -> dict[str, str]:
        idle = idle_settings(config.model_settings(), config.training_settings())
        return super().needs(config) | {dotted.partition(".")[2]: need for dotted, need in idle.items()}

    def idle_keys(self) -> dict[str, str]:
        return super().idle_keys() | {"prompt": ""}

    @classmethod
    def with_inputs(cls, experiment: Experiment, record: Recorder) -> Experiment:
        """It has the commit in place of a branch, so that the adapter always meets the weights that it was trained on."""
        from rllib_envs.grpo.adapter import trainable_config
        from rllib_envs.grpo.loading import fetch

        if (
            "name" not in experiment.model
            or {"model.name", "model.revision"} & experiment.search.space.keys()
        ):
            return experiment
        model = Model.parse(experiment.model, "model")
        trainable_config(model)
        commit = fetch(model.name, model.revision)
        return experiment.overridden({"model.revision": commit}) if commit else experiment

    def check_env(self) -> None:
        if not isinstance(self.envs, TextFactory):
            ids = ", ".join(spec.id for spec in registry.specs().values() if spec.is_text)
            raise InputError(
                f"{self.experiment.algorithm} trains on a text env, such as {ids}, and {self.experiment.env} is not one"
            )
        for key in ("wrappers", "module"):
            if getattr(self.experiment, key):
                raise InputError(f"{key} has no effect on {self.experiment.algorithm}")

    def build_config(self) -> "AlgorithmConfig":
        from rllib_envs.experiments.algorithms.configs import add_metrics_of

        self.check_env()
        experiment, (env, env_config, validation) = self.experiment, self.envs.training_env({})
        config = self.new_config().environment(env, env_config=env_config)
        config.language_model(**experiment.model).prompting(**experiment.prompt.model_dump())
        config.module_folder = experiment.module_folder and str(as_given(experiment.module_folder))
        if validation:
            config.evaluation(evaluation_config={"env_config": validation})
        self.apply_settings(add_metrics_of(config, self.envs.spec, is_led=bool(experiment.opponent)))
        config.model_settings()
        return self.add_extras(config)

    def size_iterations(self, config: "AlgorithmConfig", steps: int, cpus: int) -> None:
        if not (config.num_env_runners or config.num_learners):  # a lone trial computes on every core
            config.resources(num_cpus_for_main_process=cpus)

    def smoke_test(self, config: "AlgorithmConfig", console: Console) -> None:
        from rllib_envs.grpo.adapter import trainable_config
        from rllib_envs.grpo.policy import valid_replies

        trainable_config(config.model_settings())
        if (training := config.training_settings()).constrain or training.constrain_evaluation:
            with contextlib.closing(self.envs.make_env()) as env:
                env.reset(seed=0)
                valid_replies(env)
        super().smoke_test(config, console)

    def named_policies(self) -> dict[str, Sequence[Agent]]:
        seats, training = self.envs.seats, self.experiment.training
        others = [agent for agent in self.envs.agents if agent not in seats]
        return {
            name: agents
            for name, agents in ((training.get("warm_start"), seats), (training.get("opponent"), others))
            if name
        }

    @classmethod
    def load_policy(
        cls,
        checkpoint: "Checkpoint",
        envs: EnvFactory,
        agents: Sequence[Agent],
        settings: ModelSettings,
        explore: bool,
    ) -> Policy:
        """It plays as it did in validation, but for the `settings` that were given."""
        envs.require_text(f"{checkpoint.source} is a language model, which is")
        trained_in = str(checkpoint.config["env"]), checkpoint.config["env_config"]
        warn_of_other_prompts(checkpoint.source, trained_in, (envs.spec.id, envs.arguments))
        module = checkpoint.module(checkpoint.names[0])
        return _policy(module, settings.over(_settings_of(module, explore)))

    @classmethod
    def as_function(cls, checkpoint: "Checkpoint", *_: object, **__: object) -> NoReturn:
        raise InputError(
            f"{checkpoint.source} trained a language model; export it, and load that folder with transformers"
        )

    @classmethod
    def starting_points(cls, checkpoint: "Checkpoint") -> dict[str, Policy]:
        """The model without its adapter. If training had a grammar, so has this, since that alone earns something."""
        module = checkpoint.module(checkpoint.names[0])
        is_constrained = module.training_settings.constrain
        settings = ModelSettings().over(_settings_of(module) | {"constrain": is_constrained})
        untrained = _policy(type(module)(model_config=module.model_config), settings)
        return {"untrained_constrained" if is_constrained else "untrained": untrained}

    @classmethod
    def export(
        cls, checkpoint: "Checkpoint", trained_in: Callable[[], EnvFactory], folder: Path, agent: str | None
    ) -> None:
        if agent:
            raise InputError("a language model has one adapter for all its seats, so agent has no effect")
        module, spec = checkpoint.module(checkpoint.names[0]), registry.find_spec(checkpoint.config["env"])
        arguments = (
            spec.parse(checkpoint.config["env_config"]).model_dump(mode="json", exclude_unset=True)
            if spec
            else {}
        )
        about = {
            "version": ABOUT_FORMAT,
            "env": spec and spec.id,
            "env_config": arguments,
            "settings": _settings_of(module),
        }
        model = module.model
        with claimed(folder):
            model.save(folder)
            replace_file(folder / ABOUT_FILE, to_json(about))


def prompted_arguments(experiment: Experiment) -> dict[str, Any]:
    """A language model learns from the prompts that it is evaluated on, though not from the same split."""
    spec = experiment.declared
    return {key: value for key, value in spec.final_arguments.items() if key != "split" and spec.is_text}


def _settings_of(module: Any, explore: bool = False) -> dict[str, Any]:
    """Gives a language module's settings, as `eval` takes them."""
    return dict(module.prompting) | dict(module.training_settings.decoding(explore=explore))


def _policy(module: Any, settings: ModelSettings) -> Policy:
    from rllib_envs.grpo.loading import best_device

    policy: Policy = module.to(best_device()).policy(settings.decoding(), prompting=settings)
    return policy
