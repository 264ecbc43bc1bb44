"""`GRPOConfig`."""

import os
from typing import Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_envs import registry
from rllib_envs.core.settings import lower_keys
from rllib_envs.grpo.learner import GRPOLearner
from rllib_envs.grpo.module import FORMAT, LanguageModule
from rllib_envs.grpo.runner import GroupRunner
from rllib_envs.grpo.settings import POLICIES, Model, Training, idle_settings
from rllib_envs.text.chat import Prompting
from rllib_envs.utils.errors import InputError, refuse_unknown

_SECONDS_FOR_A_SAMPLE = 7 * 24 * 3600.0  # RLlib drops one that takes over two minutes


class GRPOConfig(AlgorithmConfig):
    """The config of `GRPO`. Name a text env with `environment`, and a model with `language_model`.

    Everything else of RLlib's works as usual: `env_runners`, `learners`, `evaluation` and `callbacks`.

    Args:
        algo_class: A subclass of `GRPO` to build.
    """

    # From a policy's name, this config and some agents, to the policy. It is loaded only if one is named.
    policy_resolver = "rllib_envs.experiments.evaluation.policies:policy_in_training"
    module_folder: str | None = None  # where the module of such a policy is looked for

    def __init__(self, algo_class: type | None = None) -> None:
        from rllib_envs.grpo.algorithm import GRPO  # which needs this class

        super().__init__(algo_class=algo_class or GRPO)
        for key, default in Training():
            setattr(self, key, default)
        self.language_model_config: dict[str, object] = {}
        self.prompt_config: dict[str, object] = {}
        self.env_runner_cls, self.num_env_runners, self.num_envs_per_env_runner = GroupRunner, 0, 128
        self.create_env_on_local_worker = True  # for callbacks that play; its model is loaded only if they do
        self.batch_mode, self.episodes_to_numpy = "complete_episodes", False
        self.add_default_connectors_to_env_to_module_pipeline = False
        self.add_default_connectors_to_module_to_env_pipeline = False
        self.add_default_connectors_to_learner_pipeline = False
        self.evaluation_config = {"explore": False}
        self.evaluation_sample_timeout_s = _SECONDS_FOR_A_SAMPLE
        # There are no connectors, and the weights go with each request for episodes.
        self._dont_auto_sync_env_runner_states = True

    def language_model(self, name: str | os.PathLike[str] | None = None, **settings: object) -> Self:
        """Choose the model and its adapter.

        Args:
            name: A Hugging Face causal model, by its name or folder.
            **settings: `revision`, `lora_rank`, `lora_alpha`, `lora_layers`, `lora_modules`, `cache_mib`
                and `whitened_directions`, which are the keys of `[model]` in an experiment file.
        """
        refuse_unknown("model setting", settings, Model.model_fields)
        self.language_model_config |= settings | ({} if name is None else {"name": _absolute(name)})
        return self

    def prompting(self, **settings: object) -> Self:
        """Choose what the model is sent beside each observation.

        Args:
            **settings: `system`, `examples`, `history` and `chat_template_kwargs`, which are the keys of
                `[prompt]` in an experiment file.
        """
        refuse_unknown("prompt setting", settings, Prompting.model_fields)
        if isinstance(settings.get("examples"), str | os.PathLike):  # workers may not have the file
            settings["examples"] = Prompting.parse({"examples": settings["examples"]}, "prompting").examples
        self.prompt_config |= settings
        return self

    def training(self, **settings: object) -> Self:
        """Set how the model is trained. Settings of RLlib's other algorithms, such as batch sizes, are refused.

        Args:
            **settings: The keys of `[training]` in an experiment file, such as `groups`, `group_size` and `lr`.
        """
        given = lower_keys(settings)
        if isinstance(given.get("model"), dict) or "optimizer" in given:  # as RLlib reads a config back
            return super().training(**given)  # type: ignore[no-any-return]
        refuse_unknown("training setting", given, Training.model_fields)
        for key, value in given.items():
            setattr(self, key, _absolute(value) if key in POLICIES else value)
        return self

    def training_settings(self) -> Training:
        return Training.parse({key: getattr(self, key) for key in Training.model_fields}, "training")

    def model_settings(self) -> Model:
        if "name" not in self.language_model_config:
            raise InputError("GRPO needs a model: set model.name, or call config.language_model(NAME)")
        return Model.parse(self.language_model_config, "model")

    def validate(self) -> None:
        model, training = self.model_settings(), self.training_settings()
        Prompting.parse(self.prompt_config, "prompt")
        if (spec := registry.find_spec(self.env)) and spec.game:
            raise InputError(f"GRPO trains on text envs, and {spec.id} is numeric")
        if model.cache_mib and not model.lora_layers:
            raise InputError(
                f"model.cache_mib has no effect here; it needs {idle_settings(model, training)['model.cache_mib']}"
            )
        if self.is_multi_agent:
            raise InputError(
                "GRPO trains one model in every seat; leave multi_agent alone, and see training.opponent"
            )
        if self.num_gpus_per_learner and self.num_env_runners and not self.num_gpus_per_env_runner:
            raise InputError(
                "the remote runners would sample on a CPU while the learner has a GPU; set "
                "env_runners.num_gpus_per_env_runner, or num_env_runners = 0 to sample on the learners' GPUs"
            )
        super().validate()

    @property
    def evaluates_late(self) -> bool:
        """A model that leans on a grammar would at first only babble without it, which takes minutes."""
        settings = self.training_settings()
        return settings.constrain and not settings.constrain_evaluation

    def get_default_learner_class(self) -> type:
        return GRPOLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=LanguageModule)

    @property
    def _model_config_auto_includes(self) -> dict[str, object]:
        """The module stores these settings, so that a checkpoint plays as it was trained to."""
        if "name" not in self.language_model_config:
            return {}
        return {
            "version": FORMAT,
            "model": self.language_model_config,
            "prompt": self.prompt_config,
            "training": {key: getattr(self, key) for key in Training.model_fields},
        }


def _absolute(name: object) -> object:
    """Tune runs each trial in a folder of its own, so a path is made absolute."""
    if isinstance(name, str | os.PathLike) and os.path.exists(path := os.path.expanduser(name)):
        return os.path.abspath(path)
    return name
