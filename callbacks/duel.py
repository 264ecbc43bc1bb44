"""Setting a config up for the negotiation duel."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_envs import registry
from rllib_envs.core.compiled import Array
from rllib_envs.rllib.modules.basic import scripted_module
from rllib_envs.rllib.policy_mapping import add_policies
from rllib_envs.tasks.negotiation.baselines import time_based_side
from rllib_envs.tasks.negotiation.duel_rules import AGENTS
from rllib_envs.utils.errors import refuse_unknown

_DUEL = "NegotiationDuel-v0"


def add_duel_policies(config: AlgorithmConfig) -> AlgorithmConfig:
    """Give `buyer` and `supplier` a module each, named after them.

    Args:
        config: A config for either duel. It is changed in place, and returned.
    """
    return add_policies(config, AGENTS)


@dataclasses.dataclass(frozen=True)
class TimeBasedSide:
    """A script that a checkpoint can keep as data."""

    agent: str
    arguments: str  # as JSON

    def __call__(self, observations: Array) -> Array:
        return time_based_side(_duel(self.arguments), AGENTS.index(self.agent), observations)


@functools.lru_cache(maxsize=16)
def _duel(arguments: str) -> Any:
    return registry.spec_of(_DUEL).make_game(json.loads(arguments), 1)


def scripted_opponent(agent: str, env_config: Mapping[str, Any] | None = None) -> RLModuleSpec:
    """The duel's `time_based` script as a module. Leave it out of `policies_to_train`.

    Args:
        agent: `buyer` or `supplier`.
        env_config: The duel's arguments.
    """
    arguments = registry.spec_of(_DUEL).parse(env_config or {}).as_stored()
    refuse_unknown("agent", [agent], AGENTS)
    return scripted_module(TimeBasedSide(agent, json.dumps(arguments)))
