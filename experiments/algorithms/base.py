"""What training and evaluation ask of an experiment's algorithm, whatever its family."""

import difflib
import functools
import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from rich.console import Console

from rllib_envs import registry
from rllib_envs.adapters.wrappers import Env
from rllib_envs.core.policy import Agent, Policy
from rllib_envs.core.task import Lazy, Recording
from rllib_envs.experiments.algorithms import supported_settings as supported
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.spec.experiment import TUNED, Experiment
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.files import read_toml
from rllib_envs.utils.imports import import_named

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
    from rllib_envs.rllib.modules.mapped import LoadedPolicy

SECTIONS = ("training", "env_runners", "learners", "model")  # the tables that hold RLlib's settings


class Algorithm(ABC):
    """A subclass for each of RLlib's algorithms says what differs within its family."""

    name: ClassVar[str]
    family: ClassVar[str]
    config_class: ClassVar[Lazy[type]]
    training: ClassVar[tuple[str, ...]]  # the arguments of its `training` that have an effect
    plays_as: ClassVar[str | None] = None  # the kind of language model that its checkpoints are, if any
    reuses_processes: ClassVar[bool] = True  # whether a trial may take over the process of the one before

    def __init__(self, experiment: Experiment, envs: EnvFactory, live: EnvFactory | None) -> None:
        """It learns from `envs`, and its policy is evaluated in `live`."""
        self.experiment, self.envs, self.live = experiment, envs, live

    # Its settings.

    @classmethod
    def defaults(cls, experiment: Experiment) -> dict[str, Any]:
        """What an experiment gets where it leaves out `steps`, `training` and the like."""
        return default_settings(cls.name)

    @classmethod
    def default_arguments(cls, experiment: Experiment) -> dict[str, Any]:
        """The same for its env's arguments."""
        spec = experiment.declared
        return (
            spec.settings.parse(experiment.env_config, spec.id).training_defaults()
            if spec.is_declared
            else {}
        )

    @classmethod
    def has_network_of(cls, other: "type[Algorithm]") -> bool:
        """Whether settings of `[model]` that were for the other are for this one too."""
        return cls.family == other.family

    @classmethod
    def refuse_misspelt(cls, experiment: Experiment) -> None:
        """Refuses what is plainly a slip of the pen, without the seconds that importing RLlib takes."""
        known = cls.known_settings(experiment)
        searched = [key.lower().split(".")[:2] for key in experiment.search.space]
        for section, names in known.items():
            for key in (*getattr(experiment, section), *(key[-1] for key in searched if key[0] == section)):
                if key not in names and difflib.get_close_matches(key, names, cutoff=0.85):
                    raise unknown(f"{section} setting", key, names)

    @classmethod
    @abstractmethod
    def known_settings(cls, experiment: Experiment) -> dict[str, Collection[str]]:
        """For each of RLlib's sections, the settings that can have an effect, as far as is known without a config."""

    def supported_settings(self, config: "AlgorithmConfig") -> dict[str, Collection[str]]:
        return self.known_settings(self.experiment)

    def chosen_settings(self) -> Iterator[tuple[str, str, Any]]:
        """Yields each section, key and value that the user chose, and not a preset or the run that it starts from."""
        inherited = self.defaults(self.experiment)
        for section in SECTIONS:
            if section != "model" or not self.experiment.start_from:
                for key, value in getattr(self.experiment, section).items():
                    if value != inherited.get(section, {}).get(key):
                        yield section, key, value

    def refuse_unsupported(self, config: "AlgorithmConfig") -> None:
        """Refuses what can never have an effect on this algorithm and module, unless it only restates a default."""
        supported.refuse_others(
            self.experiment, self.chosen_settings(), self.supported_settings(config), config
        )

    def idle_settings(self, config: "AlgorithmConfig") -> dict[str, str]:
        """Those that another setting, or the env, leaves without effect; each with what it needs."""
        needs = self.needs(config)
        idle = {
            f"{section}.{key}": needs[key]
            for section, key, value in self.chosen_settings()
            if key in needs and (value or section != "model")
        }
        keys = supported.idle_keys(self.experiment) | self.envs.idle_settings() | self.idle_keys()
        return idle | {
            key: need for key, need in keys.items() if need and supported.is_set(self.experiment, key)
        }

    def needs(self, config: "AlgorithmConfig") -> dict[str, str]:
        """RLlib's settings that would have no effect as things stand, each with what it needs."""
        return supported.resource_needs(config)

    def idle_keys(self) -> dict[str, str]:
        """The same for the experiment's own keys. An empty need takes back one that the env gave."""
        return {
            "fast": "PPO, DQN or SAC",
            **dict.fromkeys(("frames", "normalize", "connectors"), "an online algorithm"),
            "critic": "PPO, APPO or IMPALA, and an env with several agents",
            "actions": "an action of several choices",
            "prompt": "GRPO",
            "live_env": "an offline algorithm",
        }

    # Training.

    @classmethod
    def with_inputs(cls, experiment: Experiment, record: "Recorder") -> Experiment:
        """The experiment, with anything that has to be made or fetched before it can be planned."""
        return experiment

    def completed(self, console: Console) -> Experiment:
        """The experiment, with what only its env or its data can tell."""
        return self.envs.completed()

    def check_env(self) -> None:
        """Refuses an env that it cannot train on. This needs no Ray."""

    def preloading(self) -> str | None:
        """How trials' processes can get ready while the driver imports RLlib: `import`, `compile`, or not at all."""
        return None

    @abstractmethod
    def build_config(self) -> "AlgorithmConfig": ...

    def size_iterations(self, config: "AlgorithmConfig", steps: int, cpus: int) -> None:
        """Makes a trial's iterations about this long. `cpus` is its share of a node, should it have use for that."""

    def smoke_test(self, config: "AlgorithmConfig", console: Console) -> None:
        """Meets any mistake that would otherwise show only in a trial."""
        self.envs.smoke_test(console)

    def named_policies(self) -> dict[str, Sequence[Agent]]:
        """The other policies that training plays, each with its seats."""
        return {}

    def new_config(self) -> "AlgorithmConfig":
        return (
            import_named(self.config_class) if isinstance(self.config_class, str) else self.config_class
        )()

    def apply_settings(self, config: "AlgorithmConfig") -> None:
        """Applies the experiment's tables, hooks and starting weights."""
        from ray.rllib.callbacks.callbacks import RLlibCallback

        from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
        from rllib_envs.experiments.algorithms.configs import add_callback
        from rllib_envs.rllib.hooks import add_hook

        experiment, folder = self.experiment, self.experiment.module_folder
        config.env_runners(num_env_runners=0)
        if (
            not experiment.learners
        ):  # APPO's and IMPALA's remote learner drops the batches that come while it is busy
            config.learners(num_learners=0)
        sections = {
            "training": {key: experiment.schedule(value) for key, value in experiment.training.items()},
            "env_runners": experiment.env_runners,
            "learners": experiment.learners,
        }
        for name, settings in sections.items():
            methods = (getattr(owner, name) for owner in type(config).__mro__ if hasattr(owner, name))
            known = {key for method in methods for key in inspect.signature(method).parameters}
            supported.check_types(
                name, settings, known | {*(self.training if name == "training" else ())}, config
            )
        self.set_module(config)
        if experiment.start_from:
            start = Checkpoint(experiment.start_from)
            add_hook(config, "start_from_weights", weights=start.weights(), filters=start.filter_states())
        for name in experiment.callbacks:
            add_callback(config, import_hook(name, folder, "the callback", RLlibCallback))
        if experiment.learner:
            base = config.get_default_learner_class()
            config.learners(learner_class=import_hook(experiment.learner, folder, "the learner", base))
        try:
            for name, settings in sections.items():
                getattr(config, name)(**settings)
        except (ValueError, TypeError, AssertionError) as error:
            raise InputError(f"RLlib refuses these settings: {error}") from None
        evaluation = experiment.evaluation
        config.evaluation(
            evaluation_interval=evaluation.interval or None, evaluation_duration=evaluation.episodes
        )

    def set_module(self, config: "AlgorithmConfig") -> None:
        """Chooses the network, where the config does not bring its own."""

    def add_extras(self, config: "AlgorithmConfig") -> "AlgorithmConfig":
        """Adds kept transcripts, and whatever the task's own tables ask for."""
        from rllib_envs.callbacks import Transcripts
        from rllib_envs.experiments.algorithms.configs import add_callback

        if self.experiment.transcripts:
            add_callback(config, Transcripts)
        for section in self.experiment.sections().values():
            import_named(section.configure)(config, **dict(section))
        return config

    # Its checkpoints.

    @classmethod
    @abstractmethod
    def load_policy(
        cls,
        checkpoint: "Checkpoint",
        envs: EnvFactory,
        agents: Sequence[Agent],
        settings: ModelSettings,
        explore: bool,
    ) -> Policy:
        """Seats a checkpoint as these agents of an env, which need not be the one that it was trained in."""

    @classmethod
    @abstractmethod
    def as_function(
        cls,
        checkpoint: "Checkpoint",
        trained_in: Callable[[], EnvFactory],
        agent: str | None,
        explore: bool,
        env: Env | None,
    ) -> "LoadedPolicy":
        """Gives a checkpoint to a caller who has the env."""

    @classmethod
    def starting_points(cls, checkpoint: "Checkpoint") -> dict[str, Policy]:
        """More baselines for a run's table, which show where its training began."""
        return {}

    @classmethod
    @abstractmethod
    def export(
        cls, checkpoint: "Checkpoint", trained_in: Callable[[], EnvFactory], folder: Path, agent: str | None
    ) -> None:
        """Writes the policy for other libraries into this folder, which is claimed only once nothing can fail."""


