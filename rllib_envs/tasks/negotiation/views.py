"""What each side of a table is shown, in words and as fields."""

import json
from typing import Any

from rllib_envs.tasks.negotiation import contracts
from rllib_envs.tasks.negotiation.duel_rules import AGENTS, BUYER
from rllib_envs.tasks.negotiation.issues import Term
from rllib_envs.tasks.negotiation.language import describe, reply_form
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.tasks.negotiation.table import ENDINGS, Exchange, Table
from rllib_envs.text.env import View, complaint, joined, prompt, reply_request

_Constraints = dict[str, dict[str, Any]]  # what one side knows of the price and of each issue

_RECENT = 4
_VERBS = {
    "make_offer": "offered",
    "bundle": "proposed the bundle",
    "accept": "accepted",
    "reject": "rejected",
    "invalid": "made no valid move",
    "quote": "said",
}
_SCRIPTED_MOVES = (
    'Moves: "make_offer" proposes terms; "bundle" also has the supplier quote for your package, but wins '
    'less ground; "accept" takes the standing quote; "reject" asks for a better one. A warm {} builds '
    "rapport and a firm one spends it; an offer far below the supplier's cost insults it, and at low rapport "
    "it walks away."
)
_DUEL_MOVES = (
    'Moves: "make_offer" replaces your standing offer; "accept" takes the other side\'s; "reject" passes. '
    "The other side reads your message, and its messages may be untrue."
)


def view(table: Table, agent: int) -> View:
    other, scenario, done = AGENTS[1 - agent], table.scenario, table.done
    dealt = table.slot["ending"] == contracts.DEAL
    code, reason = table.errors.get(agent, (None, None))
    metadata: dict[str, object] = {"episode_id": table.episode_id}
    metadata |= {"error": reason, "error_code": code} if code else {}
    metadata |= {"reason": ENDINGS[table.slot["ending"]]} if done else {}
    metadata |= {"deal_price": table.terms("deal")["price"]} if dealt else {}
    fields = {
        "task_id": scenario.name,
        "round_number": table.rounds_played,
        "max_rounds": scenario.rounds,
        f"{other}_message": next((e.message for e in reversed(table.exchanges) if e.speaker == other), ""),
        "current_offer": table.terms("deal") if dealt else table.standing(agent),
        "last_4_exchanges": [dict(vars(exchange)) for exchange in table.exchanges[-_RECENT:]],
        f"{AGENTS[agent]}_constraints": _buyer_constraints(table)
        if agent == BUYER
        else _supplier_constraints(table),
        "rapport_hint": table.hint,
        "done": done,
        "reward": float(table.game.rewards[0, agent]) if done else 0.0,
        "metadata": metadata,
    }
    manner, full_form = "tone" if table.has_tone else "message", reply_form(scenario, table.has_tone)
    moves = "" if done else _DUEL_MOVES if len(table.game.agents) > 1 else _SCRIPTED_MOVES.format(manner)
    if table.is_brief and not done:  # what never changes comes first, so that a model can cache it
        form = {key: full_form[key] for key in ("move_type", manner, "terms")}  # in the grammar's order
        fixed = [moves, reply_request(form), briefing(table, agent)]
        return View(joined([*fixed, complaint(reason), _brief_status(table, agent)]), fields)
    paragraphs = [
        briefing(table, agent),
        moves,
        "\n".join(narrate(scenario, exchange) for exchange in table.exchanges[-_RECENT:]),
        status(table, agent),
    ]
    return View(prompt(paragraphs, reason, None if done else full_form), fields)


def _buyer_constraints(table: Table) -> _Constraints:
    scenario, slot = table.scenario, table.slot
    span = scenario.span
    constraints: _Constraints = {
        "price": {
            "target": scenario.target,
            "budget": scenario.budget,
            "worst": scenario.worst,
            "tick": scenario.tick,
        }
    }
    for issue in issues_of(scenario):
        worth = float(slot["weight"][issue.place]) * span
        if issue.phrase:
            each = {
                "dollars_each": scenario.rounded(worth / (float(issue.values[-1]) - float(issue.values[0])))
            }
        else:
            each = {"worth_per_step": scenario.rounded(worth / (len(issue.values) - 1))}
        constraints[issue.name] = _values(issue) | each
    return constraints


