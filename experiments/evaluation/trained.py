"""Policies from checkpoints."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModule

from rllib_envs import registry
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.adapters.space_maps import MAPS, Layout, SpaceMap
from rllib_envs.adapters.user_agents import UserAgents
from rllib_envs.adapters.user_env import UserEnv
from rllib_envs.core.policy import MultiAgentPolicy, Policy
from rllib_envs.experiments.algorithms.language_models import ModelSettings, warn_of_other_prompts
from rllib_envs.experiments.algorithms.table import ALGORITHMS, Algorithm
from rllib_envs.experiments.evaluation.env_setup import EnvSetup, Spaces, Wrapped
from rllib_envs.experiments.runs.checkpoints import (
    MODULES_IN_CHECKPOINT,
    module_names,
    naming_absent_code,
    require_undamaged,
    stored_config,
)
from rllib_envs.experiments.runs.store import Run, best_checkpoint, is_run, open_run, trials_in
from rllib_envs.experiments.runs.trials import Trial
from rllib_envs.experiments.spec.experiment import Experiment, Source
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.compat.private import has_connectors
from rllib_envs.rllib.fast.fallback import EpisodeStub
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.rllib.modules.connected import ConnectedPolicy
from rllib_envs.rllib.modules.mapped import LoadedPolicy, Mapped
from rllib_envs.text.numeric_form import InWords, NumericForm
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.imports import add_to_path, import_named
from rllib_envs.utils.storage import local


class Checkpoint:
    """One of RLlib's, from a run or from anyone's `Tuner`. It is made of pickles, so it can run code."""

    def __init__(self, source: Source, name: Source | None = None, seed: int | None = None) -> None:
        self.path = _find_checkpoint(local(source), name, seed).resolve()
        require_undamaged(self.path)
        run = next((folder for folder in self.path.parents[:2] if is_run(folder)), None)
        self.experiment = _variant_of(open_run(run), Trial(self.path.parent)) if run else None
        add_to_path(self.experiment.module_folder if self.experiment else Path.cwd())
        self.names = module_names(self.path)

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        return stored_config(self.path)

    @property
    def wrappers(self) -> Sequence[str]:
        if self.config.get("env") is not UserEnv:
            return ()
        add_to_path(self.config["env_config"]["folder"])
        return list(self.config["env_config"].get("wrappers", ()))

    def env_experiment(self) -> Experiment:
        """An experiment with the env that this was trained in."""
        if self.experiment:
            return self.experiment.live()
        env, arguments, folder = self.config.get("env"), dict(self.config.get("env_config", {})), Path.cwd()
        if env in (UserEnv, UserAgents):
            env, arguments, folder = arguments["name"], arguments["arguments"], arguments["folder"]
        elif isinstance(env, type) and env.__module__ != "__main__":
            env = f"{env.__module__}:{env.__qualname__}"
        if not (isinstance(env, str) and (registry.find_spec(env) or registry.is_user_env(env))):
            raise InputError(
                f"{self.path} was trained on {env!r}, which only its own program can build; "
                "name the env, as in: eval ENV --policy CHECKPOINT"
            )
        return Experiment.parse(
            {"env": env, "env_config": arguments, "module_folder": folder}, str(self.path)
        )

    def module(self, name: str) -> Any:
        with ray_output_to(None), naming_absent_code(self.path):  # RLlib warns about its own deprecated class
            return RLModule.from_checkpoint(self.path / MODULES_IN_CHECKPOINT / name)

    @property
    def algorithm(self) -> Algorithm:
        """One that the table lacks is played as PPO is."""
        if "language_model_config" in self.config:
            return ALGORITHMS["GRPO"]
        return ALGORITHMS.get(self.experiment.algorithm if self.experiment else "", ALGORITHMS["PPO"])

    def policy(self, name: str, explore: bool = False) -> Any:
        return import_named(self.algorithm.policy)(self, name, explore=explore)

    def space_map(self, name: str) -> SpaceMap | None:
        """The one that a module was trained behind. Version 0.1.0 stored none, and a dataset still has its own."""
        stored = dict(self.config.get("learner_config_dict", {}).get(MAPS, ())).get(name)
        if not stored and self.experiment and self.experiment.is_offline:
            with contextlib.suppress(InputError):  # the dataset may have gone
                return EnvSetup(self.experiment).maps[None]
        return stored

    def seat_of(self, agent: str) -> str | None:
        """The module that the config gives this agent."""
        with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
            if (name := self.config["policy_mapping_fn"](agent, EpisodeStub("0" * 32))) in self.names:
                return str(name)
        return None

    def module_name(self, setup: EnvSetup, agent: str | None) -> str:
        role = setup.role_of(agent)
        if self.names == [DEFAULT_MODULE_ID]:
            trained = registry.find_spec(self.config.get("env"))
            roles = (
                trained.given(self.config["env_config"]).roles
                if trained and trained.game
                else trained and trained.roles
            )
            own_role = next(iter(roles or ()), setup.role_of(setup.agents[0]))
            if agent and role != own_role and setup.spec.is_declared:
                raise InputError(
                    f"{self.path} has one policy, for the {own_role}, so the {agent} needs another policy"
                )
            return str(DEFAULT_MODULE_ID)
        for name in (agent, role):
            if name in self.names:
                return str(name)
        if name := self.seat_of(agent or role or ""):
            return name
        raise InputError(
            f"{self.path} has the policies {', '.join(self.names)}, and none for {agent or setup.spec.id}"
        )


def _variant_of(run: Run, trial: Trial) -> Experiment:
    settings = dict(enumerate(run.variants())).get(trial.variant or 0)
    return run.experiment.overridden(settings) if settings else run.experiment


def module_policy(checkpoint: Checkpoint, name: str, explore: bool = False) -> Policy:
    module, config = checkpoint.module(name), checkpoint.config
    if isinstance(module.observation_space, gym.spaces.Box) and not has_connectors(config):
        return ModulePolicy(module, explore, config)
    if checkpoint.names != [DEFAULT_MODULE_ID]:
        raise InputError(
            f"{checkpoint.path} has several agents, with connectors or nested observations; evaluate it with RLlib"
        )
    with ray_output_to(None), naming_absent_code(checkpoint.path):
        return ConnectedPolicy(module, checkpoint.path, explore)


def language_policy(
    checkpoint: Checkpoint,
    name: str,
    settings: ModelSettings | None = None,
    is_untrained: bool = False,
    explore: bool = False,
) -> Policy:
    """It plays as it did in validation, but for the `settings` that were given.

    Untrained, it is the model without its adapter, under the grammar if training was.
    """
    from rllib_envs.grpo.loading import best_device

    module = checkpoint.module(name)
    own = settings_of(module, explore)
    if is_untrained:
        module, own["constrain"] = (
            type(module)(model_config=module.model_config),
            module.training_settings.constrain,
        )
    chosen = (settings or ModelSettings()).over(own)
    policy: Policy = module.to(best_device()).policy(chosen.decoding(), prompting=chosen)
    return policy


def settings_of(module: Any, explore: bool = False) -> dict[str, Any]:
    """A language module's, as `eval` takes them."""
    return dict(module.prompting) | dict(module.training_settings.decoding(explore=explore))


