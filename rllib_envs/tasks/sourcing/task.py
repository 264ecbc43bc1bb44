"""The sourcing envs."""

import dataclasses
from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Task

_MEANINGS = {
    "optimality": "1 less the utility loss, so 1 means that no supplier could bid better.",
    "utility_loss": "The share of the best possible profit that the policy gives up, given how the others bid.",
    "collusion_index": "How far prices are from competitive: 0 at the equilibrium, and 1 for a cartel.",
    "efficiency": "The deal's surplus, as a share of the largest possible. It is 1 if the cheapest supplier wins.",
    "deal": "Whether any supplier won.",
    "deal_price": "The price that the buyer pays the winner.",
    "net_price": "That price less the buyer's credit for later payment.",
    "payment_days": "The days that the winner waits to be paid.",
    "reserve": "The highest net price that the buyer will pay.",
    "supplier_profit": "The winner's price less its cost.",
    "savings": "The incumbent's quote less the net price.",
    "competitive_price": "The second-lowest net cost, or the reserve if that is less.",
    "overcharge": "The net price less the competitive price.",
    "headroom": "The reserve less the competitive price.",
    "invalid_actions": "The moves that the rules refused. An invalid bid is no bid.",
    "first_bidder_profit": "The profit of `bidder_0`, which is 0 if it loses.",
    "expected_reward": "The action's mean gain over all the costs that the rivals might have, where 1 is $10,000.",
    "bound": "The expected reward of the best action.",
    "regret": "The bound less the expected reward.",
    "beat_cost_plus": "Whether the bid was better than the best constant markup.",
}


_HERE = __package__
_EFFICIENCY, _INVALID = Metric("efficiency"), Metric("invalid_actions")
_LOSS, _INDEX = Metric("utility_loss", lower_is_better=True), Metric("collusion_index")
_PRICES = [Metric(name, unit="$") for name in ("deal_price", "net_price", "savings")]
_AMOUNTS = (
    *("deal_price", "net_price", "savings", "reserve", "competitive_price", "overcharge", "headroom"),
    *("supplier_profit", "first_bidder_profit"),
)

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
    meanings=_MEANINGS,
    amounts=_AMOUNTS,
    ending=f"{_HERE}.views:ending",
)
_SEAT = EnvSpec(
    id="Sourcing-v0",
    summary="One supplier, or the buyer, meets equilibrium bidders",
    arguments=f"{_HERE}.arguments:SeatArguments",
    game=f"{_HERE}.games:Seat",
    roles={"bidder": "first_bidder_profit"},
    metrics=(
        Metric("expected_reward", unit="in $10,000", decimals=4),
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
    meanings=_MEANINGS,
    amounts=_AMOUNTS,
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
