"""What each outcome means, for the dashboard and the manual."""

MEANINGS = {
    "grade": "The buyer's score, from 0 to 1. Cheaper, better and earlier deals score more, and no deal scores 0.",
    "deal": "Whether the two sides agreed.",
    "deal_price": "The agreed price.",
    "net_price": "The agreed price less what the other terms are worth to the buyer.",
    "savings": "The opening quote less the agreed price.",
    "bound": "The best grade for a buyer who knows the supplier's secrets.",
    "regret": "The bound less the grade. Some of it cannot be avoided without the secrets.",
    "rounds": "The rounds that were played.",
    "rapport": "The supplier's goodwill at the end, from 0 to 1.",
    "walked_away": "Whether the supplier left because rapport fell too low.",
    "conceded": "Whether the buyer's last two offers were both raises, which costs a tenth of the grade.",
    "invalid_actions": "The moves that the rules refused. Each uses up a turn.",
    "task": "The scenario's name.",
    "welfare": "What both sides gain together, as a share of the most that any contract gives them.",
    "supplier_utility": "The supplier's score: its margin, less for a later deal.",
    "nash_product": "The two sides' gains multiplied, as a share of the largest such product.",
    "buyer_share": "The buyer's part of what both gain.",
    "surplus": "What both sides gain, where the gap from the target to the worst price is 1.",
    "buyer_surplus": "What the buyer gains, in the same units.",
    "pareto_optimal": "Whether no other contract is better for one side and no worse for the other.",
}
