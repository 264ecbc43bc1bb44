"""The bargaining envs."""

import dataclasses
from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Task

_MEANINGS = {
    "utility": "What the result is worth to the negotiator, whose best outcome is worth 1. No deal pays its reserved value.",
    "opponent_utility": "The same for its opponent, which in a duel is `negotiator_1`.",
    "agreement": "Whether an offer was accepted before the deadline.",
    "welfare": "The sum of the two utilities.",
    "pareto_distance": "How far the two utilities are from the nearest outcome on the Pareto frontier.",
    "nash_distance": "How far they are from the outcome with the largest product of the two gains over no deal.",
    "rounds": "The rounds that were played.",
    "invalid_actions": "The decisions that the rules refused. Each holds out for the best outcome.",
    "opponent_family": "The scripted opponent's family.",
}

_HERE = __package__
_UTILITY, _AGREEMENT, _WELFARE = Metric("utility"), Metric("agreement", "agreements"), Metric("welfare")
_DISTANCES = (
    Metric("pareto_distance", "to Pareto", lower_is_better=True),
    Metric("nash_distance", "to Nash", lower_is_better=True),
)

BARGAINING = EnvSpec(
    id="Bargaining-v0",
    summary="Alternating offers on generated domains, against a mixture of opponents",
    arguments=f"{_HERE}.arguments:BargainingArguments",
    game=f"{_HERE}.games:Bargaining",
    roles={"negotiator": "utility"},
    metrics=(_UTILITY, _AGREEMENT, _WELFARE, *_DISTANCES),
    meanings=_MEANINGS,
    final_episodes=5000,
    baselines=f"{_HERE}.baselines:BASELINES",
    default_preset="bargaining",
    narrate=f"{_HERE}.views:narrate",
    ending=f"{_HERE}.views:ending",
    charts=f"{_HERE}.views:charts",
    breakdown=f"{_HERE}.arguments:by_family",
)
_DUEL = dataclasses.replace(
    BARGAINING,
    id="BargainingDuel-v0",
    summary="Two negotiators learn by self-play",
    arguments=f"{_HERE}.arguments:DuelArguments",
    game=f"{_HERE}.games:Duel",
    multi_agent=True,
    metrics=(_WELFARE, _AGREEMENT, _UTILITY, *_DISTANCES),
    default_preset="bargaining-duel",
    breakdown=None,
)

TASK = Task(
    name="bargaining",
    envs=(BARGAINING, _DUEL),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.bargaining:BargainingMetrics",
    commands={"anac": ("Play a negotiator against ANAC's past winners, in NegMAS.", f"{_HERE}.anac:anac")},
)
