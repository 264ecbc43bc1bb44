"""Charts of how a buyer bargains with the scripted supplier, and of how it fares against a different one."""

from collections.abc import Mapping, Sequence

import numpy as np

from rllib_envs.core.charts import Chart, ChartData, Series
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import GameEpisodes, play_once
from rllib_envs.core.policy import Policy
from rllib_envs.tasks.negotiation import contracts, encoding, language
from rllib_envs.tasks.negotiation.arguments import NegotiationArguments
from rllib_envs.tasks.negotiation.duel_rules import BUYER
from rllib_envs.tasks.negotiation.games import Negotiation
from rllib_envs.tasks.negotiation.issues import Term
from rllib_envs.tasks.negotiation.scenario import issues_of
from rllib_envs.tasks.negotiation.time_based import fit_buyer
from rllib_envs.text import money

_SECTION = "Playbook"
_FEWEST = 0.01  # the share of talks that must reach a round for it to be drawn
_PROBED_TALKS, _PROBED_PRICES = 30, 40


def playbook(data: ChartData) -> list[Chart]:
    game, states = data.game, data.states
    if not isinstance(game, Negotiation) or states is None or data.policy is None:
        return []
    is_played = np.arange(len(states))[:, None] <= states["done"].argmax(axis=0)
    rounds = [row[kept] for row, kept in zip(states, is_played, strict=True) if kept.mean() >= _FEWEST]
    offers = [row[np.isin(row["move"], (contracts.MAKE_OFFER, contracts.BUNDLE))] for row in rounds]
    return [
        _shares("Moves by round", [row["move"] for row in rounds], language.MOVES),
        _shares(
            "Tones by round", [row["tone"][row["move"] != contracts.ACCEPT] for row in rounds], language.TONES
        ),
        _offers(game, states[0], offers),
        _quotes_to_accept(data, game, is_played, len(rounds)),
        *(chart for issue in issues_of(game.scenario) for chart in _packages(game, issue, states[0], offers)),
        *_robustness(data, game),
    ]


def _chart(title: str, series: Sequence[Series], x_label: str, y_label: str, **more: str) -> Chart:
    return Chart(title, [each for each in series if len(each.x)], x_label, y_label, section=_SECTION, **more)


def _shares(title: str, rounds: Sequence[Array], names: Sequence[str], what: str = "talks") -> Chart:
    numbers = [number for number, row in enumerate(rounds, 1) if len(row)]
    shares = {name: [(row == at).mean() for row in rounds if len(row)] for at, name in enumerate(names)}
    series = [Series(name, numbers, share, "stacked") for name, share in shares.items() if any(share)]
    return _chart(title, series, "round", f"share of {what}", y_unit="%")


def _by_worth(weights: Array, name: str = "the extras") -> Mapping[str, tuple[float, float]]:
    """The groups are the lowest and the highest third of these weights, or one if they do not vary."""
    low, high = np.quantile(weights, (1 / 3, 2 / 3))
    if high - low < 1e-6:
        return {"all talks": (-np.inf, np.inf)}
    return {f"{name} worth little": (-np.inf, low), f"{name} worth much": (high, np.inf)}


def _between(values: Array, ends: tuple[float, float]) -> Array:
    return (ends[0] <= values) & (values <= ends[1])


def _offers(game: Negotiation, first: Array, offers: Sequence[Array]) -> Chart:
    series = []
    for name, ends in _by_worth(first["total_weight"]).items():
        prices = {n: row["offer"][_between(row["total_weight"], ends)] for n, row in enumerate(offers, 1)}
        medians = {n: game.scenario.price_at(round(np.median(row))) for n, row in prices.items() if len(row)}
        series.append(Series(name, [*medians], [*medians.values()]))
    sign = money.sign_of(game.scenario.currency)
    return _chart("Offers by round", series, "round", "price", y_unit=sign, note="The median offer.")


def _packages(game: Negotiation, issue: Term, first: Array, offers: Sequence[Array]) -> list[Chart]:
    def positions(rows: Array) -> Array:
        return np.asarray(contracts.positions(rows["offer_package"], issue.place))

    every, names = np.concatenate(offers), [str(value) for value in issue.values]
    bars = [
        Series(name, names, np.bincount(chosen, minlength=len(names)) / len(chosen), "bars")
        for name, ends in _by_worth(first["weight"][:, issue.place], "when").items()
        if len(chosen := positions(every[_between(every["weight"][:, issue.place], ends)]))
    ]
    by_round = _shares(f"Offered {issue.name}, by round", [*map(positions, offers)], names, "offers")
    by_worth = _chart(f"Offered {issue.name}, by its worth", bars, issue.name, "share of offers", y_unit="%")
    return [by_round, by_worth] if len(bars) > 1 else [by_round]


def _copy_of(game: Negotiation, size: int) -> Negotiation:
    return Negotiation(NegotiationArguments(task=game.scenario, shared_spaces=bool(game.mask_size)), size)


