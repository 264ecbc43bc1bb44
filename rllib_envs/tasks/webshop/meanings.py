"""What each outcome means, for the dashboard and the manual."""

MEANINGS = {
    "task_score": "How well the purchase meets the instruction, from 0 to 1. Buying nothing scores 0.",
    "won": "Whether the score is 1.",
    "bought": "Whether anything was bought.",
    "attribute_score": "The share of the wanted attributes that the purchase has.",
    "option_score": "The share of the wanted options that were chosen.",
    "price_score": "1 if the price is within the cap, and 0 if not.",
    "type_score": "How like the wanted product the purchase is: 1, 0.5, 0.1 or 0.",
    "invalid_actions": "The actions that did nothing on their page.",
    "steps": "The searches and clicks that were made.",
    "catalogue": "Whether the products are generated or your own.",
}
