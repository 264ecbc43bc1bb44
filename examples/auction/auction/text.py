"""One bidder's seat, in words. The rival bids its value."""

import json

import numpy as np
from pydantic import Field

from auction.rules import TOP_VALUE, settle
from rllib_envs import Settings, TextEnv
from rllib_envs.text import InvalidReply, json_action, prompt

FORM = {"bid": "<dollars>"}


class Arguments(Settings):
    reserve: float = Field(20, gt=0, le=TOP_VALUE, description="the lowest price")


def read_bid(reply):
    bid = json_action(reply, "bid", FORM)["bid"]
    if type(bid) not in (int, float) or not 0 <= bid <= TOP_VALUE:
        raise InvalidReply(f"bid must be a number from 0 to {TOP_VALUE}")
    return bid


class Bidding(TextEnv):
    def __init__(self, arguments):
        super().__init__(arguments)
        self.outcome_schema = {"profit": float, "won": bool, "invalid_actions": float}

    def start_episode(self, seed, options):
        self.value, self.rival = self.np_random.integers(TOP_VALUE + 1, size=2).tolist()
        rules = (
            f"The higher of two bids wins. It pays the other, or ${self.arguments.reserve:g} if that is more."
        )
        return prompt([rules, f"The item is worth ${self.value} to you."], None, FORM), {}

    def play_turn(self, reply):
        try:
            bid, error = read_bid(reply), None
        except InvalidReply as problem:
            bid, error = 0, str(problem)
        wins, price = settle(np.array([[bid, self.rival]]), np.array([self.arguments.reserve]))
        won = bool(wins[0, 0])
        profit = won * float(self.value - price[0])
        outcome = {"profit": profit, "won": won, "invalid_actions": float(error is not None)}
        said = f"You won, at ${price[0]:g}." if won else "You did not win."
        return prompt([said], error, None), profit, True, False, {"outcome": outcome}


def bidding(share):
    return lambda _: lambda env: json.dumps({"bid": share * env.value})


BASELINES = {"half": bidding(0.5), "truthful": bidding(1)}
