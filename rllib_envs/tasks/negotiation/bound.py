"""The best grade a buyer could get from the scripted supplier if it knew every secret."""

import math

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.tasks.negotiation import contracts, families, packages, rules, supplier
from rllib_envs.tasks.negotiation.contracts import FIRM, FULL_RAPPORT, MAKE_OFFER, NEUTRAL, REJECT, WARM
from rllib_envs.tasks.negotiation.packages import COST, WORTH

Plan = tuple[tuple[int, int], ...]  # a move and a tone for each round


@compiled
def bearable_loss(terms: Record, slot: Record) -> float:
    """The most surplus that a package can give up, and still beat the one with the most in any round."""
    if terms.packages <= packages.FEW:
        return math.inf
    cost, worth = slot.floor, 0.0
    for issue in range(terms.issues):
        share = packages.best_share(terms, slot, issue)
        cost, worth = cost + slot.cost[issue] * share**2, worth + slot.weight[issue] * share
    earned, loss, margin = 0.0, 0.0, slot.opening * terms.tick - slot.floor
    for round_index in range(terms.rounds):
        price = supplier.asking_price(terms, slot, terms.reach[slot.firm, round_index], cost)
        if price <= terms.budget:
            earned = max(
                earned, contracts.utility(terms, price, worth) * contracts.discount(terms, round_index)
            )
    for round_index in range(terms.rounds):
        most = 1 + worth - cost - margin * (1 - terms.reach[slot.firm, round_index])
        loss = max(loss, most - earned / contracts.discount(terms, round_index))
    return loss + 1e-8 if earned else math.inf


@compiled
def _grade_at_cost(terms: Record, slot: Record) -> float:
    """No family sells below its cost, so nothing beats the whole surplus in the first round."""
    surplus = 1 - slot.floor
    for issue in range(terms.issues):
        share = packages.best_share(terms, slot, issue)
        surplus += (slot.weight[issue] - slot.cost[issue] * share) * share
    return contracts.unflagged_grade(terms, slot, max(surplus, 0.0), 0)


@borrowing
def clairvoyant_grade(terms: Record, slot: Record, room: Array) -> float:
    if not terms.is_script:
        return _grade_at_cost(terms, slot)
    which, count, missed = packages.efficient(terms, slot, room, bearable_loss(terms, slot))
    surplus = -math.inf
    for row in range(count):
        surplus = max(surplus, room[which, row, WORTH] - room[which, row, COST])
    best, margin = 0.0, slot.opening * terms.tick - slot.floor
    for round_index in range(terms.rounds - 1, -1, -1):
        concession, discount = terms.reach[slot.firm, round_index], contracts.discount(terms, round_index)
        if (1 + surplus - margin * (1 - concession)) * discount < best:  # even without rounding the price up
            continue
        for row in range(count):
            price = supplier.asking_price(terms, slot, concession, room[which, row, COST])
            if price <= terms.budget:
                best = max(best, contracts.utility(terms, price, room[which, row, WORTH]) * discount)
    return contracts.unflagged_grade(terms, slot, best + missed, 0)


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
                        won = min(families.MAX_CONCESSION, concession + gain)
                        reached.append((won, (*plan, (move, tone)), after))
        best.append(max((won, plan) for won, plan, _ in reached if plan[-1][0] == MAKE_OFFER))
        by_rapport = {after: (won, plan) for won, plan, after in sorted(reached)}
    return best
