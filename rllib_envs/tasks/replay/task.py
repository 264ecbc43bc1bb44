"""The replay envs."""

import dataclasses
from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Recording, Task

_MEANINGS = {
    "action_agreement": "The share of steps on which the policy chose the recorded action.",
    "action_error": "For continuous actions, the mean absolute difference from the recorded ones.",
    "recorded_return": "The sum of the recorded rewards, which no policy changes.",
    "steps": "The episode's length.",
    "invalid_actions": "The actions that were outside the space.",
}


_HERE = __package__

_ONE_AGENT = EnvSpec(
    id="Replay-v0",
    summary="Recorded episodes, whatever the action",
    arguments="rllib_envs.adapters.datasets.arguments:DatasetArguments",
    env=f"{_HERE}.env:ReplayEnv",
    metrics=(
        Metric("action_agreement"),
        Metric("action_error", lower_is_better=True),
        Metric("recorded_return"),
    ),
    default_preset="replay-marwil",
    meanings=_MEANINGS,
    offline=Recording("negotiation-multi", "time_based", 5000),
)
_SEVERAL = dataclasses.replace(
    _ONE_AGENT,
    id="ReplayMultiAgent-v0",
    summary="The same, for several agents",
    env=f"{_HERE}.multi_agent_env:ReplayMultiAgentEnv",
    multi_agent=True,
    default_preset=None,
)

TASK = Task(
    name="replay",
    envs=(_ONE_AGENT, _SEVERAL),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.replay:ReplayMetrics",
)
