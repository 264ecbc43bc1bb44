from pathlib import Path

from rllib_envs import EnvSpec, Metric, Task

TASK = Task(
    name="auction",
    presets=Path(__file__).with_name("presets"),
    commands={"revenue": ("Print the expected revenue at a reserve.", "auction.theory:print_revenue")},
    envs=[
        EnvSpec(
            id="Auction-v0",
            summary="A seller sets a reserve, and two bidders bid",
            game="auction.game:Auction",
            roles={"seller": "revenue", "bidder": "bidder_profit"},
            metrics=[Metric("revenue", "seller's revenue", "$"), Metric("sold"), Metric("reserve", unit="$")],
            baselines="auction.game:BASELINES",
            charts="auction.theory:revenue_chart",
            default_preset="auction",
        ),
        EnvSpec(
            id="AuctionText-v0",
            summary="One bidder writes a bid",
            arguments="auction.text:Arguments",
            env="auction.text:Bidding",
            is_text=True,
            metrics=[Metric("profit", unit="$"), Metric("won"), Metric("invalid_actions")],
            baselines="auction.text:BASELINES",
            charts="auction.theory:profit_chart",
            won="won",
        ),
    ],
)
