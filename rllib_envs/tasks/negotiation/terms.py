"""A scenario as the one record that compiled rules read."""

import functools
from collections.abc import Mapping

import numpy as np

from rllib_envs.core.compiled import Array, Record
from rllib_envs.tasks.negotiation import bound, contracts, encoding, families, supplier
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.utils.errors import InputError


@functools.lru_cache(maxsize=64)
def terms_of(scenario: Scenario) -> Array:
    array = np.zeros(1, contracts.TERMS)
    terms = array[0]
    terms["rounds"] = scenario.rounds
    terms["budget"] = scenario.ticks_down(scenario.budget)
    terms["target"], terms["tick_money"] = scenario.target, scenario.tick
    terms["tick"] = scenario.tick / scenario.span
    terms["opening"] = scenario.ticks_up(scenario.opening[0]), scenario.ticks_down(scenario.opening[1])
    terms["floor"] = (np.array(scenario.floor) - scenario.target) / scenario.span
    terms["firm_factors"], terms["candour"] = scenario.firm_factors, scenario.candour
    terms["reject_factor"], terms["hardening"] = scenario.reject_factor, scenario.hardening_factor
    _write_issues(scenario, terms)
    elapsed = np.linspace(0, 1, scenario.rounds + 1)
    terms["pace"][: scenario.rounds] = scenario.generosity * np.diff(elapsed**scenario.exponent)
    for firm in range(2):
        terms["reach"][firm, : scenario.rounds] = [won for won, _ in bound.best_plans(terms, firm)]
    _require_possible_deal(scenario, terms)
    return array


def with_suppliers(scenario: Scenario, chances: Mapping[str, float], horizon: int) -> Array:
    """A copy of the terms, with the families that episodes draw from."""
    array = terms_of(scenario).copy()
    terms, as_written = array[0], {"depth": scenario.generosity, "exponent": scenario.exponent}
    terms["horizon"], terms["families"], terms["is_script"] = (
        horizon,
        len(chances),
        [*chances] == [families.SCRIPT],
    )
    terms["agent_family"] = [*chances].index(families.AGENT) if families.AGENT in chances else -1
    for place, (name, chance) in enumerate(chances.items()):
        terms["chance"][place] = chance
        family = families.FAMILIES[families.SCRIPT if name == families.AGENT else name]
        for at, (trait, ends) in enumerate(family._asdict().items()):
            terms["traits"][place, at] = as_written[trait] if ends is None else ends
    return array


def _write_issues(scenario: Scenario, terms: Record) -> None:
    terms["options"], terms["part"] = 1, encoding.NO_PART
    for part, issue in enumerate(issues_of(scenario), encoding.FIRST_ISSUE):
        place, (least, most) = issue.place, issue.weight
        terms["issues"], terms["part"][place], terms["options"][place] = place + 1, part, len(issue.values)
        terms["step"][place] = 1 / (len(issue.values) - 1)
        terms["weight"][place], terms["cost"][place] = issue.weight, issue.cost
        terms["value"][place, : len(issue.values)] = issue.values if issue.is_numeric else np.nan
        scale, shift, cost_scale = 5.0, 1.5, 2.0
        if scenario.issues:  # which can be of any size, so each is seen relative to its own range
            scale = 2 / (most - least) if most - least > 1e-6 else 1.0
            shift, cost_scale = scale * (least + most) / 2, 2 / issue.cost[1]
        terms["weight_scale"][place], terms["weight_shift"][place] = scale, shift
        terms["cost_scale"][place] = cost_scale
    terms["is_named"] = bool(scenario.issues)
    terms["packages"] = terms["options"].prod()


def _require_possible_deal(scenario: Scenario, terms: Record) -> None:
    luckiest = np.zeros(1, contracts.SLOT)[0]
    luckiest["floor"], luckiest["opening"] = terms["floor"][0], terms["opening"][0]
    lowest = supplier.asking_price(terms, luckiest, terms["reach"].max(), luckiest["floor"])
    if lowest > terms["budget"]:
        raise InputError(
            f"no deal is possible in {scenario.name!r}: the supplier never comes below "
            f"{scenario.money(scenario.price_at(lowest))} and the budget is {scenario.money(scenario.budget)}; "
            "raise the budget or the generosity"
        )
