"""A person plays at the terminal."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rllib_envs import registry
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.experiments.evaluation.evaluator import require_spaces
from rllib_envs.experiments.runs.store import is_run, open_run
from rllib_envs.tasks.negotiation import language, views
from rllib_envs.tasks.negotiation.baselines import time_based_side
from rllib_envs.tasks.negotiation.duel_rules import AGENTS, BUYER
from rllib_envs.tasks.negotiation.table import Table
from rllib_envs.text.errors import InvalidReply
from rllib_envs.utils.errors import unknown
from rllib_envs.utils.terminal import printable

_HOW_TO_SHOP = "Type search[words] or click[label], or just the words or the label; quit to leave."


def _say(text: str) -> None:
    print(printable(text))


def shop(seed: int | None, env_config: Mapping[str, Any]) -> None:
    env = registry.make("WebShopText-v0", **{"observation_mode": "text_rich", **env_config})
    page, info = env.reset(seed=seed)
    _say(f"{_HOW_TO_SHOP}\n")
    while "outcome" not in info:
        _say(info["observation"]["error"] or page)
        if (line := read_line()) is None:
            return
        if line.lower() in ("", "help", "?"):
            _say(_HOW_TO_SHOP)
            continue
        verb = "click" if line.lower() in info["available_actions"]["clickables"] else "search"
        page, *_, info = env.step(line if "[" in line else {"action": verb, "argument": line})
    scores = (
        f"{name.removesuffix('_score')} {value:.2f}"
        for name, value in info["outcome"].items()
        if "_score" in name and not math.isnan(value)
    )
    _say(f"Your scores: {', '.join(scores)}. The item asked for was: {env.session.goal.product.name}")


def negotiate(
    env_id: str, role: str, against: Path | None, seed: int | None, env_config: Mapping[str, Any]
) -> None:
    if role.lower() not in AGENTS:
        raise unknown("role", role, AGENTS)
    person = AGENTS.index(role.lower())
    if against and is_run(against):
        trained_on = open_run(against).experiment.live().env_config
        env_config = {key: trained_on[key] for key in trained_on.keys() & {"task"}} | dict(env_config)
    duel = registry.entry_of(env_id).multi_agent or person != BUYER or against is not None
    env = registry.make("NegotiationDuelText-v0" if duel else "NegotiationText-v0", **env_config)
    env.reset(seed=seed)
    table: Table = env.table
    opponent = _opponent(table, 1 - person, against)
    terms = " ".join(issue.upper() for issue in language.issues_of(table.scenario))
    usage = f"Type: offer {terms} [message] | bundle {terms} [message] | accept | reject [message] | quit"
    _say(f"{views.briefing(table, person)}\n\n{usage}")

    told = 0
    while True:
        for exchange in table.exchanges[told:]:
            _say(views.narrate(exchange))
        told = len(table.exchanges)
        if table.done:
            break
        current_player = int(table.slot["current_player"])
        action = (
            _ask(table, person, usage)
            if current_player == person
            else table.in_words(opponent(table.game.observations)[0])
        )
        if action is None:
            return
        env.step({AGENTS[current_player]: action} if duel else action)
        if current_player == person and person in table.errors:
            _say(f"That used up your turn: {table.errors[person][1]}.")

    outcome = table.outcome() or {}
    _say(f"\n{views.status(table, person)}")
    _say(
        f"The buyer's grade is {outcome['grade']:.3f}; the bound, knowing every secret, was {outcome['bound']:.3f}."
    )
    if duel:
        _say(
            f"The supplier's utility is {outcome['supplier_utility']:.3f}; welfare is {outcome['welfare']:.1%} of the best."
        )


def _opponent(table: Table, agent: int, against: Path | None) -> Callable[[Any], Any]:
    if against is None:
        return lambda observations: time_based_side(table.game, agent, observations)
    from rllib_envs.experiments.evaluation.trained import load_policy

    policy = load_policy(against, agent=AGENTS[agent])
    require_spaces(policy, *spaces_of(table.game), table.game.advice_on_spaces())
    return policy


def _ask(table: Table, person: int, usage: str) -> object:
    """Asks again after a typing mistake, which costs a person nothing. None to quit."""
    _say(f"\n{views.status(table, person)}")
    while (line := read_line()) is not None:
        if line.lower() in ("", "help", "?"):
            _say(usage)
            continue
        action = line if line.startswith("{") else _typed_action(line, language.issues_of(table.scenario))
        try:
            table.read(action, person)
        except InvalidReply as problem:
            _say(f"{problem if line.startswith('{') else _in_typed_words(problem, line, table)}.\n{usage}")
        else:
            return action
    return None


def _in_typed_words(problem: InvalidReply, line: str, table: Table) -> str:
    """A model is told of JSON's keys, which a person never typed."""
    if str(problem).startswith("move_type"):
        return f"{line.split()[0]!r} is not a move"
    if str(problem).startswith("terms"):
        issues = [issue.replace("_", " ") for issue in language.issues_of(table.scenario)]
        example = " ".join(map(str, table.terms("quote").values()))
        return f"An offer needs the {' and '.join(issues)}, such as: offer {example}"
    return str(problem)


def read_line() -> str | None:
    try:
        line = input("> ").strip()
    except EOFError:
        return None
    return None if line.lower() in ("quit", "exit") else line


def _typed_action(line: str, issues: list[str]) -> dict[str, Any]:
    if re.match(r"\$?\d", line):
        line = f"offer {line}"
    move, *words = line.split() or [""]
    if move.lower() not in ("offer", "make_offer", "bundle"):
        return {"move_type": move, "message": " ".join(words)}
    terms = {issue: word.rstrip(",") for issue, word in zip(issues, words, strict=False)}
    return {"move_type": move, "terms": terms, "message": " ".join(words[len(issues) :])}
