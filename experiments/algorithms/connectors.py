"""What an experiment puts between its env and its module: `normalize` and `connectors`."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.common.flatten_observations import FlattenObservations
from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter, PrevActionsPrevRewards

from rllib_envs.adapters.space_maps import SpaceMap
from rllib_envs.core.policy import Agent
from rllib_envs.experiments.algorithms.base import import_hook
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.rllib.compat.filters import Normalise
from rllib_envs.rllib.hooks import add_hook
from rllib_envs.rllib.reward_scaling import ScaleRewards
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.imports import cause_of

_BUILT_IN = {each.__name__: each for each in (FlattenObservations, MeanStdFilter, PrevActionsPrevRewards)}
_Maker = Callable[[], ConnectorV2]


def add_connectors(
    config: AlgorithmConfig,
    experiment: Experiment,
    maps: Mapping[Agent, SpaceMap],
    modules: Mapping[Agent, str],
    needs_layout: bool,
) -> None:
    """`needs_layout` says that the module reads a mask or an image from a fixed place in its input."""
    observations = _joined({agent: each.observation_space for agent, each in maps.items()})
    actions, makers = _joined({agent: each.action_space for agent, each in maps.items()}), list[_Maker]()
    for table in experiment.connectors:
        makers.append(_maker(table, experiment, config.is_multi_agent))
        observations = _output_of(table["name"], makers[-1], observations, actions, needs_layout)
    if not all(
        isinstance(each, gym.spaces.Box)
        for each in (observations.values() if config.is_multi_agent else [observations])
    ):
        makers.append(functools.partial(FlattenObservations, multi_agent=config.is_multi_agent))
    if experiment.normalize in (True, "observations"):
        columns = {module: maps[agent].plain_numbers for agent, module in modules.items()}
        makers.insert(0, functools.partial(Normalise, modules=dict(modules), columns=columns))
    if makers:
        config.env_runners(env_to_module_connector=functools.partial(_made, makers))
        add_hook(config, "share_filters")


def scale_rewards(config: AlgorithmConfig) -> None:
    config.learners(
        learner_connector=functools.partial(_made, [functools.partial(ScaleRewards, gamma=config.gamma)])
    )


def _made(makers: Sequence[_Maker], *_: object, **__: object) -> list[ConnectorV2]:
    return [maker() for maker in makers]


def _maker(table: Mapping[str, Any], experiment: Experiment, is_multi_agent: bool) -> _Maker:
    arguments = dict(table)
    if ":" in (name := arguments.pop("name")):
        kind = import_hook(name, experiment.module_folder, "the connector", ConnectorV2)
    elif name.startswith("FrameStacking"):
        raise InputError(f"in an experiment, set frames in place of the connector {name}")
    else:
        refuse_unknown("connector", [name], _BUILT_IN)
        kind = _BUILT_IN[name]
    owners = (owner for owner in kind.__mro__ if issubclass(owner, ConnectorV2))
    known = {key for owner in owners for key in inspect.signature(owner.__init__).parameters}
    refuse_unknown(f"argument of {name}", arguments, known - {"self", "kwargs"})
    return functools.partial(
        kind, **({"multi_agent": is_multi_agent} if "multi_agent" in known else {}) | arguments
    )


def _joined(spaces: Mapping[Agent, Any]) -> Any:
    return (
        spaces[None]
        if None in spaces
        else gym.spaces.Dict({str(agent): each for agent, each in spaces.items()})
    )


def _output_of(name: str, maker: _Maker, observations: Any, actions: Any, needs_layout: bool) -> Any:
    try:
        (connector,) = (
            pipeline := ConnectorPipelineV2(observations, actions, connectors=[maker()])
        ).connectors
        is_reshaped = gym.spaces.flatdim(pipeline.observation_space) != gym.spaces.flatdim(observations)
    except Exception as error:  # it may be the user's code
        raise InputError(f"the connector {name} cannot take this env's spaces: {cause_of(error)}") from None
    if needs_layout and (is_reshaped or isinstance(connector, MeanStdFilter)):
        raise InputError(
            f"the connector {name} would change the mask or the image that the network reads; "
            "normalize and frames leave those as they are"
        )
    return pipeline.observation_space
