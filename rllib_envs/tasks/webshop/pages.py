"""Pages as the original's `text` and `text_rich` modes show them, and brief ones for small models."""

import functools
import json
from typing import NamedTuple

from rllib_envs.tasks.webshop.catalogue import Catalogue
from rllib_envs.tasks.webshop.products import Product
from rllib_envs.tasks.webshop.session import BACK, BUY, PREVIOUS, Session, choices_of
from rllib_envs.text.env import complaint, joined

# A node is its text, and what `text_rich` puts before it if it can be clicked.
Node = tuple[str, str | None]
_BUTTON, _ASIN, _OPTION = "", "\n", "  "

_BUTTON_TEXT = {"back to search": "Back to Search", "search": "Search", "buy now": "Buy Now"}
_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&'"}
_SEPARATOR = " [SEP] "
_THANKS = (
    *("Thank you for shopping with us!", "Your code: ", "None", " (Paste it in your MTurk interface.)"),
    *("Purchased", "asin"),
)
_BLANKS = (
    *("attrs", "None", "category", "None", "query", "None", "product category", "None"),
    *("Target", "asin", "options", "attrs", "price upper", "instuction text"),  # sic
    *("category", "product category", "query", "Goal ", "None", "Reward", "Your score (min 0.0, max 1.0)"),
)
LISTED_RESULTS = 3  # on a brief page
_BRIEF_TASK = (
    "You are shopping in a web shop. Buy the product, with the options, that best meets the instruction. "
    "Reply with search[words] or click[one of the clickables]."
)


class _Section(NamedTuple):
    """A section holds some nodes and their `text` form. Most recur from page to page, and are made once."""

    nodes: tuple[Node, ...]
    text: str


def _section(*given: Node) -> _Section:
    nodes = []
    for text, prefix in given:
        if text.strip(" \t\n\r\f"):
            nodes.append((text, prefix))
        elif text and "\n" not in text:  # the original's HTML parser shrinks such text to a space
            nodes.append((" ", prefix))
    return _Section(tuple(nodes), _SEPARATOR.join([text.strip() for text, _ in nodes]))


@functools.lru_cache(maxsize=4096)
def _plain(*texts: str) -> _Section:
    return _section(*[(text, None) for text in texts])


@functools.cache
def _buttons(*labels: str) -> _Section:
    return _section(*[(_BUTTON_TEXT.get(label) or label.title(), _BUTTON) for label in labels])


@functools.lru_cache(maxsize=8192)
def _listing(catalogue: Catalogue, number: int) -> _Section:
    product = catalogue.product(number)
    return _section((product.asin, _ASIN), (product.name, None), (product.price_tag, None))


@functools.lru_cache(maxsize=4096)
def _item(catalogue: Catalogue, number: int, rules: str) -> _Section:
    product, nodes = catalogue.product(number), list[Node]()
    choices = choices_of(catalogue, number, rules)
    for group in product.options:
        nodes += [(group, None), *((label, _OPTION) for owner, _, label in choices if owner == group)]
    return _section(
        *nodes, (product.name, None), (f"Price: {product.price_tag}", None), ("Rating: N.A.", None)
    )


def _subpage(product: Product, page: str) -> _Section:
    if page == "attributes":
        listed = (f" {attribute}" for attribute in product.attributes)
        return _plain(*listed, product.category, product.query, product.product_category)
    if page == "features":
        return _plain(*(f" {bullet}" for bullet in product.bullets))
    return _plain(product.description if page == "description" else "")


def _sections(session: Session) -> list[_Section]:
    page, buttons, catalogue = session.page, session.buttons(), session.catalogue
    if page == "search":
        return [_plain("WebShop", "Instruction: "), _plain(session.goal.instruction), _buttons(*buttons)]
    if page == "done":
        options = json.dumps(session.selected, sort_keys=True).translate(_ESCAPES)
        bought = _plain(session.product.asin, "options", options)
        return [
            _plain(*_THANKS),
            bought,
            _plain(*_BLANKS),
            _plain(str(session.score), "Reward Details ", "None"),
        ]
    head = [_plain("Instruction:"), _plain(session.goal.instruction)]
    if page == "results":
        count = _plain(f"Page {session.page_number} (Total results: {len(session.results)})")
        listings = [_listing(catalogue, number) for number in session.shown_results]
        return [*head, _buttons(buttons[0]), count, _buttons(*buttons[1:]), *listings]
    body = (
        _item(catalogue, session.number, session.arguments.rules)
        if page == "item"
        else _subpage(session.product, page)
    )
    return [*head, _buttons(*buttons[:2]), body, _buttons(*buttons[2:])]


def quoted_page(session: Session) -> str:
    """The page as verl-agent's prompts show it: what follows the instruction, with each node in quotes."""
    nodes, instruction = render(session, "text").split(_SEPARATOR), session.goal.instruction.strip()
    if instruction not in nodes:
        return _SEPARATOR.join(nodes)
    return _SEPARATOR.join(f"'{node}'" for node in nodes[nodes.index(instruction) + 1 :])


def render(session: Session, mode: str) -> str:
    sections = _sections(session)
    if mode == "text":
        return _SEPARATOR.join([section.text for section in sections if section.nodes])

    opened = {session.catalogue.product(number).asin for number in session.opened}
    address = json.dumps(session.selected) + "\0" + session.query.replace(" ", "+")
    selected = {label for group, value, label in session.choices if session.selected.get(group) == value}
    page, notices, as_original = "", "", mode == "text_rich" and session.arguments.rules == "original"
    for text, prefix in (node for section in sections for node in section.nodes):
        # The original looks for a value in the page's address, and so misses those that JSON escapes.
        chosen = prefix == _OPTION and (f'"{text}"' in address if as_original else text in selected)
        tag = "clicked button" if chosen or (prefix == _ASIN and text in opened) else "button"
        page += f"{text}\n" if prefix is None else f"{prefix}[{tag}] {text} [{tag}_]\n"
        notices = f"You have clicked {text}.\n{notices}" if chosen else notices
    return notices + page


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
    return joined([_BRIEF_TASK, "\n".join(lines), chosen, complaint(error)])
