"""The report's charts of negotiation: deal prices, how deals divide the surplus, and offers round by round."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rllib_envs.core.charts import Chart, ChartData, Series
from rllib_envs.core.compiled import Array, Record
from rllib_envs.tasks.negotiation import contracts, duel_rules, packages
from rllib_envs.tasks.negotiation.games import Bargaining
from rllib_envs.tasks.negotiation.playbook import playbook
from rllib_envs.text import money

_QUARTILES = (25, 50, 75)
_SHOWN_DEALS = 500


def charts(data: ChartData) -> list[Chart]:
    prices = np.asarray(data.outcomes.get("deal_price", ()), np.float64)
    drawn: dict[str, object] = {"deal_prices": prices[~np.isnan(prices)].tolist()}
    if isinstance(game := data.game, Bargaining) and (states := data.states) is not None:
        played = states[np.arange(len(states))[:, None] <= states["done"].argmax(axis=0)]
        deals = states[-1][states[-1]["ending"] == contracts.DEAL][:_SHOWN_DEALS]
        drawn["shares"] = [_shares(game, slot) for slot in deals]
        drawn["rounds"] = {
            "buyer's offer": _prices_by_round(game, played[played["offered"]], "offer"),
            "supplier's quote": _prices_by_round(game, played, "quote"),
        }
    if isinstance(game, Bargaining):
        return [*charts_of(drawn, money.sign_of(game.scenario.currency)), *playbook(data)]
    return charts_of(drawn, "")


def charts_of(drawn: Mapping[str, Any], sign: str = "$") -> list[Chart]:
    """From `deal_prices`, `shares` and `rounds`."""
    made = []
    if drawn.get("deal_prices"):
        bars = Series("deals", *np.unique(drawn["deal_prices"], return_counts=True), kind="bars")
        made.append(Chart("Deal prices", [bars], "price", "deals", x_unit=sign))
    if drawn.get("shares"):
        buyer, supplier = np.transpose(drawn["shares"])
        series = [
            Series("Pareto frontier", [0, 1], [1, 0], "reference"),
            Series("deals", buyer, supplier, "points"),
        ]
        note = "Shares of the largest surplus that each episode allowed."
        made.append(
            Chart("Deals against the Pareto frontier", series, "buyer's share", "supplier's share", note=note)
        )
    if drawn.get("rounds"):
        sides = {name: np.reshape(rows, (-1, 4)).T for name, rows in drawn["rounds"].items()}
        series = [
            Series(name, x, median, "line", low, high) for name, (x, low, median, high) in sides.items()
        ]
        note = "Median and quartiles, of the talks that got that far."
        made.append(Chart("Offers round by round", series, "round", "price", y_unit=sign, note=note))
    return made


def _prices_by_round(game: Bargaining, states: Array, which: str) -> list[list[float]]:
    """Each row has a round and the quartiles of its prices, over the talks that got that far."""
    # A step that does not end the talks has already moved the clock on.
    turns_to_a_round = len(game.agents)
    clock = states["turn"] if turns_to_a_round > 1 else states["round"]
    rounds = (clock - ~states["done"]) // turns_to_a_round + 1
    ends_round = states["done"] | (clock % turns_to_a_round == 0)
    prices = game.scenario.target + states[which] * game.scenario.tick
    return [
        [int(number), *np.percentile(prices[ends_round & (rounds == number)], _QUARTILES).tolist()]
        for number in np.unique(rounds[ends_round])
    ]


def _shares(game: Bargaining, slot: Record) -> tuple[float, float]:
    terms, package, room = game.terms[0], slot["deal_package"], game.room()
    which, count, _ = packages.efficient(terms, slot, room, np.inf)
    most = duel_rules.best_contracts(terms, room[which, :count])[1] or 1.0
    gained = contracts.utility(terms, slot["deal"], contracts.extras_worth(terms, slot, package))
    return gained / most, contracts.margin(terms, slot, slot["deal"], package) / most
