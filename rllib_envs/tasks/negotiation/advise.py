"""The `advise` command."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import pydantic
import typer
from typing_extensions import TypedDict  # the one that pydantic takes before Python 3.12

from rllib_envs.tasks.negotiation import language
from rllib_envs.tasks.negotiation.advisor import Advisor
from rllib_envs.tasks.negotiation.conversation import FEELINGS, Move
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of, load_scenario
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.money import read_number, with_decimal_point
from rllib_envs.text.person import Person
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import read_record, replace_file, to_json
from rllib_envs.utils.imports import import_named

_FORMAT = 2  # the first had no `moves`
_ENVS = ("Negotiation-v0", "NegotiationDuel-v0")
_VERBS = {"make_offer": "offer", "bundle": "ask for a quote on your package, and offer"}


class _Saved(TypedDict):
    worth: dict[str, float]
    lines: list[str]
    moves: list[Move] | None


class _Advice(TypedDict, total=False):
    """This is what `--json` writes for a line: `error` alone, `round` alone before the first quote, or the rest."""

    error: str
    round: int
    quote: language.Terms
    rapport: str
    move_type: str
    tone: str
    terms: language.Terms
    net_price: float | None
    advised: bool
    value: float | None
    sure_grade: float | None
    deal: bool
    grade: float | None
    notes: list[str]


def advise(
    run: Annotated[str, typer.Argument(help="A run, a Tune folder or a checkpoint of a numeric buyer.")],
    worth: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ISSUE=AMOUNT", help="What an issue's last value is worth to you; by default mid-range."
        ),
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Keep the talks in this file, or go on from it.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Read a quote a line, and write an object a line.")
    ] = False,
    trust: Annotated[
        bool, typer.Option("--trust", help="Run any code that someone else's run names.")
    ] = False,
) -> None:
    """Type each quote that a supplier sends, and get the trained buyer's move.

    The buyer has met only simulated suppliers, and a real one may be unlike them all.
    """
    policy = import_named("rllib_envs.experiments:load_policy")(run, agent="buyer", trust=trust)
    if policy.env not in _ENVS:
        raise InputError(
            f"{run} was trained on {policy.env}, and advise needs a buyer of {' or '.join(_ENVS)}"
        )
    scenario = load_scenario(policy.env_config.get("task", "single_issue"))
    saved = _saved(save, scenario)
    advisor = Advisor(policy, saved["worth"] | dict(_amount(each, scenario) for each in worth or ()))
    if saved["lines"] and advisor.worth != saved["worth"]:
        raise InputError(f"{save} was begun with another --worth; leave that out, or save to a new file")
    advisor.replay(saved["lines"], saved["moves"])
    if not as_json:
        Person.say(_usage(scenario) + _limits(advisor) + "".join(f"\n> {line}" for line in saved["lines"]))
    if saved["lines"] or not as_json:
        _show(_advice(advisor), scenario, as_json)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        _converse(advisor, save, as_json)


def _converse(advisor: Advisor, save: Path | None, as_json: bool) -> None:
    scenario = advisor.scenario
    while (line := input("" if as_json else "> ").lstrip("\ufeff").strip()).lower() not in ("quit", "exit"):
        if not line:
            continue
        if line.lower() in ("help", "?") and not as_json:
            Person.say(_usage(scenario))
            continue
        try:
            if (words := line.split(maxsplit=1))[0].lower() == "save":
                save = _save_as(words[1:], advisor)
            else:
                advisor.take(line)
            if save:
                _write(save, advisor)
        except InputError as problem:
            _show({"error": str(problem)}, scenario, as_json)
        else:
            _show(_advice(advisor), scenario, as_json)


def _amount(assignment: str, scenario: Scenario) -> tuple[str, float]:
    name, equals, amount = map(str.strip, assignment.rpartition("="))
    if not equals:
        raise InputError(f"--worth takes ISSUE=AMOUNT, not {assignment!r}")
    try:
        typical = scenario.span / 10
        return name, read_number(
            f"the worth of {name}", with_decimal_point(amount, typical), typical, scenario.currency
        )
    except InvalidReply as problem:
        raise InputError(str(problem)) from None


def _saved(path: Path | None, scenario: Scenario) -> _Saved:
    if not (path and path.exists()):
        return {"worth": {}, "lines": [], "moves": None}
    saved = read_record(path, _FORMAT)
    try:
        talks = pydantic.TypeAdapter(_Saved).validate_python({"moves": None} | saved)
    except pydantic.ValidationError:
        talks = None
    if not talks or "scenario" not in saved or len(talks["moves"] or talks["lines"]) != len(talks["lines"]):
        raise InputError(f"{path} is not a file that advise saved")
    if load_scenario(saved["scenario"]) != scenario:
        raise InputError(f"{path} holds talks on another scenario than this run's")
    return talks


def _save_as(names: list[str], advisor: Advisor) -> Path:
    if not names:
        raise InputError("name a file, as in: save talks.json")
    if (path := Path(names[0]).expanduser()).exists():
        raise InputError(f"{path} exists; choose another name, or go on from it with --save")
    _write(path, advisor)
    return path


def _write(path: Path, advisor: Advisor) -> None:
    scenario = advisor.scenario.model_dump(mode="json", exclude_unset=True)
    moves = [dataclasses.asdict(each.made) for each in advisor.rounds]
    talks = {"worth": advisor.worth, "lines": advisor.lines, "moves": moves}
    replace_file(path, to_json({"version": _FORMAT, "scenario": scenario, **talks}))


def _advice(advisor: Advisor) -> _Advice:
    if not (now := advisor.now):
        return {"round": 0}
    talks, move = now.conversation, now.made
    is_open = move is now.advised and not now.is_deal
    value = advisor.counsel.expected_grade(advisor.talks, move) if is_open else None
    can_accept = is_open and talks.quote["price"] <= advisor.scenario.budget
    terms = talks.quote if move.move_type == "accept" else dict(move.terms)
    return {
        "round": talks.round,
        "quote": talks.quote,
        "rapport": talks.rapport,
        "move_type": move.move_type,
        "tone": move.tone,
        "terms": terms,
        "net_price": advisor.scenario.rounded(talks.net_price(terms)) if terms else None,
        "advised": move is now.advised,
        "value": value,
        "sure_grade": talks.grade(Move("accept")) if can_accept else None,
        "deal": now.is_deal,
        "grade": talks.grade(move) if now.is_deal else None,
        "notes": [*talks.notes, *_cautions(advisor, talks.round, move, value)] if is_open else [],
    }


def _cautions(advisor: Advisor, round_number: int, move: Move, value: float | None) -> Iterator[str]:
    if advisor.counsel.is_of_duel:
        yield "This buyer trained against another agent, so there is no telling what grade to expect."
    elif value is None:
        yield "This supplier is unlike any that the buyer trained on, so no grade is expected. Use your own judgement."
    if round_number == advisor.scenario.rounds and move.move_type != "accept":
        yield "This is the last round, and the quote is above your budget: unless this offer is taken, there is no deal."


def _show(advice: _Advice, scenario: Scenario, as_json: bool) -> None:
    print(json.dumps(advice)) if as_json else Person.say(_in_words(advice, scenario))
    sys.stdout.flush()


def _in_words(advice: _Advice, scenario: Scenario) -> str:
    if "error" in advice:
        return f"Not understood: {advice['error']}. Nothing has changed."
    if not advice["round"]:
        return "What is the supplier's opening quote?"
    terms = language.describe(scenario, advice["terms"]) if advice["terms"] else ""
    if advice["net_price"] is not None and issues_of(scenario):
        terms += f" (net {scenario.money(advice['net_price'])})"
    if advice["deal"]:
        over = ", which is above your budget" if float(advice["terms"]["price"]) > scenario.budget else ""
        return f"Deal: {terms}{over}. Its grade is {advice['grade']:.3f}."
    move = " ".join(filter(None, [_VERBS.get(advice["move_type"], advice["move_type"]), terms]))
    move += f", in a {advice['tone']} tone." if advice["move_type"] != "accept" else "."
    if not advice["advised"]:
        return f"Noted: you {move} What did the supplier answer?"
    expected = "" if advice["value"] is None else f" It expects a grade of {advice['value']:.2f}."
    if advice["sure_grade"] is not None:
        sure = f" Accepting now earns {advice['sure_grade']:.2f}."
        expected = sure if advice["move_type"] == "accept" else expected + sure
    quote = language.describe(scenario, advice["quote"])
    return "\n".join(
        [
            f"Round {advice['round']} of {scenario.rounds}. The quote is {quote}, and rapport is {advice['rapport']}.",
            f"Advice: {move}{expected}",
            *(f"Note: {note}" for note in advice["notes"]),
        ]
    )


def _usage(scenario: Scenario) -> str:
    opening = language.terms_for(scenario, scenario.ticks_down(scenario.opening[1]), 0)
    terms = " ".join([f"{opening.pop('price'):.{scenario.places}f}", *map(str, opening.values())])
    return (
        f"Type each quote as: {' '.join(language.term_names(scenario))}, such as: {terms}\n"
        f"You may add how the talk feels: {', '.join(FEELINGS)}.\n"
        f"If you made another move, say so first: offer {terms} firm | bundle {terms} | reject warm | accept\n"
        "Also: same (the quote stands) | deal (your offer was taken) | undo | save FILE | quit"
    )


def _limits(advisor: Advisor) -> str:
    if advisor.counsel.arguments.is_script and not advisor.counsel.is_of_duel:
        return "\nThe buyer has met only one script, and does badly with others. Train one with suppliers=mixture."
    return "\nThe buyer has met only simulated suppliers, and a real one may be unlike them all."
