"""A numeric checkpoint as a policy, with everything that stood between its network and the env in training."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import gymnasium as gym

from rllib_envs import registry
from rllib_envs.adapters.space_maps import Layout, SpaceMap
from rllib_envs.adapters.wrappers import Env, Spaces, Wrappers
from rllib_envs.core.policy import Agent
from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
from rllib_envs.experiments.algorithms.numeric import DEFAULT_MODULE
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.rllib.modules.connected import Network, network_of
from rllib_envs.rllib.modules.mapped import LoadedPolicy
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError, unknown


def seated(
    checkpoint: Checkpoint, envs: EnvFactory, agents: Sequence[Agent], explore: bool
) -> dict[Agent, LoadedPolicy]:
    """The policy for each of these agents of an env, which need not be the one that it was trained in."""
    names, spaces = {agent: _module_for(checkpoint, envs, agent) for agent in agents}, envs.spaces()
    if wrappers := _wrappers(checkpoint, envs):
        spaces = {None: wrappers.build()[1].spaces_of(None)}
    shared, seats = dict[str, LoadedPolicy](), {}
    for agent, name in names.items():
        # Agents that share a module are played together, unless it has connectors, which know each one.
        if not (policy := shared.get(name)) or policy.network.connectors:
            network = _network(checkpoint, name, agent, explore)
            space_map = _fitting_map(
                checkpoint.space_map(name), network, spaces[agent], envs.advice_on_spaces()
            )
            policy = shared[name] = LoadedPolicy(network, space_map, wrappers)
        seats[agent] = policy
    return seats


def standalone(
    checkpoint: Checkpoint,
    trained_in: Callable[[], EnvFactory],
    agent: str | None,
    explore: bool = False,
    env: Env | None = None,
) -> LoadedPolicy:
    """The policy for a caller who has the env. `trained_in` is called only if the checkpoint does not say enough."""
    name = _module_named(checkpoint, agent)
    network, space_map, wrappers = (
        _network(checkpoint, name, agent, explore),
        checkpoint.space_map(name),
        None,
    )
    spec = registry.find_spec(checkpoint.config.get("env"))
    if checkpoint.wrappers:
        wrappers = _wrappers(checkpoint, trained_in())
    elif not space_map and checkpoint.experiment and not (spec and spec.game):
        with contextlib.suppress(InputError):  # without its env, it still takes flat observations
            space_map = _fitting_map(None, network, next(iter(trained_in().spaces().values())))
    return LoadedPolicy(network, space_map, wrappers, env)


def require_same_layout(source: Source, envs: EnvFactory, maps: Mapping[Agent, SpaceMap]) -> None:
    """For a run that starts from these weights, which must read and mean the same numbers."""
    checkpoint, (agent, new) = Checkpoint(source), next(iter(maps.items()))
    name = _module_for(checkpoint, envs, agent)
    network, old = _network(checkpoint, name, agent, False), checkpoint.space_map(name)
    if not envs.experiment.wrappers:
        old = _fitting_map(old, network, envs.spaces()[agent], envs.advice_on_spaces())
    is_plain = (
        new.is_flat
        and not new.actions.is_joint
        and network.observation_space.shape == new.observation_space.shape
    )
    if not (old.is_like(new) if old else is_plain):
        raise InputError(
            f"{source} saw this env in another layout; set frames, actions, flatten and critic as it had them"
        )
    experiment = envs.experiment
    filters = sum(table["name"] == "MeanStdFilter" for table in experiment.connectors)
    if len(checkpoint.filter_states()) != filters + (experiment.normalize in (True, "observations")):
        raise InputError(
            f"{source} saw observations on another scale; set normalize and connectors as it had them"
        )
    if checkpoint.wrapper_state() and checkpoint.wrappers != envs.experiment.wrappers:
        raise InputError(
            f"{source} was trained behind the wrappers {', '.join(checkpoint.wrappers)}; name the same ones"
        )


def _network(checkpoint: Checkpoint, name: str, agent: Agent, explore: bool) -> Network:
    def seat() -> tuple[object, str]:
        """Connectors may keep something for each agent, so one that they do not know takes the module's first."""
        agents = checkpoint.agents()
        first = next((each for each in agents if checkpoint.module_of(each) == name), next(iter(agents), ""))
        return agents.get(str(agent), agents.get(first)), name

    return network_of(checkpoint.module(name), checkpoint.config, checkpoint.pipelines, seat, explore)


