"""`bayes`, the best buyer that sees no secrets, as a cached table from the supplier's answers to moves."""

import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

import numpy as np

from rllib_envs.core.compiled import Array, Record
from rllib_envs.core.game import Player
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.negotiation import bayes_search as beliefs
from rllib_envs.tasks.negotiation import contracts, rules
from rllib_envs.tasks.negotiation.arguments import TaskArguments
from rllib_envs.tasks.negotiation.families import require_script
from rllib_envs.tasks.negotiation.games import Negotiation
from rllib_envs.tasks.negotiation.scenario import TASKS, Scenario, issues_of, load_scenario
from rllib_envs.tasks.negotiation.terms import terms_of
from rllib_envs.utils.cache import built_once
from rllib_envs.utils.errors import NotApplicable

MAX_SIZE = 2e9  # see `_size`
MAX_STATES = 600_000
SHIPPED = Path(__file__).parent / "scenarios" / f"{TASKS[0]}.bayes.json"
_FORMAT = 1
_SOLVE = -1.0  # as the value to beat
_NARROWEST = 1e-7  # a secret that is fixed gets a range this wide


class Solution(TypedDict):
    values: list[float]  # the expected grade, for each opening quote
    moves: list[list[int]]  # the digest of the supplier's answers so far, then a move, a tone and a price


def bayes(game: Negotiation) -> Player:
    require_script("bayes", game.suppliers)
    table = np.array(sorted(solution_of(game.scenario)["moves"]))

    def play(played: Negotiation) -> Array:
        slots, actions = played.slots, np.zeros((played.size, len(played.choices)), np.int64)
        found = table[np.searchsorted(table[:, 0], slots["answers"]) % len(table)]
        # It has no plan for a history that its own moves could not have led to.
        actions[:, 0] = np.where(
            slots["quote"] > played.terms[0]["budget"], contracts.REJECT, contracts.ACCEPT
        )
        is_known = found[:, 0] == slots["answers"]
        actions[is_known, :3] = found[is_known, 1:]
        return actions

    return play


def optimum(arguments: TaskArguments) -> float:
    require_script("the optimum", arguments.suppliers)
    return float(np.mean(solution_of(arguments.task)["values"]))


def _size(terms: Record) -> float:
    """This estimates the distinct histories: for each opening, the useful offers in each round but the last."""
    lowest, highest = terms["opening"]
    offers = (highest - terms["floor"][0] / terms["tick"]) * terms["reach"].max()
    return float((highest - lowest + 1) * max(offers, 12) ** (terms["rounds"] - 1) * math.sqrt(offers + 1))


@functools.lru_cache(maxsize=16)
def solution_of(scenario: Scenario) -> Solution:
    if issues_of(scenario):
        raise NotApplicable(f"bayes is for scenarios on price alone, and {scenario.name!r} has other issues")
    terms = terms_of(scenario)
    too_large = f"{scenario.name!r} is too large for bayes; use fewer rounds or a larger tick"
    if _size(terms[0]) > MAX_SIZE:
        raise NotApplicable(too_large)

    if scenario == load_scenario(TASKS[0]):  # so that a first run need not wait; a test solves it again
        shipped: Solution = json.loads(SHIPPED.read_text())
        return shipped

    def write(folder: Path) -> None:
        (folder / "solution.json").write_text(json.dumps(solve(terms)))

    folder = built_once(f"bayes-{_FORMAT}-{derive_seed(terms.tobytes()):016x}", write)
    solution: Solution | None = json.loads((folder / "solution.json").read_text())
    if solution is None:
        raise NotApplicable(too_large)
    return solution


def solve(exact: Array) -> Solution | None:
    """None if it takes more than `MAX_STATES`."""
    terms = exact.copy()
    floor, candour = terms[0]["floor"], terms[0]["candour"]
    floor[0], candour[0] = min(floor[0], floor[1] - _NARROWEST), max(candour[0], _NARROWEST)
    candour[1] = max(candour[1], candour[0] + _NARROWEST)
    gains, room = beliefs.most_gains(terms[0]), np.array([MAX_STATES])
    solution = Solution(values=[], moves=[])
    for opening in range(terms[0]["opening"][0], terms[0]["opening"][1] + 1):
        rows = np.zeros(((terms[0]["rounds"] + 1) * (opening + 4), beliefs.WIDTH))
        least, most = np.maximum(opening * terms[0]["tick"] - floor[::-1], 1e-15)
        rows[0, : beliefs.CEILING] = 0, contracts.FULL_RAPPORT // 2, 0, beliefs.NO_OFFER, opening, 0
        rows[0, beliefs.BELIEF :] = [0, least, most, least * candour[0], most * candour[1]] * 2
        problem, table = (terms, opening, gains, rows), np.zeros((MAX_STATES * 5 // 4, 3))
        solution["values"].append(beliefs.search(*problem, 0, 1, _SOLVE, table, room))
        solution["moves"] += _moves(problem, table, room, 0, 1, opening)
        if room[0] <= 0:
            return None
    return solution


def _moves(
    problem: tuple[Array, int, Array, Array], table: Array, room: Array, state: int, free: int, answers: int
) -> Iterator[list[int]]:
    """This yields the best move in this state, and in each state that the best moves can lead to."""
    terms, opening, gains, rows = problem
    if rows[state, beliefs.ROUND] + 1 == terms[0]["rounds"]:
        yield [answers, *beliefs.parts_of(beliefs.last_move(terms[0], opening, rows, state)[1])]
        return
    beliefs.search(terms, opening, gains, rows, state, free, _SOLVE, table, room)
    if room[0] <= 0:
        return
    action = int(table[beliefs.place_in(table, rows, state)[0], beliefs.ACTION])
    yield [answers, *beliefs.parts_of(action)]
    end = beliefs.expand(terms[0], opening, gains, rows, state, action, free)[1]
    for row in range(free, end):
        said = rules.next_answers(answers, int(rows[row, beliefs.QUOTE]), bool(rows[row, beliefs.INSULTED]))
        yield from _moves(problem, table, room, row, end, said)
