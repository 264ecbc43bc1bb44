"""The closed form for revenue, and the charts."""

import numpy as np

from auction.rules import TOP_VALUE
from rllib_envs import Chart, Series


def expected_revenue(reserve):
    """With two truthful bidders. It is highest at half the top value."""
    share = reserve / TOP_VALUE
    return TOP_VALUE * (1 / 3 + share**2 - 4 * share**3 / 3)


def print_revenue(reserve: float = 50.0):
    print(f"${expected_revenue(reserve):.2f}")


def revenue_chart(data):
    reserves, used = np.linspace(0, TOP_VALUE, 51), np.unique(data.outcomes["reserve"])
    earned = [data.outcomes["revenue"][data.outcomes["reserve"] == reserve].mean() for reserve in used]
    theory = Series("truthful bidders", reserves, expected_revenue(reserves), kind="reference")
    series = [theory, Series("policy", used, earned, kind="points")]
    return [Chart("Revenue against the reserve", series, "reserve", "revenue", x_unit="$", y_unit="$")]


def profit_chart(data):
    return data.bars("Auctions won", {"won_rate": "won"}, "share of auctions")
