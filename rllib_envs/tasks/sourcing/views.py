"""What each seat is shown, in words and as fields."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.sourcing import rules
from rllib_envs.tasks.sourcing.arguments import MarketArguments, SeatArguments
from rllib_envs.tasks.sourcing.rules import BASE, BUYER, CREDIT, DAYS, NO_BID, NOBODY, SPAN
from rllib_envs.tasks.sourcing.table import STEP, Table, dollars, price_at
from rllib_envs.text.env import View, prompt

_AWARDS = {
    "first_price": "Bids are sealed. The lowest wins, and is paid what it bid.",
    "second_price": "Bids are sealed. The lowest wins, and is paid the next lowest bid, or the reserve if that is less.",
    "rfq": "There are two or three rounds of sealed bids; nobody knows which. A new bid replaces one's own only if it "
    "is lower, and after each round a supplier learns whether it leads. The lowest wins, and is paid what it bid.",
}


def view(table: Table, seat: int) -> View:
    slot, arguments, done = table.slot, table.game.arguments, bool(table.slot["done"])
    fields: dict[str, object] = {"format": arguments.format, "suppliers": arguments.suppliers, "done": done}
    if seat == BUYER:
        fields["incumbent_quote"] = round(BASE + SPAN * float(slot["value"]), 2)
    else:
        fields |= {
            "cost": round(BASE + SPAN * float(slot["floor"][seat]), 2),
            "reserve": price_at(slot["reserve"]),
        }
        fields |= {"day_cost": round(SPAN * float(slot["day_cost"][seat]), 2)} if table.is_scored else {}
        fields |= {"round": int(slot["round"]) + 1, "leads": bool(slot["leads"][seat])}
    fields["metadata"] = {"error": error} if (error := table.errors.get(seat)) else {}
    return View(prompt(paragraphs(table, seat), error, None if done else table.form(seat)), fields)


def paragraphs(table: Table, seat: int) -> list[str]:
    """What never changes comes first, so that a model can cache it."""
    return [_rules(table, seat), result(table, seat) if table.slot["done"] else situation(table, seat)]


def _rules(table: Table, seat: int) -> str:
    arguments = table.game.arguments
    if seat == BUYER:
        role = (
            f"You are a buyer, and {arguments.suppliers} suppliers will bid for your order. Set the reserve, which is "
            f"the most that a bid may be, from {dollars(BASE)} to {dollars(BASE + SPAN)}. You score what you save on "
            "your incumbent's quote, which you pay if nobody wins."
        )
    else:
        role = (
            f"You are a supplier, bidding for an order against {arguments.suppliers - 1} rival(s). You score your "
            'profit if you win, and otherwise 0. You may not bid below your cost, and "decline" makes no bid.'
        )
    lines = [
        role,
        f"{_AWARDS[arguments.format]} Ties are drawn by lot, and a bid above the reserve is out.",
        f"Each supplier's cost is private, and equally likely anywhere from {dollars(BASE)} to "
        f"{dollars(BASE + SPAN)}. Prices round down to steps of {dollars(STEP)}.",
    ]
    if table.is_scored:
        low, high = (dollars(SPAN * end) for end in rules.DAY_COST)
        lines.append(
            f"A bid also names payment_days, {DAYS[0]} to {DAYS[-1]} in steps of {DAYS.step}. Each step earns a credit "
            f"of {dollars(CREDIT * STEP)}. Bids are ranked, and held to the reserve, by price less credit. Waiting "
            f"{DAYS[-1]} days costs a supplier {low} to {high} more, and waiting halfway a quarter of that."
        )
    return "\n".join(lines)


def situation(table: Table, seat: int) -> str:
    slot = table.slot
    if seat == BUYER:
        return f"Your incumbent's quote is {dollars(round(BASE + SPAN * slot['value']))}."
    lines = [f"The reserve is {dollars(price_at(slot['reserve']))}."]
    lines.append(f"Your cost is {dollars(np.ceil(BASE + SPAN * slot['floor'][seat]))}.")
    if table.is_scored:
        lines.append(f"Waiting {DAYS[-1]} days adds {dollars(np.ceil(SPAN * slot['day_cost'][seat]))} to it.")
    if table.game.arguments.format == "rfq":
        lines.append(f"This is round {slot['round'] + 1}.")
        if slot["bid"][seat] != NO_BID:
            standing = _terms(table, slot["bid"][seat], slot["days"][seat])
            lines.append(
                f"Your bid stands at {standing}, and you {'lead' if slot['leads'][seat] else 'do not lead'}."
            )
    return " ".join(lines)


def _terms(table: Table, net: int, days: int) -> str:
    return dollars(price_at(net, days)) + (f", with payment in {DAYS[days]} days" if table.is_scored else "")


def result(table: Table, seat: int) -> str:
    """A loser is not told the price, which is a rival's bid."""
    slot, earned = table.slot, dollars(round(SPAN * rules.reward(table.slot, seat)))
    if seat == BUYER and slot["winner"] == NOBODY:
        return "Nobody won, so you pay the incumbent."
    if seat not in (BUYER, slot["winner"]):
        return "You did not win."
    terms = _terms(table, slot["price"], slot["days"][slot["winner"]])
    return (
        f"You bought at {terms}, and saved {earned}."
        if seat == BUYER
        else f"You won at {terms}, for a profit of {earned}."
    )


def narrate(env: gym.Env[Array, Array], action: Array) -> tuple[str, str]:
    table = Table(env.unwrapped.get_wrapper_attr("game"))
    move = table.in_words(action)
    if not (terms := move.get("terms")):
        return situation(table, table.seat), "an invalid move"
    days = f", with payment in {terms['payment_days']} days" if "payment_days" in terms else ""
    return situation(
        table, table.seat
    ), f"{move['move_type'].replace('_', ' ')}: {dollars(terms['price'])}{days}"


def ending(arguments: MarketArguments, transcript: Mapping[str, Any]) -> str:
    if not (outcome := transcript["outcome"])["deal"]:
        return "No deal: no bid met the reserve, so the buyer pays its incumbent."
    days = f", with payment in {outcome['payment_days']:.0f} days" if arguments.task == "scored" else ""
    price, profit = (dollars(round(outcome[name])) for name in ("deal_price", "supplier_profit"))
    return f"{_winner(arguments, transcript)} won the order at {price}{days}, and made {profit}."


def _winner(arguments: MarketArguments, transcript: Mapping[str, Any]) -> str:
    """Only the winner is paid, so one that bid its cost cannot be named."""
    paid, outcome = transcript["steps"][-1]["reward"], transcript["outcome"]
    if not outcome["supplier_profit"]:
        return "A supplier"
    if isinstance(paid, Mapping):
        return next((f"The {agent}" for agent in paid if agent != "buyer" and paid[agent]), "A supplier")
    is_ours = (
        isinstance(arguments, SeatArguments) and arguments.role != "buyer" and outcome["first_bidder_profit"]
    )
    return "The policy" if is_ours else "A scripted supplier"
