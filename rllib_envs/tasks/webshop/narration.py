"""A numeric WebShop episode in words."""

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
