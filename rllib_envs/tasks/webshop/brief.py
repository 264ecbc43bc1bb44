"""Short pages for small models, on which every token costs CPU time. The rules stay the same."""

from rllib_envs.tasks.webshop.session import BACK, BUY, PREVIOUS, Session
from rllib_envs.text.env import complaint, joined

LISTED_RESULTS = 3

_TASK = (
    "You are shopping in a web shop. Buy the product, with the options, that best meets the instruction. "
    "Reply with search[words] or click[one of the clickables]."
)


def brief_clickables(session: Session) -> list[str]:
    if session.page == "results":
        return [*list(session.links())[:LISTED_RESULTS], BACK]
    return [*session.links(), BUY, PREVIOUS] if session.page == "item" else session.buttons()


def brief_prompt(session: Session, error: str | None) -> str:
    """What a click changes comes last, so that a model can cache the rest."""
    lines, chosen = [f"Instruction: {session.goal.instruction}"], ""
    if session.page == "results":
        products = map(session.catalogue.product, session.shown_results[:LISTED_RESULTS])
        lines += [f"{each.asin.lower()}: {each.name}, {each.price_tag}" for each in products]
        lines += [f"Clickables: a product's code, {BACK}"]
    elif session.page == "search":
        lines += ["Search for it."]
    else:
        lines += [f"Product: {session.product.name}, {session.product.price_tag}"]
        lines += [f"Clickables: {', '.join(brief_clickables(session))}"]
        chosen = f"Chosen: {', '.join(sorted(session.selected.values())) or 'nothing'}"
    return joined([_TASK, "\n".join(lines), chosen, complaint(error)])
