"""The sourcing envs."""

import dataclasses
from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Task
from rllib_envs.tasks.sourcing.meanings import MEANINGS

_HERE = __package__
_EFFICIENCY, _INVALID = Metric("efficiency"), Metric("invalid_actions")
_LOSS, _INDEX = Metric("utility_loss", lower_is_better=True), Metric("collusion_index")
_PRICES = [Metric(name, unit="$") for name in ("deal_price", "net_price", "savings")]

_MARKET = EnvSpec(
    id="SourcingMarket-v0",
    summary="Suppliers learn to bid against each other",
    arguments=f"{_HERE}.arguments:MarketArguments",
    game=f"{_HERE}.games:Market",
    roles={"bidder": "first_bidder_profit", "buyer": "savings"},
    metrics=(Metric("optimality"), _EFFICIENCY, _INDEX, *_PRICES, _LOSS),
    bound=1.0,
    derive=f"{_HERE}.derived:derive",
    baselines=f"{_HERE}.baselines:BASELINES",
    opponents=f"{_HERE}.baselines:OPPONENTS",
    default_preset="sourcing",
    narrate=f"{_HERE}.views:narrate",
    charts=f"{_HERE}.charts:charts",
    play=f"{_HERE}.play:Bidder",
    meanings=MEANINGS,
    ending=f"{_HERE}.views:ending",
)
_SEAT = EnvSpec(
    id="Sourcing-v0",
    summary="One supplier, or the buyer, meets equilibrium bidders",
    arguments=f"{_HERE}.arguments:SeatArguments",
    game=f"{_HERE}.games:Seat",
    roles={"bidder": "first_bidder_profit"},
    metrics=(
        Metric("expected_reward", decimals=4),
        _LOSS,
        Metric("beat_cost_plus", "beats cost_plus"),
        *_PRICES,
    ),
    derive=_MARKET.derive,
    baselines=_MARKET.baselines,
    default_preset="sourcing-seat",
    narrate=_MARKET.narrate,
    charts=_MARKET.charts,
    play=_MARKET.play,
    meanings=MEANINGS,
    ending=f"{_HERE}.views:ending",
)


def _in_words(spec: EnvSpec, env: str, summary: str, metrics: tuple[Metric, ...]) -> EnvSpec:
    return dataclasses.replace(
        spec,
        id=spec.id.replace("-", "Text-"),
        summary=summary,
        game=None,
        env=f"{_HERE}.{env}",
        is_text=True,
        metrics=(*metrics, _INVALID),
        final_episodes=0,
        baselines=f"{_HERE}.baselines:TEXT_BASELINES",
        opponents=spec.opponents and f"{_HERE}.baselines:TEXT_OPPONENTS",
        default_preset=None,
        narrate=None,
        numeric_form="rllib_envs.text.numeric_form:AtTable",
    )


TASK = Task(
    name="sourcing",
    envs=(
        _MARKET,
        _SEAT,
        _in_words(
            _MARKET,
            "market_text_env:SourcingMarketTextEnv",
            "Suppliers bid in words",
            (_EFFICIENCY, _INDEX, *_PRICES),
        ),
        _in_words(_SEAT, "text_env:SourcingTextEnv", "One seat bids in words", (*_SEAT.metrics,)),
    ),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.sourcing:SourcingMetrics",
)
