"""Released functions whose names or arguments are a task's. Each is a thin form of something generic."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rllib_envs import registry
from rllib_envs.experiments.evaluation.of_policies import evaluate_policy
from rllib_envs.experiments.evaluation.policies import Named
from rllib_envs.experiments.spec.experiment import Overrides, Source
from rllib_envs.utils.errors import InputError, refuse_unknown

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec

_DUEL = "NegotiationDuel-v0"


def baseline(
    experiment: Source,
    policy: Named,
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    transcripts: Source | None = None,
    opponent: Named | None = None,
    against: Named | None = None,
    supplier: str | None = None,
    quiet: bool = True,
    **model_settings: Any,
) -> dict[str, Any]:
    """Evaluate any one policy on the episodes that `evaluate` uses, beside the baselines. This starts no Ray.

    Args:
        experiment: A preset, an env id, a TOML file or a run, which gives the env.
        policy: A baseline's name; a run, a checkpoint or a Tune folder; `module:function`, or the function
            or `Policy` itself; and on a text env `hf:MODEL` or `openai:MODEL@URL`.
        episodes: How many to play. By default, the env's own number.
        overrides: Changes to the env, by dotted key.
        transcripts: For a text env, a JSON lines file to keep the episodes in. A repeated call goes on from it.
        opponent: With several agents, the policy for all but the first. By default `policy` plays them too.
        against: Another policy. The result's `against` then has the paired difference from it.
        supplier: Another name for `opponent`.
        quiet: Show no progress.
        **model_settings: For a language model, `batch`, `max_tokens`, `temperature`, `constrain`,
            `system`, `examples`, `history`, `timeout` and `retries`.
    """
    if supplier and opponent:
        raise InputError("give opponent or supplier, not both")
    return evaluate_policy(
        experiment,
        policy,
        episodes=episodes,
        overrides=overrides,
        transcripts=transcripts,
        opponent=opponent or supplier,
        against=against,
        quiet=quiet,
        **model_settings,
    )


def add_duel_policies(config: "AlgorithmConfig") -> "AlgorithmConfig":
    """Give `buyer` and `supplier` a module each, named after them.

    Args:
        config: A config for either duel. It is changed in place, and returned.
    """
    from rllib_envs.experiments.algorithms.configs import add_policies  # `baseline` needs no Ray

    return add_policies(config, registry.spec_of(_DUEL).roles)


def scripted_opponent(agent: str, env_config: Mapping[str, Any] | None = None) -> "RLModuleSpec":
    """The duel's `time_based` script as a module. Leave it out of `policies_to_train`.

    Args:
        agent: `buyer` or `supplier`.
        env_config: The duel's arguments.
    """
    from rllib_envs.rllib.modules.basic import scripted_module
    from rllib_envs.tasks.negotiation.baselines import time_based_side

    game: Any = registry.spec_of(_DUEL).make_game(env_config or {}, 1)
    refuse_unknown("agent", [agent], game.agents)
    return scripted_module(functools.partial(time_based_side, game, game.agents.index(agent)))
