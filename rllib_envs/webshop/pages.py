"""Pages as the original's `text` and `text_rich` modes show them."""

import json

from rllib_envs.webshop.session import Session

# A node is its text, and what `text_rich` puts before it if it can be clicked.
Node = tuple[str, str | None]
_BUTTON, _ASIN, _OPTION = "", "\n", "  "

_BUTTON_TEXT = {"back to search": "Back to Search", "search": "Search", "buy now": "Buy Now"}
_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&'"}
_RECEIPT = (
    *("Thank you for shopping with us!", "Your code: ", "None", " (Paste it in your MTurk interface.)"),
    *("Purchased", "asin", "{asin}", "options", "{options}", "attrs", "None", "category", "None"),
    *("query", "None", "product category", "None", "Target", "asin", "options", "attrs", "price upper"),
    *("instuction text", "category", "product category", "query", "Goal ", "None", "Reward"),  # sic
    *("Your score (min 0.0, max 1.0)", "{score}", "Reward Details ", "None"),
)


def _plain(*texts: str) -> list[Node]:
    return [(text, None) for text in texts]


def _nodes(session: Session) -> list[Node]:
    page = session.page
    buttons: list[Node] = [(_BUTTON_TEXT.get(label) or label.title(), _BUTTON) for label in session.buttons()]
    if page == "search":
        return _plain("WebShop", "Instruction: ", session.goal.instruction) + buttons
    if page == "done":
        options = json.dumps(session.selected, sort_keys=True).translate(_ESCAPES)
        filled = {"{asin}": session.product.asin, "{options}": options, "{score}": str(session.score)}
        return _plain(*(filled.get(text, text) for text in _RECEIPT))
    nodes = _plain("Instruction:", session.goal.instruction) + buttons[:1]
    if page == "results":
        nodes += _plain(f"Page {session.page_number} (Total results: {len(session.results)})") + buttons[1:]
        for product in map(session.catalogue.product, session.shown_results):
            nodes += (product.asin, _ASIN), (product.name, None), (product.price_tag, None)
        return nodes
    product = session.product
    nodes.append(buttons[1])
    if page == "item":
        for group in product.options:
            nodes += [
                (group, None),
                *((label, _OPTION) for owner, _, label in session.choices if owner == group),
            ]
        return nodes + _plain(product.name, f"Price: {product.price_tag}", "Rating: N.A.") + buttons[2:]
    if page == "description":
        return nodes + _plain(product.description)
    if page == "features":
        return nodes + _plain(*(f" {bullet}" for bullet in product.bullets))
    if page == "attributes":
        listed = (f" {attribute}" for attribute in product.attributes)
        return nodes + _plain(*listed, product.category, product.query, product.product_category)
    return nodes


def render(session: Session, mode: str) -> str:
    nodes = []
    for text, prefix in _nodes(session):
        if text.strip(" \t\n\r\f"):
            nodes.append((text, prefix))
        elif text and "\n" not in text:  # the original's HTML parser shrinks such text to a space
            nodes.append((" ", prefix))
    if mode == "text":
        return " [SEP] ".join([text.strip() for text, _ in nodes])

    opened = {session.catalogue.product(number).asin for number in session.opened}
    address = json.dumps(session.selected) + "\0" + session.query.replace(" ", "+")
    selected = {label for group, value, label in session.choices if session.selected.get(group) == value}
    page = notices = ""
    for text, prefix in nodes:
        # The original looks for a value in the page's address, and so misses those that JSON escapes.
        chosen = prefix == _OPTION and (
            f'"{text}"' in address if session.arguments.rules == "original" else text in selected
        )
        tag = "clicked button" if chosen or (prefix == _ASIN and text in opened) else "button"
        page += f"{text}\n" if prefix is None else f"{prefix}[{tag}] {text} [{tag}_]\n"
        notices = f"You have clicked {text}.\n{notices}" if chosen else notices
    return notices + page
