"""What each seat observes."""

import math

from rllib_envs.core.compiled import Array, Record, borrowing
from rllib_envs.core.fields import Field
from rllib_envs.tasks.sourcing.rules import BASE, BUYER, NO_BID, RFQ, RFQ_ROUNDS, SPAN, TICK

SIZE = 10
_MIDDLE_DAY_COST = 0.316


@borrowing
def observe(terms: Record, slot: Record, seat: int, out: Array) -> None:
    for index in range(SIZE):
        out[index] = 0.0
    if seat == BUYER:
        out[0] = 5 * (slot.value - 1.4)
        return
    floor, reserve = slot.floor[seat], slot.reserve * TICK
    out[0], out[2], out[3] = 4 * floor - 2, 4 * reserve - 3, 4 * (reserve - floor) - 1
    if terms.day_options > 1:
        out[1] = 1.5 * math.log(slot.day_cost[seat] / _MIDDLE_DAY_COST)
    if terms.format == RFQ:
        out[4 + slot.round], out[7] = 1.0, slot.leads[seat]
        if slot.bid[seat] != NO_BID:
            out[8], out[9] = 4 * (slot.bid[seat] * TICK - floor), 4 * slot.bid[seat] * TICK - 3


def fields(seat: int) -> list[Field]:
    def price(name: str, meaning: str, scale: float, offset: float) -> Field:
        return Field(name, meaning, scale=scale / SPAN, offset=offset - scale * BASE / SPAN)

    if seat == BUYER:
        return [
            price("incumbent", "the incumbent's quote", 5, -7),
            Field("unused", "always 0", size=SIZE - 1),
        ]
    return [
        price("floor", "its own cost, at 30 days", 4, -2),
        Field("day_cost", "in `scored`, the logarithm of its cost for 60 days over $3,160", scale=1.5),
        price("reserve", "the reserve", 4, -3),
        Field("room", "the reserve less its floor", scale=4 / SPAN, offset=-1),
        Field("round", "in `rfq`, the round, one-hot", size=RFQ_ROUNDS),
        Field("leads", "in `rfq`, 1 if it led after the last round"),
        Field(
            "margin",
            "in `rfq`, its standing net bid less its floor; the number is 0 without one",
            scale=4 / SPAN,
        ),
        price("bid", "that bid itself, likewise", 4, -3),
    ]
