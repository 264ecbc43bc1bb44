"""`GRPOConfig`."""

import os
from typing import Any, Self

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
    policy_resolver = "rllib_envs.experiments.algorithms.language:policy_in_training"

    def __init__(self, algo_class: Any = None) -> None:
        from rllib_envs.grpo.algorithm import GRPO  # which needs this class

        super().__init__(algo_class=algo_class or GRPO)
        for key, default in Training():
            setattr(self, key, default)
        self.language_model_config: dict[str, Any] = {}
        self.prompt_config: dict[str, Any] = {}
        self.env_runner_cls, self.num_env_runners, self.num_envs_per_env_runner = GroupRunner, 0, 128
        self.create_env_on_local_worker = True  # for callbacks that play; its model is loaded only if they do
        self.batch_mode, self.episodes_to_numpy = "complete_episodes", False
        self.add_default_connectors_to_env_to_module_pipeline = False
        self.add_default_connectors_to_module_to_env_pipeline = False
        self.add_default_connectors_to_learner_pipeline = False
        self.evaluation_config = {"explore": False}
        self.evaluation_sample_timeout_s = _SECONDS_FOR_A_SAMPLE
        self._dont_auto_sync_env_runner_states = (
            True  # there are no connectors, and weights go with each sample
        )

    def language_model(self, name: str | os.PathLike[str] | None = None, **settings: Any) -> Self:
        """Choose the model and its adapter.

        Args:
            name: A Hugging Face causal model, by its name or folder.
            **settings: `revision`, `lora_rank`, `lora_alpha`, `lora_layers`, `lora_modules`, `cache_mib`
                and `whitened_directions`, which are the keys of `[model]` in an experiment file.
        """
        refuse_unknown("model setting", settings, Model.model_fields)
        self.language_model_config |= settings | ({} if name is None else {"name": _placed(name)})
        return self

    def prompting(self, **settings: Any) -> Self:
        """Choose what the model is sent beside each observation.

        Args:
            **settings: `system`, `examples` and `history`, which are the keys of `[prompt]` in an experiment file.
        """
        refuse_unknown("prompt setting", settings, Prompting.model_fields)
        if isinstance(settings.get("examples"), str | os.PathLike):  # workers may not have the file
            settings["examples"] = Prompting.parse({"examples": settings["examples"]}, "prompting").examples
        self.prompt_config |= settings
        return self

    def training(self, **settings: Any) -> Self:
        """Set how the model is trained. Settings of RLlib's other algorithms, such as batch sizes, are refused.

        Args:
            **settings: The keys of `[training]` in an experiment file, such as `groups`, `group_size` and `lr`.
        """
        own = lower_keys(settings)
        if isinstance(own.get("model"), dict) or "optimizer" in own:  # RLlib's own, as it reads a config back
            return super().training(**own)  # type: ignore[no-any-return]
        refuse_unknown("training setting", own, Training.model_fields)
        for key, value in own.items():
            setattr(self, key, _placed(value) if key in POLICIES else value)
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
    def _model_config_auto_includes(self) -> dict[str, Any]:
        """So that a checkpoint's module plays by itself, as it was trained to."""
        if "name" not in self.language_model_config:
            return {}
        return {
            "version": FORMAT,
            "model": self.language_model_config,
            "prompt": self.prompt_config,
            "training": {key: getattr(self, key) for key in Training.model_fields},
        }


def _placed(name: Any) -> Any:
    """Tune runs each trial in a folder of its own, so a path is made absolute."""
    is_path = isinstance(name, str | os.PathLike) and os.path.exists(os.path.expanduser(name))
    return os.path.abspath(os.path.expanduser(name)) if is_path else name