class Recorder(Protocol):
    def __call__(self, recording: Recording) -> Path:
        """Records a dataset that the run will keep as its own, and gives its folder for now."""


def default_settings(name: str) -> dict[str, Any]:
    return dict(read_toml(Path(__file__).with_name("defaults.toml")).get(name, {}))


@functools.cache
def plain_presets(env: str, task: str) -> list[Experiment]:
    """The env's presets, but for those that build on another by adding memory or a table of the task's."""
    files = registry.tasks()[task].preset_files().values()
    presets = (Experiment.parse(read_toml(path), str(path)) for path in files)
    return [
        each
        for each in presets
        if each.env == env and not each.model_extra and not each.model.get("use_lstm")
    ]


def tuned_part(experiment: Experiment) -> dict[str, Any]:
    return experiment.model_dump(include={*TUNED}, exclude_unset=True)


def import_hook(name: str, folder: object, kind: str, base: type = object) -> Any:
    """Loads a class that a file names. Code beside the file is pickled whole, so workers need no path to it."""
    from ray import cloudpickle

    hook = import_named(name, folder, kind)
    if not isinstance(hook, type) or not issubclass(hook, base):
        raise InputError(
            f"{kind} {name} is not a " + ("class" if base is object else f"subclass of {base.__name__}")
        )
    for module_name, module in sys.modules.copy().items():  # at once, since other threads import too
        if folder and "." not in module_name and module_name not in ("rllib_envs", "__main__"):
            source = getattr(getattr(module, "__spec__", None), "origin", None)
            if source in (f"{folder}/{module_name}.py", f"{folder}/{module_name}/__init__.py"):
                cloudpickle.register_pickle_by_value(module)
    try:
        cloudpickle.dumps(hook)
    except Exception as error:  # whatever the code's own objects raise
        raise InputError(f"{kind} {name} cannot be sent to Ray's workers: {error}") from None
    return hook
