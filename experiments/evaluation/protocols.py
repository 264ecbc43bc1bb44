"""Following a task's protocol, and naming the one that a result follows."""

from collections.abc import Iterable

from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.evaluation.policies import Contender
from rllib_envs.experiments.evaluation.result import About, Followed
from rllib_envs.experiments.spec.experiment import Experiment, Overrides, sets
from rllib_envs.utils.errors import InputError


def following(name: str | None, experiment: Experiment, overrides: Overrides | None) -> Overrides | None:
    """Adds what the protocol sets to an evaluation's overrides."""
    if name is None:
        return overrides
    played = experiment.overridden({k: v for k, v in (overrides or {}).items() if k.lower() == "env"})
    protocol, table = (
        played.live().declared.protocol(name),
        "live_env_config" if played.live_env else "env_config",
    )
    for key in protocol.selects:
        if sets(overrides, f"{table}.{key}"):
            raise InputError(f"{table}.{key} cannot be set, since the protocol {name} decides it")
    added = {f"{table}.{key}": value for key, value in {**protocol.selects, **protocol.arguments}.items()}
    added |= {"evaluation.final_episodes": protocol.episodes} if protocol.episodes else {}
    return {**(overrides or {}), **{key: value for key, value in added.items() if not sets(overrides, key)}}


def sampled_as_in(name: str | None, envs: EnvFactory, settings: ModelSettings) -> ModelSettings:
    return settings.over(envs.spec.protocol(name).sampling) if name else settings


def followed(envs: EnvFactory, players: Iterable[About], contenders: Iterable[Contender]) -> Followed:
    """The settings decide it, and not what was asked for."""
    for name, protocol in envs.spec.protocols.items():
        if not envs.settings.differences_from(protocol.selects):
            for trained in (each.training_arguments() for each in contenders):
                for key, value in protocol.trained_with.items():
                    if trained.get(key, value) != value:
                        note = f"The policy trained with {key}={trained[key]}, and {name} needs {value}."
                        return Followed(name="custom", changes={}, note=note)
            changes = envs.settings.differences_from(protocol.arguments)
            if protocol.episodes not in (None, envs.episodes):
                changes["episodes"] = envs.episodes
            for sampling in (player["sampling"] for player in players if "sampling" in player):
                changes |= {
                    key: sampling[key] for key, value in protocol.sampling.items() if sampling[key] != value
                }
            return Followed(name=name, changes=changes, note=envs.spec.load(protocol.note)(envs.settings))
    known = " or ".join(envs.spec.protocols)
    return Followed(name="custom", changes={}, note=f"These are not the episodes of {known}.")
