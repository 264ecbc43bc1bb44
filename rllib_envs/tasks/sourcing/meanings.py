"""What each outcome means, for the dashboard and the manual."""

MEANINGS = {
    "optimality": "1 less the utility loss, so 1 means that no supplier could bid better.",
    "utility_loss": "The share of the best possible profit that the policy gives up, given how the others bid.",
    "collusion_index": "How far prices are from competitive: 0 at the equilibrium, and 1 for a cartel.",
    "efficiency": "The deal's surplus, as a share of the largest possible. It is 1 if the cheapest supplier wins.",
    "deal": "Whether any supplier won.",
    "deal_price": "The price that the buyer pays the winner.",
    "net_price": "That price less the buyer's credit for later payment.",
    "payment_days": "The days that the winner waits to be paid.",
    "reserve": "The highest net price that the buyer will pay.",
    "supplier_profit": "The winner's price less its cost.",
    "savings": "The incumbent's quote less the net price.",
    "competitive_price": "The second-lowest net cost, or the reserve if that is less.",
    "overcharge": "The net price less the competitive price.",
    "headroom": "The reserve less the competitive price.",
    "invalid_actions": "The moves that the rules refused. An invalid bid is no bid.",
    "first_bidder_profit": "The profit of `bidder_0`, which is 0 if it loses.",
    "expected_reward": "The mean reward of the action, over all the costs that the rivals might have.",
    "bound": "The expected reward of the best action.",
    "regret": "The bound less the expected reward.",
    "beat_cost_plus": "Whether the bid was better than the best constant markup.",
}
