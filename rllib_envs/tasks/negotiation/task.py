"""The negotiation envs."""

import dataclasses
from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Task

_MEANINGS = {
    "grade": "The buyer's score, from 0 to 1. Cheaper, better and earlier deals score more, and no deal scores 0.",
    "deal": "Whether the two sides agreed.",
    "deal_price": "The agreed price.",
    "net_price": "The agreed price less what the other terms are worth to the buyer.",
    "savings": "The opening quote less the agreed price.",
    "bound": "The best grade for a buyer who knows the script's secrets; with other suppliers, a deal at cost.",
    "regret": "The bound less the grade. Some of it cannot be avoided without the secrets.",
    "rounds": "The rounds that were played.",
    "rapport": "The supplier's goodwill at the end, from 0 to 1.",
    "walked_away": "Whether the supplier left because rapport fell too low.",
    "conceded": "Whether the buyer's last two offers were both raises, which costs a tenth of the grade.",
    "invalid_actions": "The moves that the rules refused. Each uses up a turn.",
    "task": "The scenario's name.",
    "supplier_family": "The supplier's family, where there are several.",
    "welfare": "What both sides gain together, as a share of the most that any contract gives them.",
    "supplier_utility": "The supplier's score: its margin, less for a later deal.",
    "nash_product": "The two sides' gains multiplied, as a share of the largest such product.",
    "buyer_share": "The buyer's part of what both gain.",
    "surplus": "What both sides gain, where the gap from the target to the worst price is 1.",
    "buyer_surplus": "What the buyer gains, in the same units.",
    "pareto_optimal": "Whether no other contract is better for one side and no worse for the other.",
}


_HERE = __package__
_GRADE, _DEAL, _PRICE = Metric("grade"), Metric("deal", "deals"), Metric("deal_price", unit="$")
_WELFARE, _UTILITY, _INVALID = Metric("welfare"), Metric("supplier_utility"), Metric("invalid_actions")

_BUYING = EnvSpec(
    id="Negotiation-v0",
    summary="A buyer bargains with a simulated supplier",
    arguments=f"{_HERE}.arguments:NegotiationArguments",
    game=f"{_HERE}.games:Negotiation",
    roles={"buyer": "grade"},
    metrics=(_GRADE, _DEAL, _PRICE, Metric("regret")),
    optimum=f"{_HERE}.bayes:optimum",
    baselines=f"{_HERE}.baselines:BASELINES",
    default_preset="negotiation-single",
    narrate=f"{_HERE}.narration:narrate",
    charts=f"{_HERE}.charts:charts",
    breakdown=f"{_HERE}.arguments:by_family",
    play=f"{_HERE}.play:Negotiator",
    meanings=_MEANINGS,
    amounts=("deal_price", "net_price", "savings"),
    ending=f"{_HERE}.narration:ending",
)
_DUEL = dataclasses.replace(
    _BUYING,
    id="NegotiationDuel-v0",
    summary="Buyer and supplier both learn",
    arguments=f"{_HERE}.arguments:DuelArguments",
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
    id="NegotiationText-v1",
    summary="A buyer bargains in words",
    arguments=f"{_HERE}.arguments:TextArguments",
    env=f"{_HERE}.text_env:NegotiationTextEnv",
    is_text=True,
    roles=_BUYING.roles,
    metrics=(*_BUYING.metrics, _INVALID),
    optimum=_BUYING.optimum,
    baselines=f"{_HERE}.baselines:TEXT_BASELINES",
    charts=_BUYING.charts,
    play=_BUYING.play,
    served=f"{_HERE}.text_env:SERVED",
    numeric_form="rllib_envs.text.numeric_form:AtTable",
    won="deal",
    meanings=_MEANINGS,
    amounts=("deal_price", "net_price", "savings"),
    ending=f"{_HERE}.narration:ending",
)
_DUEL_IN_WORDS = dataclasses.replace(
    _BUYING_IN_WORDS,
    id="NegotiationDuelText-v1",
    arguments=f"{_HERE}.arguments:DuelTextArguments",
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
_WITH_CUES = (
    dataclasses.replace(
        _BUYING_IN_WORDS,
        id="NegotiationText-v0",
        summary="The earlier rules, where cue words pick the tone",
        arguments=f"{_HERE}.cues:CueArguments",
        served=f"{_HERE}.text_env:SERVED_WITH_CUES",
    ),
    dataclasses.replace(
        _DUEL_IN_WORDS,
        id="NegotiationDuelText-v0",
        summary="The earlier rules, where cue words pick the tone",
        arguments=f"{_HERE}.cues:DuelCueArguments",
    ),
)

TASK = Task(
    name="negotiation",
    envs=(_BUYING, _DUEL, _BUYING_IN_WORDS, _DUEL_IN_WORDS, *_WITH_CUES),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.negotiation:NegotiationMetrics",
    sections={
        "curriculum": f"{_HERE}.sections:CurriculumSettings",
        "league": f"{_HERE}.sections:LeagueSettings",
    },
    commands={"advise": ("Ask a trained buyer what to do about a real quote.", f"{_HERE}.advise:advise")},
)
