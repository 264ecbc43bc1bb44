"""What the online and offline algorithms share: a network that reads numbers, and its checkpoints."""

import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
import numpy as np
from rich.console import Console

from rllib_envs.adapters.space_maps import Layout, SpaceMap
from rllib_envs.adapters.wrappers import Env
from rllib_envs.core.policy import Agent, MultiAgentPolicy, Policy
from rllib_envs.core.task import Lazy, role_of
from rllib_envs.experiments.algorithms import supported_settings as supported
from rllib_envs.experiments.algorithms.base import (
    Algorithm,
    default_settings,
    import_hook,
    plain_presets,
    tuned_part,
)
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.runs.store import claimed
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import replace_file
from rllib_envs.utils.imports import cause_of, import_named

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
    from rllib_envs.rllib.modules.mapped import LoadedPolicy

MODULES = "rllib_envs.rllib.modules."
DEFAULT_MODULE = "default_policy"
PPO_MODULE = f"{MODULES}basic:OrdinalModule"
SMALLEST_SIDE = 5  # a smaller board gets a CNN only if `conv_filters` asks for one
_SHARED = "shared"


class NumericAlgorithm(Algorithm):
    action_spaces: ClassVar[tuple[type, ...]] = (
        gym.spaces.Discrete,
        gym.spaces.MultiDiscrete,
        gym.spaces.Box,
    )
    needs_bounds: ClassVar[bool] = False  # on Box actions
    flat_actions: ClassVar[bool] = False  # whether it needs an action's choices joined into one
    # Its networks, each None if it has none of ours. A task's own module takes the place of PPO's alone.
    module: ClassVar[str | None] = PPO_MODULE
    masked_module: ClassVar[str | None] = f"{MODULES}basic:MaskedModule"
    image_catalog: ClassVar[str | None] = None
    model: ClassVar[tuple[str, ...]] = supported.ACTOR_CRITIC  # the settings that those networks read
    model_from: ClassVar[str | None] = (
        None  # the algorithm whose presets have its `model`, if that is another
    )

    @classmethod
    def defaults(cls, experiment: Experiment) -> dict[str, Any]:
        """They come from the nearest preset for the env and the algorithm, and otherwise from `defaults.toml`."""
        spec = experiment.declared

        def tuned_for(name: str) -> dict[str, Any]:
            presets = [each for each in plain_presets(spec.id, spec.task) if each.algorithm == name]
            if len(presets) > 1 and spec.game:
                presets.sort(key=lambda preset: _distance(preset, experiment))
            return default_settings(name) | (tuned_part(presets[0]) if presets else {})

        tuned = tuned_for(cls.name)
        if cls.model_from:
            tuned["model"] = tuned_for(cls.model_from).get("model", {})
        if spec.is_declared and spec.parse(experiment.env_config).uses_server():
            tuned["env_runners"] = tuned.get("env_runners", {}) | {"num_envs_per_env_runner": 1}
        return tuned if cls.module else tuned | {"model": {}}

    @classmethod
    def has_network_of(cls, other: type[Algorithm]) -> bool:
        return cls.module == getattr(other, "module", "")

    def supported_settings(self, config: "AlgorithmConfig") -> dict[str, Collection[str]]:
        """Someone else's module may read any key, unless it lists them."""
        module, model = config.rl_module_spec.module_class, self.experiment.model
        if hasattr(module, "check_model") and not self.experiment.start_from:
            module.check_model(model)
        fields = getattr(module, "model_fields", self.model if _is_ours(module) else tuple(model))
        return self.known_settings(self.experiment) | {"model": fields}

    def needs(self, config: "AlgorithmConfig") -> dict[str, str]:
        model, actions = self.experiment.model, self.first_map.action_space
        is_users = self.experiment.module or not self.module  # whose network may read any key
        is_box = isinstance(actions, gym.spaces.Box)
        return super().needs(config) | supported.unmet(
            (supported.CNN, is_users or self.has_cnn, "an image in the observation, and a CNN"),
            (supported.LSTM, is_users or model.get("use_lstm"), "model.use_lstm = true"),
            (supported.FUSION, is_users or is_box, "Box actions"),
            (supported.HEAD, model.get("head_fcnet_hiddens"), "model.head_fcnet_hiddens"),
            *(([f"{name}_kwargs"], model.get(name), f"model.{name}") for name in supported.INITIALISERS),
            (["free_log_std", "log_std_clip_param"], is_box, "Box actions"),
            (["ordinal_scales"], isinstance(actions, gym.spaces.MultiDiscrete), "MultiDiscrete actions"),
            (["grad_clip_by"], config.grad_clip, "training.grad_clip"),
        )

    # The network.

    @functools.cached_property
    def maps(self) -> dict[Agent, SpaceMap]:
        """How its module sees each agent's spaces."""
        experiment = self.experiment
        is_flat = experiment.actions == "flat" or self.flat_actions
        has_state = experiment.critic == "shared" and len(self.envs.agents) > 1
        return self.envs.space_maps(Layout(experiment.frames, is_flat, experiment.flatten, has_state))

    @property
    def first_map(self) -> SpaceMap:
        return next(iter(self.maps.values()))

    @functools.cached_property
    def module_ids(self) -> dict[Agent, str]:
        """Each agent's module. By default, agents share one if their names differ only in a number at the end."""
        chosen, roles = self.experiment.policies, self.experiment.declared.roles
        ids: dict[Agent, str] = {
            agent: {"shared": _SHARED, "separate": agent}.get(chosen or "", role_of(agent, roles))
            if agent
            else DEFAULT_MODULE
            for agent in self.maps
        }
        for name in set(ids.values()):
            first, *others = (agent for agent in ids if ids[agent] == name)
            if odd := next(
                (agent for agent in others if not self.maps[first].is_like(self.maps[agent])), None
            ):
                if chosen:
                    raise InputError(
                        f'{first} and {odd} have different spaces, so policies cannot be "shared"'
                    )
                ids |= {agent: str(agent) for agent in (first, *others)}
        return ids

    @property
    def maps_by_module(self) -> dict[str, SpaceMap]:
        return {name: self.maps[agent] for agent, name in self.module_ids.items()}

    @property
    def has_cnn(self) -> bool:
        images, filters = self.first_map.images, self.experiment.model.get("conv_filters")
        is_large = all(min(height, width) >= SMALLEST_SIDE for height, width, _ in images)
        return (
            bool(images) and not self.experiment.module and (is_large if filters is None else bool(filters))
        )

    def check_env(self) -> None:
        for each in self.maps.values():
            problem = f"{self.experiment.algorithm} cannot take {self.source_name}'s actions, {each.actions.env_space}"
            if not isinstance(each.action_space, self.action_spaces):
                raise InputError(
                    f"{problem}; it takes {' or '.join(kind.__name__ for kind in self.action_spaces)}"
                )
            if (
                self.needs_bounds
                and isinstance(each.action_space, gym.spaces.Box)
                and not each.action_space.is_bounded()
            ):
                raise InputError(f"{problem}; it needs bounds")
            if self.flat_actions and self.experiment.actions == "factored" and each.actions.is_joint:
                raise InputError(f'{self.experiment.algorithm} cannot take actions = "factored"')

    @property
    def source_name(self) -> str:
        return self.experiment.env

    def mask_settings(self) -> dict[str, int] | None:
        """What its module needs to find the mask, or None if there is none."""
        return {} if self.first_map.is_masked else None

    def module_class(self) -> Any:
        """None leaves the choice to the algorithm's config."""
        from ray.rllib.core.rl_module.rl_module import RLModule

        experiment, spec = self.experiment, (self.live or self.envs).spec
        if experiment.module:
            return import_hook(experiment.module, experiment.module_folder, "the module", RLModule)
        name: Lazy[type] | None = self.module
        if spec.module and self.module == PPO_MODULE:
            if any(each.is_rearranged for each in self.maps.values()) or experiment.changes_observations:
                raise InputError(
                    f"{spec.id}'s module reads its own spaces, so it takes no frames, flat actions, connectors, "
                    "scaled observations or shared critic"
                )
            name = spec.module
        elif self.mask_settings() is not None and not (name := self.masked_module):
            raise InputError(f"{experiment.algorithm} cannot keep to {spec.id}'s action mask; use PPO or DQN")
        return name and spec.load(name)

    def set_module(self, config: "AlgorithmConfig") -> None:
        """What is in the module's spec outlives a later call of `rl_module`."""
        from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
        from ray.rllib.core.rl_module.rl_module import RLModuleSpec

        if len({(each.is_masked, *each.images) for each in self.maps.values()}) > 1:
            raise InputError(
                f"{self.experiment.env}'s agents must have the same images, and all or none a mask; or set flatten = true"
            )
        model, module, defaults = dict(self.experiment.model), self.module_class(), DefaultModelConfig()
        known = [*vars(defaults), "ordinal_scales"] if module and _is_ours(module) else model
        supported.check_types("model", model, known, defaults)
        if module:
            fixed: dict[str, Any] = {
                **(self.mask_settings() or {}),
                "ordinal_scales": model.pop("ordinal_scales", []),
            }
            if self.first_map.actions.is_joint:  # a preset's scales are for the env's own actions
                fixed["ordinal_scales"] = []
            fixed |= {"state_size": size} if (size := self.first_map.state_size) else {}
            catalog = import_named(self.image_catalog) if self.has_cnn and self.image_catalog else None
            fixed |= {"images": self.first_map.images, "frames": self.first_map.frames} if catalog else {}
            config.rl_module(
                rl_module_spec=RLModuleSpec(module_class=module, catalog_class=catalog, model_config=fixed)
            )
            memory = {"lstm_cell_size": 64, "max_seq_len": 20} if model.get("use_lstm") else {}
            model = {"vf_share_layers": False} | memory | model
        if model:
            config.rl_module(model_config=model)

    def keep_maps(self, config: "AlgorithmConfig") -> None:
        from rllib_envs.adapters.space_maps import MAPS, maps_as_data

        config.learner_config_dict = {**config.learner_config_dict, MAPS: maps_as_data(self.maps_by_module)}

    def smoke_test(self, config: "AlgorithmConfig", console: Console) -> None:
        if self.experiment.module or self.has_cnn:
            self._try_module(config)
        super().smoke_test(config, console)

    def _try_module(self, config: "AlgorithmConfig") -> None:
        from rllib_envs.rllib.compat.noise import ray_output_to
        from rllib_envs.rllib.modules.acting import ModulePolicy
        from rllib_envs.rllib.modules.mapped import LoadedPolicy

        experiment, needed = self.experiment, config.learner_class.rl_module_required_apis()
        if lacking := [
            api.__name__ for api in needed if not issubclass(config.rl_module_spec.module_class, api)
        ]:
            raise InputError(
                f"the module {experiment.module} lacks {lacking[0]}, which {experiment.algorithm} needs"
            )
        spaces = {
            name: (each.observation_space, each.action_space) for name, each in self.maps_by_module.items()
        }
        try:
            for name, (observations, _) in spaces.items():
                with ray_output_to(None):  # RLlib warns about its own deprecated class
                    every = {policy: spaces.get(policy, spaces[name]) for policy in config.policies}
                    module = config.get_multi_rl_module_spec(spaces=every)[name].build()
                if module.is_stateful() and "use_lstm" not in self.model:
                    raise InputError(f"{experiment.algorithm} trains feed-forward modules only")
                LoadedPolicy(ModulePolicy(module, explore=True))(np.ones((2, *observations.shape)))
        except Exception as error:  # it is the user's code
            raise InputError(
                f"the module {experiment.module or 'with a CNN'} cannot act in {experiment.env}: {cause_of(error)}"
            ) from None

    # Its checkpoints.

    @classmethod
    def load_policy(
        cls,
        checkpoint: "Checkpoint",
        envs: EnvFactory,
        agents: Sequence[Agent],
        settings: ModelSettings,
        explore: bool,
    ) -> Policy:
        from rllib_envs.experiments.algorithms.trained import seated

        seats = seated(checkpoint, envs, agents, explore)
        return envs.for_numbers(seats[None] if None in seats else MultiAgentPolicy(seats))

    @classmethod
    def as_function(
        cls,
        checkpoint: "Checkpoint",
        trained_in: Callable[[], EnvFactory],
        agent: str | None,
        explore: bool,
        env: Env | None,
    ) -> "LoadedPolicy":
        from rllib_envs.experiments.algorithms.trained import standalone

        return standalone(checkpoint, trained_in, agent, explore, env)

    @classmethod
    def export(
        cls, checkpoint: "Checkpoint", trained_in: Callable[[], EnvFactory], folder: Path, agent: str | None
    ) -> None:
        from rllib_envs.experiments.algorithms.onnx_files import onnx_files

        files = onnx_files(checkpoint, trained_in, agent)
        with claimed(folder):
            for name, content in files.items():
                replace_file(folder / name, content)


def _is_ours(module: type) -> bool:
    return module.__module__.startswith("rllib_envs.")


def _distance(preset: Experiment, experiment: Experiment) -> tuple[bool, int]:
    """A preset is nearer if it is of the same kind, and then if its action has a more similar number of parts."""
    spec = experiment.declared
    kinds = [spec.parse(each.env_config).preset_kind() for each in (preset, experiment)]
    parts = [len(spec.make_game(each.env_config, 1).choices) for each in (preset, experiment)]
    return kinds[0] != kinds[1], abs(parts[0] - parts[1])