def trained_policy(
    source: Source,
    setup: EnvSetup,
    agents: Sequence[str | None],
    wrappers: Sequence[str] | None = None,
    settings: ModelSettings | None = None,
    explore: bool = False,
) -> Policy:
    """The best checkpoint in `source`, seated for these agents. By default it brings its own wrappers."""
    checkpoint, spec = Checkpoint(source), setup.spec
    if checkpoint.algorithm.is_text:
        if not setup.is_text:
            raise InputError(
                f"{source} is a language model, which is for text envs, and {spec.id} is numeric"
            )
        trained = str(checkpoint.config["env"]), checkpoint.config["env_config"]
        warn_of_other_prompts(source, trained, (spec.id, setup.experiment.env_config))
        return language_policy(checkpoint, DEFAULT_MODULE_ID, settings, explore=explore)
    wrappers = checkpoint.wrappers if wrappers is None else wrappers
    names = {agent: checkpoint.module_name(setup, agent) for agent in agents}
    if setup.is_text and (wrappers or not spec.numeric_form):
        raise InputError(f"{source} was trained on numbers, which {spec.id} cannot give it")
    form = _numeric_form(setup) if setup.is_text else None
    game = form.game if form else setup.game(1) if spec.game and not wrappers else None
    spaces = dict.fromkeys(agents, spaces_of(game)) if game else setup.spaces(wrappers)
    loaded, seats = {name: checkpoint.policy(name, explore) for name in set(names.values())}, {}
    for agent, name in names.items():
        space_map = _fitting_map(
            checkpoint, name, loaded[name], spaces[agent], game.advice_on_spaces() if game else ""
        )
        seats[agent] = Mapped(loaded[name], space_map) if space_map else loaded[name]
    policy = MultiAgentPolicy(seats)
    return InWords(policy, form) if form else policy if game else Wrapped(policy, wrappers)