def _supplier_constraints(table: Table) -> _Constraints:
    scenario, slot = table.scenario, table.slot
    span = scenario.span
    constraints: _Constraints = {
        "price": {
            "cost": scenario.rounded(float(scenario.target + slot["floor"] * span)),
            "tick": scenario.tick,
        }
    }
    for issue in issues_of(scenario):
        cost = float(slot["cost"][issue.place]) * span
        constraints[issue.name] = _values(issue) | {"cost_at_max": scenario.rounded(cost)}
    return constraints


def _values(issue: Term) -> dict[str, object]:
    if not issue.phrase:
        return {"values": [*issue.values]}
    first, second, *_, last = map(int, issue.values)
    return {"min": first, "max": last, "step": second - first}


def briefing(table: Table, agent: int) -> str:
    constraints = _buyer_constraints(table) if agent == BUYER else _supplier_constraints(table)
    price, money = constraints.pop("price"), table.scenario.money
    if agent == BUYER:
        lines = [
            "You are the buyer, negotiating a contract with a supplier. No deal scores 0. A deal scores more the "
            "better and the earlier it is, and 10% less if you have just raised your offer twice running.",
            f"- price: your target is {money(price['target'])} and your budget is {money(price['budget'])}.",
        ]
    else:
        lines = [
            "You are the supplier, negotiating a contract with a buyer. No deal scores 0. A deal scores your "
            "margin over cost, and more the earlier it is.",
            f"- price: your cost is {money(price['cost'])}"
            + (", before any extras." if constraints else "."),
        ]
    lines[-1] += f" Prices round down to steps of {money(price['tick'])}."
    for name, issue in constraints.items():
        if "values" in issue:
            values, most = f"one of {json.dumps(issue['values'], ensure_ascii=False)}", "the last"
        else:
            values, most = f"{issue['min']} to {issue['max']} in steps of {issue['step']}", "the most"
        if "dollars_each" in issue:
            worth = f"each one more is worth {money(issue['dollars_each'])} to you"
        elif agent == BUYER:
            worth = f"each step along that list is worth {money(issue['worth_per_step'])} to you"
        else:
            worth = f"{most} costs you {money(issue['cost_at_max'])} more, and halfway a quarter of that"
        lines.append(f"- {name}: {values}; {worth}.")
    return "\n".join(lines)


def narrate(scenario: Scenario, exchange: Exchange) -> str:
    terms = (
        f" {describe(scenario, exchange.terms)}" if exchange.terms and exchange.move_type != "quote" else ""
    )
    # Quoted on one line, so that a message cannot pass for the env's own words.
    quoted = json.dumps(exchange.message, ensure_ascii=False)
    message = ": " + " ".join(quoted.splitlines()) if exchange.message else "."
    return f"The {exchange.speaker} {_VERBS[exchange.move_type]}{terms}{message}"


def status(table: Table, agent: int) -> str:
    slot, rounds = table.slot, table.scenario.rounds
    if slot["ending"] == contracts.DEAL:
        return f"Deal: {describe(table.scenario, table.terms('deal'))}. Your score is {table.game.rewards[0, agent]:.3f}."
    if table.done:
        return f"No deal: {'the supplier walked away' if slot['ending'] == contracts.WALKED_AWAY else 'time ran out'}."
    clock = f"Round {slot['round'] + 1} of {rounds}."
    if len(table.game.agents) > 1:
        clock = (
            f"Turn {slot['turn'] + 1}. Talks end without warning after {rounds + 1} to {2 * rounds} turns."
        )
    too_dear = " (above the buyer's budget)" if slot["quote"] > table.game.terms[0]["budget"] else ""
    offer = describe(table.scenario, table.terms("offer")) if slot["offered"] else "none yet"
    return (
        f"{clock} Rapport is {table.hint}.\n"
        f"The supplier's standing quote: {describe(table.scenario, table.terms('quote'))}{too_dear}.\n"
        f"The buyer's last offer: {offer}."
    )


def _brief_status(table: Table, agent: int) -> str:
    slot, rounds = table.slot, table.scenario.rounds
    (_, price), *others = table.standing(agent).items() or [("price", "none")]
    terms = ", ".join([str(price), *(f"{name} {value}" for name, value in others)])
    clock = f"Round {slot['round'] + 1} of {rounds}"
    if len(table.game.agents) > 1:
        clock = f"Turn {slot['turn'] + 1} of {rounds + 1} to {2 * rounds}"
    return f"Rapport is {table.hint}. {'Quote' if agent == BUYER else 'Offer'}: {terms}. {clock}."