def _quotes_to_accept(data: ChartData, game: Negotiation, is_played: Array, rounds: int) -> Chart:
    assert data.states is not None and data.policy is not None
    scenario, first, series = game.scenario, data.states[0], []
    utilities = data.outcomes["grade"] * (1 + first["total_weight"])
    for name, ends in _by_worth(first["total_weight"]).items():
        going_on = {
            now: utilities[is_played[now] & _between(first["total_weight"], ends)] for now in range(rounds)
        }
        even = {
            now + 1: min(
                scenario.worst - scenario.span * chosen.mean() / contracts.discount(game.terms[0], now),
                scenario.budget,
            )
            for now, chosen in going_on.items()
            if len(chosen)
        }
        series.append(Series(f"as good as going on: {name}", [*even], [*even.values()]))
    accepted = _accepted_quotes(game, first, data.policy, rounds)
    note = "A quote below the line, by net price, earns more than bargaining on does on average. "
    if any(len(each.x) for each in accepted):
        note += "Points are the highest quote that the policy itself accepts in half of its talks or more."
    else:
        note += "The policy itself closes with offers, and usually accepts no quote, however low."
    sign = money.sign_of(scenario.currency)
    return _chart(
        "The quote to accept, by round", series + accepted, "round", "net price", y_unit=sign, note=note
    )


def _accepted_quotes(game: Negotiation, first: Array, policy: Policy, rounds: int) -> list[Series]:
    """The policy is shown quotes that the supplier did not make, each after the rounds that led there."""
    prices = np.unique(np.linspace(0, game.terms[0]["budget"], _PROBED_PRICES).round().astype(int))
    talks, price, asked_in = (
        each.ravel() for each in np.meshgrid(range(_PROBED_TALKS), prices, range(rounds))
    )
    probed = _copy_of(game, len(talks))
    probed.seed(talks.tolist())
    episodes, accepts = GameEpisodes(probed, None), np.full(len(talks), np.nan)
    weights, slots = probed.slots["total_weight"].copy(), probed.slots
    policy.reset(episodes.start())
    for now in range(rounds):
        asked = np.flatnonzero(episodes.playing & (asked_in == now))
        for index in asked:
            slots["quote"][index], slots["quote_package"][index] = price[index], contracts.STANDARD
            if not now:
                slots["opening"][index] = slots["previous_quote"][index] = price[index]
            encoding.observe(probed.terms[0], slots[index], BUYER, probed.observations[index])
        if (batch := episodes.due()) is None:
            break
        episodes.step(batch, policy.act(batch))
        accepts[asked], episodes.playing[asked] = episodes.actions[asked, 0] == contracts.ACCEPT, False

    series = []
    for name, ends in _by_worth(first["total_weight"]).items():
        highest, is_in_group = {}, ~np.isnan(accepts) & _between(weights, ends)
        for now, each in ((now, each) for now in range(rounds) for each in prices.tolist()):
            answers = accepts[is_in_group & (asked_in == now) & (price == each)]
            if len(answers) and answers.mean() >= 0.5:
                highest[now + 1] = game.scenario.price_at(each)
        series.append(Series(f"accepted: {name}", [*highest], [*highest.values()], "points"))
    return series


def _robustness(data: ChartData, game: Negotiation) -> list[Chart]:
    """Neither buyer is told of the change. Outcomes' bounds do not follow it, so only grades are read."""
    scenario, terms, script = game.scenario, game.terms[0], fit_buyer(game.scenario)
    room = terms["opening"][0] * terms["tick"] - terms["floor"][1]
    shifts = np.unique(np.clip(np.linspace(-0.2, 0.2, 5), -terms["floor"][0], max(room, 0)))
    factors = np.linspace(0.5, 1.5, 5)

    def grades(field: str, values: Sequence[Array], x: Array) -> list[Series]:
        rows = []
        for value in values:
            changed = _copy_of(game, game.size)
            changed.terms[0][field] = value
            scripted = play_once(
                changed, lambda each: script.act(each, each.observations, scenario.rounds - 1), 0
            )
            rows.append([outcomes["grade"].mean() for outcomes in (data.play(changed), scripted)])
        return [
            Series(name, x, y)
            for name, y in zip(("this policy", "time_based"), np.transpose(rows), strict=True)
        ]

    floors = grades("floor", [terms["floor"] + shift for shift in shifts], shifts * scenario.span)
    paces = grades("pace", [terms["pace"] * factor for factor in factors], factors)
    note, sign = "Both buyers were fitted to the scenario as written.", money.sign_of(scenario.currency)
    return [
        _chart(
            "If the supplier's floor differs", floors, "change in the floor", "grade", x_unit=sign, note=note
        ),
        _chart(
            "If its generosity differs",
            paces,
            "share of the scenario's generosity",
            "grade",
            x_unit="%",
            note=note,
        ),
    ]
