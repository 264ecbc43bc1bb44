"""A numeric WebShop episode in words."""

from collections.abc import Mapping
from typing import Any


def narrate(env: Any, action: Any) -> tuple[str, str]:
    shopper = env.unwrapped.game.shoppers[0]
    session = shopper.session
    label = shopper.labels[action] if action < len(shopper.labels) else "nothing"
    situation = f"Instruction: {session.goal.instruction}\n" if not session.steps else ""
    if session.page != "results":
        chosen = "".join(f", {group}: {value}" for group, value in session.selected.items())
        return f"{situation}{session.product.name}{chosen}", f"click[{label}]"
    number = session.links().get(label)
    title = "" if number is None else f" {session.catalogue.product(number).name}"
    return f"{situation}{len(session.shown_results)} search results.", f"click[{label}]{title}"


def ending(arguments: Any, transcript: Mapping[str, Any]) -> str:
    if not (outcome := transcript["outcome"])["bought"]:
        return "Nothing was bought: the steps ran out."
    if outcome["won"]:
        return "The purchase met the whole instruction."
    parts = {"attribute": "attributes", "option": "options", "price": "price", "type": "kind of product"}
    missed = [words for name, words in parts.items() if outcome[f"{name}_score"] not in (None, 1)]
    return f"The purchase scored {outcome['task_score']:.2f}. It fell short in: {', '.join(missed)}."
