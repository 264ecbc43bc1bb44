"""One of RLlib's checkpoints, from a run or from anyone's `Tuner`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rllib_envs import registry
from rllib_envs.adapters.space_maps import MAPS, SpaceMap, maps_from_data
from rllib_envs.adapters.user_agents import agent_name
from rllib_envs.adapters.wrappers import WrapperState
from rllib_envs.experiments.algorithms.numeric import DEFAULT_MODULE
from rllib_envs.experiments.runs import checkpoints, pickles
from rllib_envs.experiments.runs.checkpoints import CLASS_FILE, CONNECTORS, MODULES_IN_CHECKPOINT
from rllib_envs.experiments.runs.store import best_checkpoint, is_run, open_run, trials_in
from rllib_envs.experiments.runs.trials import Trial
from rllib_envs.experiments.spec.experiment import Experiment, Source
from rllib_envs.experiments.spec.identity import digest
from rllib_envs.rllib.compat.filters import filters_in
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.compat.private import has_connectors
from rllib_envs.rllib.compat.restoring import WRAPPERS
from rllib_envs.rllib.policy_mapping import EpisodeStub
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import digest_of
from rllib_envs.utils.imports import add_to_path
from rllib_envs.utils.storage import local

# These build the env that their config names.
_FROM_SOURCE = (
    "rllib_envs.adapters.user_env:FlatEnv",
    "rllib_envs.adapters.user_agents:FlatMultiAgentEnv",
    "rllib_envs.adapters.user_env:UserTextEnv",
)


class Checkpoint:
    """It runs no code that it names, unless this user made it or has chosen to trust it."""

    def __init__(self, source: Source, name: Source | None = None, seed: int | None = None) -> None:
        self.source, self.path = source, _find(local(source), name, seed).resolve()
        checkpoints.require_undamaged(self.path)
        run = next((folder for folder in self.path.parents[:2] if is_run(folder)), None)
        self.experiment = open_run(run).experiment_of(Trial(self.path.parent)) if run else None
        modules = self._read(MODULES_IN_CHECKPOINT / CLASS_FILE, is_inert=True)
        self.names: list[str] = sorted(modules["ctor_args_and_kwargs"][1]["rl_module_specs"])

    @functools.cached_property
    def is_trusted(self) -> bool:
        if is_trusted := checkpoints.is_trusted(self.path):
            add_to_path(self.experiment.module_folder if self.experiment else Path.cwd())
        return is_trusted

    def _read(self, name: str | Path, needs_all: bool = True, is_inert: bool = False) -> Any:
        """With `is_inert`, code is left alone even if it is trusted, since it may not be installed."""
        content = pickles.read(
            self.path / name, lambda: not is_inert and self.is_trusted, needs_all and not is_inert
        )
        if not isinstance(content, dict):
            raise InputError(f"{self.path / name} is damaged: it is not what RLlib writes")
        return content

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        """The algorithm's settings, with a `Foreign` for any code. One that was cut down to its weights has none."""
        is_kept = (self.path / CLASS_FILE).is_file()
        return self._read(CLASS_FILE, is_inert=True)["ctor_args_and_kwargs"][0][0] if is_kept else {}

    @functools.cached_property
    def policy_id(self) -> str:
        """Covers the weights, and the state of whatever stands between them and the env."""
        files = [*checkpoints.weight_files(self.path).values(), *self.path.glob(f"{WRAPPERS}.pkl")]
        files += sorted((self._connectors_home / CONNECTORS[0]).glob("*/state.pkl"))
        return digest([*map(digest_of, files)], self.wrappers)

    def weights(self) -> dict[str, Any]:
        return {name: self._read(path) for name, path in checkpoints.weight_files(self.path).items()}

    @property
    def wrappers(self) -> list[str]:
        is_flat = getattr(self.config.get("env"), "name", None) in _FROM_SOURCE
        return list(self.config["env_config"].get("wrappers", ())) if is_flat else []

    def wrapper_state(self) -> WrapperState | None:
        return self._read(f"{WRAPPERS}.pkl")["state"] if (self.path / f"{WRAPPERS}.pkl").is_file() else None

    def space_map(self, name: str) -> SpaceMap | None:
        return maps_from_data(self.config.get("learner_config_dict", {}).get(MAPS, ())).get(name)

    def env_experiment(self) -> Experiment:
        """An experiment with the env that this was trained in."""
        if self.experiment:
            return self.experiment.live()
        env, arguments = self.config.get("env"), dict(self.config.get("env_config", {}))
        env = env.name if isinstance(env, pickles.Foreign) else env
        fields = {"env": env, "env_config": arguments, "module_folder": Path.cwd()}
        if env in _FROM_SOURCE:
            fields = {
                "env": arguments["name"],
                "env_config": arguments["arguments"],
                "module_folder": arguments["folder"],
            }
            fields |= {key: arguments[key] for key in arguments.keys() & {"wrappers", "max_episode_steps"}}
        name = fields["env"]
        if (
            not isinstance(name, str)
            or name.startswith("__main__:")
            or not (registry.find_spec(name) or registry.is_user_env(name))
        ):
            raise InputError(
                f"{self.path} was trained on {env!r}, which only its own program can build; "
                "name the env, as in: eval ENV --policy CHECKPOINT"
            )
        experiment = Experiment.parse(fields, str(self.path)).resolved()
        return experiment if self.is_trusted else experiment.untrusted(self.path)

    def module(self, name: str) -> Any:
        return self._rebuilt(MODULES_IN_CHECKPOINT / name, needs_all=True)

    @property
    def _connectors_home(self) -> Path:
        return self.path / "env_runner" if (self.path / "env_runner").is_dir() else self.path

    def pipelines(self) -> list[Any]:
        """The connectors before the module, and those after it."""
        return [self._rebuilt(self._connectors_home / name, needs_all=False) for name in CONNECTORS]

    def filter_states(self) -> list[Any]:
        """The statistics of the filters that it was trained behind."""
        filters = filters_in(self.pipelines()[0]) if has_connectors(self.config) else []
        return [each.get_state() for each in filters]

    def _rebuilt(self, folder: Path, needs_all: bool) -> Any:
        """Does what RLlib's `from_checkpoint` does, with our own reader."""

        def restore(part: Any, home: Path) -> None:
            for name, inner in part.get_checkpointable_components():
                if (self.path / home / name).is_dir():
                    restore(inner, home / name)
            part.set_state(self._read(home / f"{part.STATE_FILE_NAME}.pkl"))

        stored = self._read(folder / CLASS_FILE, needs_all)
        arguments, keywords = stored["ctor_args_and_kwargs"]
        with ray_output_to(None):  # RLlib warns about its own deprecated class
            restore(built := stored["class"](*arguments, **keywords), folder)
        return built

    def agents(self) -> dict[str, Any]:
        """The ids that its agents had, by their names here. There are none if it had one agent."""
        pipeline = self._connectors_home / CONNECTORS[0]
        if self.names == [DEFAULT_MODULE] or not pipeline.is_dir():
            return {}
        spaces = self._read(pipeline / CLASS_FILE, is_inert=True)["ctor_args_and_kwargs"][0][0]
        return {agent_name(agent): agent for agent in getattr(spaces, "spaces", ())}

    def module_of(self, agent: str) -> str | None:
        """The module that the config gives this agent."""
        mapping = self.config.get("policy_mapping_fn")
        if isinstance(mapping, pickles.Foreign) and self.is_trusted:
            mapping = self._read(CLASS_FILE)["ctor_args_and_kwargs"][0][0]["policy_mapping_fn"]
        try:
            name = mapping and mapping(self.agents().get(agent, agent), EpisodeStub())
        except InputError:
            raise
        except (LookupError, AttributeError, TypeError, ValueError):  # it is the user's code
            return None
        return name if name in self.names else None


def _find(run: Path, checkpoint: Source | None, seed: int | None) -> Path:
    if checkpoint is None:
        is_checkpoint = (run / MODULES_IN_CHECKPOINT).is_dir() and not is_run(run)
        return run if is_checkpoint else best_checkpoint(run, seed)
    trials = [trial.path for trial in trials_in(run) if seed in (None, trial.seed)]
    places = {(folder / checkpoint).resolve() for folder in (Path(), run, *trials)}
    found = [place for place in places if (place / MODULES_IN_CHECKPOINT).is_dir()]
    if len(found) != 1:
        raise InputError(
            f"{len(found)} checkpoints in {run} match {str(checkpoint)!r}; give its path, or seed="
        )
    return found[0]