def _fitting_map(
    checkpoint: Checkpoint, name: str, policy: Any, spaces: Spaces, advice: str = ""
) -> SpaceMap | None:
    """What lets the policy play an env with these spaces, or None if it takes them as they are."""
    (seen, acted), stored = spaces, checkpoint.space_map(name)
    if stored and stored.fits(seen, acted):
        return None if stored.is_flat and stored.action_space == acted else stored
    own = policy.observation_space
    if (
        not stored
        and policy.action_space == acted
        and (own == seen or (own.shape and own.shape == seen.shape))
    ):
        return None
    if not stored or stored.is_flat:  # it knows nothing of the fields, and version 0.1.0 flattened them so
        flattened = SpaceMap(seen, acted, Layout(flatten=True))
        if policy.action_space == acted:
            flattened.actions.leave_alone()
        if (own.shape, policy.action_space) == (flattened.observation_space.shape, flattened.action_space):
            return flattened
    raise InputError(
        f"the policy was trained on other spaces than this env's ({own.shape} and {policy.action_space}, "
        f"not {seen.shape or seen} and {acted}); set env_config to match{advice}"
    )


def require_same_layout(source: Source, setup: EnvSetup) -> None:
    """For a run that starts from these weights, which must read and mean the same numbers."""
    agent, wrappers = setup.agents[0], setup.experiment.wrappers
    trained_policy(source, setup, [agent], wrappers)
    if setup.is_text:
        return
    name = (checkpoint := Checkpoint(source)).module_name(setup, agent)
    old, new = (
        _fitting_map(checkpoint, name, checkpoint.policy(name), setup.spaces(wrappers)[agent]),
        setup.maps[agent],
    )
    if not (old.is_like(new) if old else new.is_flat and not new.actions.is_joint):
        raise InputError(
            f"{source} saw this env in another layout; set frames, actions and flatten as it had them"
        )


def _numeric_form(setup: EnvSetup) -> NumericForm:
    with contextlib.closing(setup.make_env()) as env:
        form: NumericForm = setup.spec.load("numeric_form")(env)
        return form


def load_policy(
    run: Source,
    *,
    agent: str | None = None,
    checkpoint: Source | None = None,
    seed: int | None = None,
    explore: bool = False,
) -> LoadedPolicy:
    """A trained policy, as a function from an observation, or a batch of them, to actions. This starts no Ray.

    It takes the env's own observations, and applies its connectors. If it has memory or frames, call its
    `reset()` as each episode begins. Checkpoints are pickles: load only those you trust.

    Args:
        run: A run's folder, any Tune experiment, or a checkpoint.
        agent: Which policy to load, where there are several.
        checkpoint: A path, or a name within the run. By default, the best one.
        seed: Look only at the trial with this seed.
        explore: Sample actions, in place of taking the most likely.
    """
    found = Checkpoint(run, checkpoint, seed)
    if found.algorithm.is_text:
        raise InputError(f"{run} trained a language model; export it, and load that folder with transformers")
    loaded = LoadedPolicy(*policy_and_map(found, module_named(found, agent), explore))
    with contextlib.suppress(InputError):
        trained_in = found.env_experiment()
        loaded.env, loaded.env_config = trained_in.env, trained_in.env_config
    return loaded


def module_named(found: Checkpoint, agent: str | None) -> str:
    if agent is None and len(found.names) > 1:
        raise InputError(f"this checkpoint has several policies; pass agent= one of {', '.join(found.names)}")
    first_roles = {next(iter(spec.roles), None) for spec in registry.specs().values()}
    if found.names == [DEFAULT_MODULE_ID] and agent in first_roles:
        agent = None  # a single agent's module also fits the first seat of a multi-agent form
    name = found.names[0] if agent is None else agent if agent in found.names else None
    if not name and found.config.get("env") is UserAgents:
        name = found.seat_of(str(agent))
    if not name:
        raise unknown("agent", str(agent), found.names)
    return name


def policy_and_map(found: Checkpoint, name: str, explore: bool = False) -> tuple[Any, SpaceMap | None]:
    policy, space_map = found.policy(name, explore), found.space_map(name)
    if not space_map and found.config.get("env") is UserEnv and not found.env_experiment().spec.is_declared:
        with contextlib.suppress(InputError):  # without its env, it still takes flat observations
            space_map = _fitting_map(found, name, policy, EnvSetup(found.env_experiment()).spaces()[None])
    return policy, space_map


def _find_checkpoint(run: Path, checkpoint: Source | None, seed: int | None) -> Path:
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
