"""The negotiation envs."""

import dataclasses
from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Task
from rllib_envs.tasks.negotiation.meanings import MEANINGS

_HERE = __package__
_GRADE, _DEAL, _PRICE = Metric("grade"), Metric("deal", "deals"), Metric("deal_price", unit="$")
_WELFARE, _UTILITY, _INVALID = Metric("welfare"), Metric("supplier_utility"), Metric("invalid_actions")

_BUYING = EnvSpec(
    id="Negotiation-v0",
    summary="A buyer bargains with a scripted supplier",
    arguments=f"{_HERE}.arguments:NegotiationArguments",
    game=f"{_HERE}.games:Negotiation",
    roles={"buyer": "grade"},
    metrics=(_GRADE, _DEAL, _PRICE, Metric("regret")),
    optimum=f"{_HERE}.bayes:optimum",
    baselines=f"{_HERE}.baselines:BASELINES",
    default_preset="negotiation-single",
    narrate=f"{_HERE}.narration:narrate",
    charts=f"{_HERE}.charts:charts",
    play=f"{_HERE}.play:Negotiator",
    meanings=MEANINGS,
    ending=f"{_HERE}.narration:ending",
)
_DUEL = dataclasses.replace(
    _BUYING,
    id="NegotiationDuel-v0",
    summary="Buyer and supplier both learn",
    arguments=f"{_HERE}.arguments:TaskArguments",
    game=f"{_HERE}.games:Duel",
    roles={"buyer": "grade", "supplier": "supplier_utility"},
    metrics=(_WELFARE, _DEAL, _PRICE, _GRADE, _UTILITY),
    bound=1.0,
    optimum=None,
    baselines=f"{_HERE}.baselines:DUEL_BASELINES",
    opponents=f"{_HERE}.baselines:OPPONENTS",
    default_preset="negotiation-duel",
)
_BUYING_IN_WORDS = EnvSpec(
    id="NegotiationText-v0",
    summary="A buyer bargains in words",
    arguments=f"{_HERE}.table:TextArguments",
    env=f"{_HERE}.text_env:NegotiationTextEnv",
    is_text=True,
    roles=_BUYING.roles,
    metrics=(*_BUYING.metrics, _INVALID),
    optimum=_BUYING.optimum,
    baselines=f"{_HERE}.baselines:TEXT_BASELINES",
    charts=_BUYING.charts,
    play=_BUYING.play,
    served=f"{_HERE}.served:SERVED",
    numeric_form="rllib_envs.text.numeric_form:AtTable",
    won="deal",
    meanings=MEANINGS,
    ending=f"{_HERE}.narration:ending",
)
_DUEL_IN_WORDS = dataclasses.replace(
    _BUYING_IN_WORDS,
    id="NegotiationDuelText-v0",
    summary="Buyer and supplier both write",
    env=f"{_HERE}.duel_text_env:NegotiationDuelTextEnv",
    roles=_DUEL.roles,
    metrics=(_WELFARE, _DEAL, _GRADE, _UTILITY, _INVALID),
    bound=1.0,
    optimum=None,
    baselines=f"{_HERE}.baselines:DUEL_TEXT_BASELINES",
    opponents=f"{_HERE}.baselines:TEXT_OPPONENTS",
    served=None,
)

TASK = Task(
    name="negotiation",
    envs=(_BUYING, _DUEL, _BUYING_IN_WORDS, _DUEL_IN_WORDS),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.negotiation:NegotiationMetrics",
    sections={
        "curriculum": f"{_HERE}.sections:CurriculumSettings",
        "league": f"{_HERE}.sections:LeagueSettings",
    },
    commands={"advise": ("Ask a trained buyer what to do about a real quote.", f"{_HERE}.advise:advise")},
)
