"""The report's charts of sourcing: what was learnt, over what theory predicts."""

import numpy as np

from rllib_envs.core.charts import Chart, ChartData, Series
from rllib_envs.core.episodes import play_once
from rllib_envs.core.policy import Policy
from rllib_envs.tasks.sourcing import rules, theory
from rllib_envs.tasks.sourcing.arguments import MarketArguments
from rllib_envs.tasks.sourcing.baselines import BASELINES
from rllib_envs.tasks.sourcing.derived import bids_on_a_grid
from rllib_envs.tasks.sourcing.games import Auction, Market
from rllib_envs.tasks.sourcing.rules import BASE, BUYER, SPAN, TICK

_EPISODES, _POINTS = 20_000, 200


def charts(data: ChartData) -> list[Chart]:
    index = data.bars("Collusion index", {"collusion_index_mean": "collusion index"}, "collusion index")
    if not isinstance(data.game, Auction) or data.policy is None:
        return index
    bids = (
        [] if data.game.seat_of(len(data.game.agents) - 1) == BUYER else [_bid_curve(data.game, data.policy)]
    )
    return [*bids, _prices(data, data.game.arguments), *index]


def _bid_curve(game: Auction, policy: Policy) -> Chart:
    arguments, terms = game.arguments, game.terms[0]
    slots = bids_on_a_grid(arguments, policy, float(np.mean(rules.VALUE)))
    if len(game.agents) == 1:  # its scripted buyer had already set each reserve
        slots = slots[slots["reserve"] == np.bincount(slots["reserve"]).argmax()]
    costs = np.array(
        [rules.supplier_cost(slot, 0, rules.best_days(terms, slot["day_cost"][0])) for slot in slots]
    )
    order = np.argsort(costs)[:: max(len(costs) // _POINTS, 1)]
    costs, bids, reserve = costs[order], slots["bid"][order, 0], int(np.median(slots["reserve"]))
    curves, placed = theory.theory_of(arguments).curves, bids != rules.NO_BID
    inside = costs[costs <= reserve * TICK]
    known = [theory.continuous_bid(terms, curves, cost, reserve) for cost in inside]
    series = [
        Series("this policy", BASE + SPAN * costs[placed], BASE + SPAN * TICK * bids[placed], "points"),
        Series("equilibrium", BASE + SPAN * inside, BASE + SPAN * np.array(known), "reference"),
    ]
    net = "net " if arguments.task == "scored" else ""
    note = ""
    if arguments.format == "rfq":
        note = "The last bids, against rivals of the same cost, beside the sealed equilibrium."
    return Chart("Bids against cost", series, f"{net}cost", f"{net}bid", "$", "$", note)


def _prices(data: ChartData, arguments: MarketArguments) -> Chart:
    counts, prices = range(2, rules.MAX_SUPPLIERS + 1), []
    for count in counts:
        game = Market(arguments.market(suppliers=count), _EPISODES)
        prices.append(np.nanmean(play_once(game, BASELINES["equilibrium"](game), 0)["net_price"]))
    price = next(iter(data.policies.values()), {}).get("net_price_mean")
    series = [
        Series("equilibrium", counts, prices, "reference"),
        Series("this policy", [arguments.suppliers], [price], "points"),
    ]
    note = "A policy is drawn at the number of suppliers that it trained with."
    return Chart(
        "Price against the number of suppliers", series, "suppliers", "mean net price", y_unit="$", note=note
    )
