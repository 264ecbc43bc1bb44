"""Metrics of a whole evaluation: the pooled collusion index, and the exact utility loss."""

from collections.abc import Mapping

import numpy as np

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.core.episodes import GameEpisodes, play_episodes
from rllib_envs.core.policy import Policy
from rllib_envs.tasks.sourcing import rules, theory
from rllib_envs.tasks.sourcing.arguments import MarketArguments, SeatArguments
from rllib_envs.tasks.sourcing.games import Auction, Market, Seat

_FLOORS, _SCORED_FLOORS, _DAY_COSTS, _VALUES = 1000, 100, 16, 10


def derive(
    arguments: MarketArguments, outcomes: Mapping[str, Array], policy: Policy | None
) -> Mapping[str, Array | float]:
    derived = {"collusion_index": _ratio(outcomes["overcharge"], outcomes["headroom"])}
    if isinstance(arguments, SeatArguments):
        return derived | {"utility_loss": _ratio(outcomes["regret"], outcomes["bound"])}
    return derived | (optimality(arguments, policy) if policy else {})


def _ratio(parts: Array, wholes: Array) -> Array | float:
    """Each episode gets the ratio of the sums plus its pull on that, since one episode's ratio is unbounded."""
    if not (whole := np.nanmean(wholes)) > 0:
        return np.nan
    ratio = np.nanmean(parts) / whole
    return np.asarray(ratio + (parts - ratio * wholes) / whole)


def bids_on_a_grid(arguments: MarketArguments, policy: Policy, value: float) -> Array:
    """The slots at the end of auctions in which every supplier has the same costs, from an even grid of them."""
    is_scored = arguments.task == "scored"
    grid = np.meshgrid(
        theory.spread(_SCORED_FLOORS if is_scored else _FLOORS),
        theory.day_costs(_DAY_COSTS if is_scored else 1),
    )
    floors, day_costs = (each.reshape(-1, 1) for each in grid)
    game: Auction = (
        Seat(arguments, len(floors))
        if isinstance(arguments, SeatArguments)
        else Market(arguments, len(floors))
    )
    episodes = GameEpisodes(game, 0, keep_states=True)
    game.slots["floor"], game.slots["day_cost"], game.slots["value"] = floors, day_costs, value
    game.refresh()
    play_episodes(episodes, policy)
    assert episodes.states
    return episodes.states[-1]


def optimality(arguments: MarketArguments, policy: Policy) -> dict[str, float]:
    """The suppliers' expected profit, over what each could expect from its best response to the others."""
    if arguments.format == "rfq":
        return {}
    totals, seats = np.zeros(2), range(arguments.suppliers)
    for value in np.interp(theory.spread(_VALUES if arguments.has_buyer else 1), (0, 1), rules.VALUE):
        played = bids_on_a_grid(arguments, policy, value)
        held = played[~played["is_called_off"]]
        for reserve in np.unique(held["reserve"]).tolist():  # there is one, unless the buyer plays at random
            slots = held[held["reserve"] == reserve]
            chances = np.array([theory.chances_of(slots["bid"][:, seat]) for seat in seats])
            for seat in seats:
                table = theory.prospects(
                    np.delete(chances, seat, 0), reserve, arguments.format == "second_price"
                )
                totals += _profits(arguments.terms(), slots, seat, table)
    share = float(totals[0] / totals[1]) if totals[1] else np.nan
    return {"optimality": share, "utility_loss": 1 - share}


@compiled
def _profits(all_terms: Array, slots: Array, seat: int, table: Array) -> tuple[float, float]:
    earned = best = 0.0
    for index in range(len(slots)):
        slot = slots[index]
        earned += theory.expected_profit(
            table, rules.supplier_cost(slot, seat, slot.days[seat]), slot.bid[seat]
        )
        best += theory.best_profit(all_terms[0], table, slot, seat)
    return earned, best