def _wrappers(checkpoint: Checkpoint, envs: EnvFactory) -> Wrappers | None:
    if not checkpoint.wrappers:
        return None
    experiment = checkpoint.env_experiment()
    experiment.require_trust(experiment.wrapper_code())
    like = envs.make_env()
    if envs.agents != (None,) or isinstance(like.action_space, gym.spaces.Text):
        raise InputError(
            f"{checkpoint.source} was trained on numbers behind wrappers, which {envs.spec.id} cannot give it"
        )
    return Wrappers(
        experiment.wrappers, storage.as_given(experiment.module_folder), like, checkpoint.wrapper_state()
    )


def _module_for(checkpoint: Checkpoint, envs: EnvFactory, agent: Agent) -> str:
    role = envs.role_of(agent)
    if checkpoint.names == [DEFAULT_MODULE]:
        trained_in = registry.find_spec(checkpoint.config.get("env"))
        if trained_in and trained_in.game:
            trained_in = trained_in.given(checkpoint.config["env_config"])
        trained_as = next(iter(trained_in.roles if trained_in else ()), envs.role_of(envs.agents[0]))
        if agent and role != trained_as and envs.spec.is_declared:
            raise InputError(
                f"{checkpoint.path} has one policy, for the {trained_as}, so the {agent} needs another policy"
            )
        return DEFAULT_MODULE
    if len(checkpoint.names) == 1 and agent in checkpoint.agents():
        return checkpoint.names[0]
    name = next((each for each in (agent, role) if each in checkpoint.names), None) or checkpoint.module_of(
        agent or role or ""
    )
    if not name:
        raise InputError(
            f"{checkpoint.path} has the policies {', '.join(checkpoint.names)}, and none for {agent or envs.spec.id}"
        )
    return name


def _module_named(checkpoint: Checkpoint, agent: str | None) -> str:
    names = checkpoint.names
    if agent is None and len(names) > 1:
        raise InputError(f"this checkpoint has several policies; pass agent= one of {', '.join(names)}")
    # A single agent's module also fits the first seat of its env's multi-agent form.
    first_roles = {next(iter(spec.roles), None) for spec in registry.specs().values()}
    if agent is None or (names == [DEFAULT_MODULE] and agent in first_roles):
        return names[0]
    if agent in names:
        return agent
    if agent in checkpoint.agents() and (
        name := names[0] if len(names) == 1 else checkpoint.module_of(agent)
    ):
        return name
    raise unknown("agent", agent, names)


def _fitting_map(
    stored: SpaceMap | None, network: Network, spaces: Spaces, advice: str = ""
) -> SpaceMap | None:
    """Gives what lets the network play an env with these spaces, or None if it takes them as they are."""
    (observations, actions), reads = spaces, network.observation_space
    if stored and stored.fits(observations, actions):
        return None if stored.is_flat and stored.action_space == actions else stored
    if (
        not stored
        and network.action_space == actions
        and (reads == observations or (reads.shape and reads.shape == observations.shape))
    ):
        return None
    if (
        not stored or stored.is_flat
    ):  # it knows nothing of the fields, so they are flattened in their own order
        flat = SpaceMap.of(observations, actions, Layout(flatten=True))
        if network.action_space == actions:
            flat = dataclasses.replace(flat, actions=dataclasses.replace(flat.actions, space=actions))
        if (reads.shape, network.action_space) == (flat.observation_space.shape, flat.action_space):
            return flat
    raise InputError(
        f"the policy was trained on other spaces than this env's ({reads.shape} and {network.action_space}, "
        f"not {observations.shape or observations} and {actions}); set env_config to match{advice}"
    )
