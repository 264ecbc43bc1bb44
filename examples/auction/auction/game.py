"""The seller moves first, and then each bidder, who sees the reserve but not the other's bid."""

import numpy as np

from auction.rules import TOP_VALUE, settle
from rllib_envs import TurnGame, random_player

TENTHS = 10


class Auction(TurnGame):
    """An action is tenths: of the top value for a reserve, and of one's own value for a bid."""

    agents = ("seller", "bidder_0", "bidder_1")
    choices = (TENTHS + 1,)

    def __init__(self, arguments, size):
        slot = [("values", float, (3,)), ("amounts", float, (3,))]
        outcome = [("revenue", float), ("bidder_profit", float), ("reserve", float), ("sold", bool)]
        super().__init__(size, slot, outcome, observation_size=2)

    def reset(self, options=None):
        self._start(np.ones(self.size, bool))

    def step(self, actions):
        slots, rows = self.slots, np.arange(self.size)
        over, turn = slots["done"].copy(), slots["current_player"].copy()
        tenths = np.where((actions[:, 0] >= 0) & (actions[:, 0] <= TENTHS), actions[:, 0], 0)
        slots["amounts"][rows, turn] = slots["values"][rows, turn] * tenths / TENTHS
        slots["done"] = done = ~over & (turn == len(self.agents) - 1)
        slots["current_player"] += ~over & ~done

        wins, price = settle(slots["amounts"][:, 1:], slots["amounts"][:, 0])
        profits = wins * (slots["values"][:, 1:] - price[:, None])
        self.rewards[:] = done[:, None] * np.column_stack([price, profits]) / TOP_VALUE
        self.outcomes["revenue"], self.outcomes["bidder_profit"] = price, profits.mean(axis=1)
        self.outcomes["reserve"], self.outcomes["sold"] = slots["amounts"][:, 0], wins.any(axis=1)
        self._start(over)

    def view_of(self, agent):
        own = self.slots["values"][np.arange(self.size), agent]
        return (np.column_stack([own, self.slots["amounts"][:, 0]]) / TOP_VALUE).astype(np.float32)

    def _start(self, rows):
        slots = self.slots
        slots["done"][rows], slots["current_player"][rows], slots["amounts"][rows] = False, 0, 0
        slots["values"][rows, 0] = TOP_VALUE
        for bidder in (1, 2):
            slots["values"][rows, bidder] = TOP_VALUE * self.uniform(rows)
        self.observations[:] = self.view_of(slots["current_player"])


def truthful(reserve_tenths):
    """Bidding one's value is best, whatever the others do."""
    return lambda _: lambda game: np.where(game.slots["current_player"] == 0, reserve_tenths, TENTHS)


BASELINES = {"random": random_player, "no_reserve": truthful(0), "myerson": truthful(5)}
