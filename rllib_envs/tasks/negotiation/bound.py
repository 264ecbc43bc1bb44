"""The best grade a buyer could get from the scripted supplier if it knew every secret."""

import functools

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.tasks.negotiation import contracts, rules
from rllib_envs.tasks.negotiation.contracts import FIRM, FULL_RAPPORT, MAKE_OFFER, NEUTRAL, REJECT, WARM
from rllib_envs.tasks.negotiation.scenario import Scenario
from rllib_envs.utils.errors import InputError

Plan = tuple[tuple[int, int], ...]  # a move and a tone for each round


@compiled
def clairvoyant_grade(terms: Record, slot: Record) -> float:
    best = 0.0
    for round_index in range(terms.rounds):
        concession = terms.reach[slot.firm, round_index]
        utility = 0.0
        for days in range(terms.day_options):
            for hours in range(terms.hour_options):
                price = rules.asking_price(terms, slot, concession, days, hours)
                if price <= terms.budget:
                    utility = max(utility, contracts.buyer_utility(terms, slot, price, days, hours))
        best = max(best, contracts.unflagged_grade(terms, slot, utility, round_index))
    return best


def best_plans(terms: Record, firm: int) -> list[tuple[float, Plan]]:
    """For each round, the most concession that a sequence ending in an offer can win, and that sequence.

    Gains depend on the past only through rapport, so one best sequence per level of rapport is enough.
    """
    by_rapport: dict[int, tuple[float, Plan]] = {FULL_RAPPORT // 2: (0.0, ())}
    best = []
    for round_index in range(terms["rounds"]):
        reached = []
        for rapport, (concession, plan) in by_rapport.items():
            for move in (MAKE_OFFER, REJECT):
                for tone in (WARM, NEUTRAL, FIRM):
                    after = rules.next_rapport(rapport, move, tone, False)
                    if after > rules.WALK_AWAY_RAPPORT:
                        gain = rules.concession_gain(terms, firm, round_index, after, move, tone)
                        won = min(rules.MAX_CONCESSION, concession + gain)
                        reached.append((won, (*plan, (move, tone)), after))
        best.append(max((won, plan) for won, plan, _ in reached if plan[-1][0] == MAKE_OFFER))
        by_rapport = {after: (won, plan) for won, plan, after in sorted(reached)}
    return best


@functools.lru_cache(maxsize=64)
def terms_of(scenario: Scenario) -> Array:
    """The scenario as the one record that compiled rules read."""
    array = np.zeros(1, contracts.TERMS)
    terms = array[0]
    span = scenario.worst - scenario.target
    terms["rounds"] = scenario.rounds
    terms["budget"] = scenario.ticks_down(scenario.budget)
    terms["target_dollars"], terms["tick_dollars"] = scenario.target, scenario.tick
    terms["tick"] = scenario.tick / span
    terms["opening"] = scenario.ticks_up(scenario.opening[0]), scenario.ticks_down(scenario.opening[1])
    terms["floor"] = (np.array(scenario.floor) - scenario.target) / span
    terms["firm_factors"], terms["candour"] = scenario.firm_factors, scenario.candour
    terms["reject_factor"], terms["hardening"] = scenario.reject_factor, scenario.hardening_factor
    for name, issue, grid in (
        ("day", scenario.days, contracts.DAYS),
        ("hour", scenario.hours, contracts.HOURS),
    ):
        terms[f"{name}_options"] = len(grid) if issue else 1
        if issue:
            terms[f"{name}_weight"], terms[f"{name}_cost"] = issue.weight, issue.cost
    elapsed = np.linspace(0, 1, scenario.rounds + 1)
    terms["pace"][: scenario.rounds] = scenario.generosity * np.diff(elapsed**scenario.exponent)
    for firm in range(2):
        terms["reach"][firm, : scenario.rounds] = [won for won, _ in best_plans(terms, firm)]
    _require_possible_deal(scenario, terms)
    return array


def _require_possible_deal(scenario: Scenario, terms: Record) -> None:
    luckiest = np.zeros(1, contracts.SLOT)[0]
    luckiest["floor"], luckiest["opening"] = terms["floor"][0], terms["opening"][0]
    lowest = rules.asking_price(terms, luckiest, terms["reach"].max(), 0, 0)
    if lowest > terms["budget"]:
        raise InputError(
            f"no deal is possible in {scenario.name!r}: the supplier never comes below "
            f"{scenario.target + lowest * scenario.tick:,g} and the budget is {scenario.budget:,g}; "
            "raise the budget or the generosity"
        )
