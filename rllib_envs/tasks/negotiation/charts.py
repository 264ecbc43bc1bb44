"""The report's charts of negotiation: deal prices, how deals divide the surplus, how a buyer bargains, and its playbook."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rllib_envs.core.charts import Chart, ChartData, Series, Table
from rllib_envs.core.compiled import Array, Record
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.negotiation import contracts, duel_rules, language, packages, playbook
from rllib_envs.tasks.negotiation.games import Bargaining, Negotiation
from rllib_envs.tasks.negotiation.scenario import issues_of
from rllib_envs.text import money

_QUARTILES = (25, 50, 75)
_SHOWN_DEALS = 500
_FEWEST = 0.01  # the share of talks that must reach a round for it to be drawn


def charts(data: ChartData) -> Sequence[Chart | Table]:
    prices = np.asarray(data.outcomes.get("deal_price", ()), np.float64)
    drawn: dict[str, object] = {"deal_prices": prices[~np.isnan(prices)].tolist()}
    if isinstance(game := data.game, Bargaining) and (states := data.states) is not None:
        deals = states[-1][states[-1]["ending"] == contracts.DEAL][:_SHOWN_DEALS]
        drawn["shares"] = [_shares(game, slot) for slot in deals]
        drawn["rounds"] = _prices_by_round(game, states)
    if isinstance(game, Bargaining):
        return [*charts_of(drawn, money.sign_of(game.scenario.currency)), *_playbook(data)]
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
        note = "The quote that stands as a round begins, and the offer that answers it: median and quartiles."
        made.append(Chart("Offers round by round", series, "round", "price", y_unit=sign, note=note))
    return made


def _steps(states: Array) -> list[Array]:
    """For each step, the states after it of the talks that took it."""
    is_played = np.arange(len(states))[:, None] <= states["done"].argmax(axis=0)
    return [row[kept] for row, kept in zip(states, is_played, strict=True) if kept.mean() >= _FEWEST]


def _offers(states: Array) -> Array:
    is_offer = np.isin(states["move"], (contracts.MAKE_OFFER, contracts.BUNDLE))
    return states.compress(is_offer & (states["error"] == contracts.NO_ERROR))


def _prices_by_round(game: Bargaining, states: Array) -> dict[str, list[list[float]]]:
    """Each row has a round and the quartiles of its prices. Rounds are numbered as in the transcripts."""
    before = np.concatenate([np.zeros_like(states[:1]), states[:-1]])
    before["quote"][0] = states[0]["opening"]
    is_buyers = ~before["done"] & (before["current_player"] == duel_rules.BUYER)
    before, after = before[is_buyers], states[is_buyers]
    after["round"] = before["round"]
    offers = _offers(after)
    sides = {
        "buyer's offer": (offers["round"], offers["offer"]),
        "supplier's quote": (before["round"], before["quote"]),
    }
    scenario = game.scenario
    return {
        name: [
            [
                int(now) + 1,
                *(scenario.target + scenario.tick * np.percentile(ticks[rounds == now], _QUARTILES)),
            ]
            for now in np.unique(rounds)
        ]
        for name, (rounds, ticks) in sides.items()
    }


def _playbook(data: ChartData) -> list[Chart | Table]:
    game, states = data.game, data.states
    if not isinstance(game, Negotiation) or states is None:
        return []
    fitted, fresh, seed = playbook.fit(game), game.like(game.size), derive_seed("playbook's test")
    ours = data.play(fresh, seed)["grade"].mean()
    fresh.seed(seed)
    fresh.reset()
    note = (
        f"These rules alone earn a grade of {fitted.grades(fresh).mean():.3f}, and the policy {ours:.3f}, in the same "
        f"{game.size:,} fresh talks with the simulated suppliers that it trained on."
    )
    rounds = _steps(states)
    tones = [row["tone"][row["move"] != contracts.ACCEPT] for row in rounds]
    return [
        *fitted.tables(note),
        _by_round("The policy's moves", [row["move"] for row in rounds], language.MOVES, "talks"),
        _by_round("Its tones", tones, language.TONES, "talks"),
        *(
            _by_round(
                f"Its offers of {issue.name}",
                [contracts.positions(_offers(row)["offer_package"], issue.place) for row in rounds],
                [*map(str, issue.values)],
                "offers",
            )
            for issue in issues_of(game.scenario)
        ),
    ]


def _by_round(title: str, rounds: Sequence[Array], names: Sequence[str], what: str) -> Chart:
    numbers = [number for number, row in enumerate(rounds, 1) if len(row)]
    shares = {name: [(row == at).mean() for row in rounds if len(row)] for at, name in enumerate(names)}
    series = [Series(name, numbers, share, "stacked") for name, share in shares.items() if any(share)]
    return Chart(title, series, "round", f"share of {what}", y_unit="%", section=playbook.SECTION)


def _shares(game: Bargaining, slot: Record) -> tuple[float, float]:
    terms, package, room = game.terms[0], slot["deal_package"], game.room()
    which, count, _ = packages.efficient(terms, slot, room, np.inf)
    most = duel_rules.best_contracts(terms, room[which, :count])[1] or 1.0
    gained = contracts.utility(terms, slot["deal"], contracts.extras_worth(terms, slot, package))
    return gained / most, contracts.margin(terms, slot, slot["deal"], package) / most
