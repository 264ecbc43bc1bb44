"""The negotiation baselines by name. In the duel, a baseline plays both sides."""

from collections.abc import Callable

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.core.game import Player, random_player
from rllib_envs.tasks.negotiation import contracts, duel_rules, encoding
from rllib_envs.tasks.negotiation.bayes import bayes
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, MAKE_OFFER, NEUTRAL, STANDARD, WARM
from rllib_envs.tasks.negotiation.duel_rules import BUYER, SUPPLIER
from rllib_envs.tasks.negotiation.games import Bargaining, Duel, Negotiation
from rllib_envs.tasks.negotiation.oracle import duel_oracle, oracle
from rllib_envs.tasks.negotiation.time_based import fit_buyer, time_based_supplier
from rllib_envs.text.numeric_form import in_words


def accept(game: Bargaining) -> Player:
    action = np.zeros(len(game.choices), np.int64)
    action[0] = ACCEPT
    return lambda played: np.tile(action, (played.size, 1))


def plain(game: Bargaining) -> Player:
    """It is fitted to nothing. In the duel, it meets `time_based`'s supplier."""
    rounds, is_duel = game.scenario.rounds, len(game.agents) > 1
    last_round = duel_rules.last_sure_round(rounds) if is_duel else rounds - 1

    def play(played: Bargaining) -> Array:
        buying = _meet_the_quote(played.terms, played.slots, last_round, len(played.choices))
        is_buyer = played.slots["current_player"][:, None] == BUYER
        return np.where(is_buyer, buying, time_based_supplier(played, played.observations))

    return play


@compiled
def _meet_the_quote(all_terms: Array, slots: Array, last_round: int, parts: int) -> Array:
    """It bundles the middle package, moves evenly from the top of the floor's range to the quote, and then accepts."""
    terms, middle = all_terms[0], STANDARD
    for issue in range(terms.issues):
        middle += (terms.options[issue] - 1) // 2 * contracts.one_step(issue)
    actions, first = np.zeros((len(slots), parts), np.int64), terms.floor[1] / terms.tick
    for index in range(len(slots)):
        slot = slots[index]
        price = min(round(first + (slot.quote - first) * min(slot.round / last_round, 1.0)), terms.budget)
        move = ACCEPT if slot.round >= last_round and slot.quote <= terms.budget else BUNDLE
        base = price - encoding.price_bonus(terms, contracts.extras_worth(terms, slot, middle))
        encoding.write_action(terms, move, WARM, base, middle, actions[index])
    return actions


def time_based(game: Negotiation) -> Player:
    buyer = fit_buyer(game.scenario)
    return lambda played: buyer.act(played, played.observations, game.scenario.rounds - 1)


def time_based_side(game: Bargaining, agent: int, observations: Array) -> Array:
    if agent == BUYER:
        last_sure_round = (game.scenario.rounds - 1) // 2
        return fit_buyer(game.scenario).act(game, observations, last_sure_round)
    return time_based_supplier(game, observations)


def duel_time_based(game: Duel) -> Player:
    def play(played: Duel) -> Array:
        sides = [time_based_side(played, agent, played.observations) for agent in (BUYER, SUPPLIER)]
        return np.where(played.slots["current_player"][:, None] == BUYER, *sides)

    return play


def fixed_package(game: Duel) -> Player:
    """The buyer offers it at the price that splits the mean surplus evenly. Below cost, the supplier quotes its cost."""
    package, price = _best_on_average(game.terms[0])
    return lambda played: _sign(played.terms, played.slots, package, price, len(played.choices))


def _best_on_average(terms: Record) -> tuple[int, int]:
    count = terms["issues"]
    weights, (low, high) = terms["weight"][:count].mean(axis=1), np.maximum(terms["cost"][:count], 1e-12).T
    costs = np.array(
        [
            least if least == most else (most - least) / np.log(most / least)
            for least, most in zip(low, high, strict=True)
        ]
    )
    steps, lasts = terms["step"][:count], terms["options"][:count] - 1
    floor, budget = terms["floor"].mean(), terms["budget"] * terms["tick"]
    for dearness in 1.05 ** np.arange(200):  # the first at which the budget covers the package's mean cost
        positions = np.minimum(np.rint(weights / (2 * dearness * costs) * lasts), lasts).astype(int)
        worth, cost = weights @ (positions * steps), floor + costs @ (positions * steps) ** 2
        if cost <= budget:
            break
    price = min(round((cost + 1 + worth) / 2 / terms["tick"]), terms["budget"])
    return contracts.package_of(enumerate(positions)), int(price)


@compiled
def _sign(all_terms: Array, slots: Array, package: int, price: int, parts: int) -> Array:
    """Neither side reads the other's secrets. If the package costs more than the budget, they sign without it."""
    terms = all_terms[0]
    actions = np.zeros((len(slots), parts), np.int64)
    for index in range(len(slots)):
        slot = slots[index]
        if slot.current_player == duel_rules.BUYER:
            agrees, proposed = slot.offered and slot.quote <= terms.budget, package
            base = price - encoding.price_bonus(terms, contracts.extras_worth(terms, slot, package))
        else:
            at_cost, base = duel_rules.cost_price(terms, slot, package), 0
            agrees = slot.offered and slot.offer_package == package and slot.offer >= at_cost
            proposed = package if at_cost <= terms.budget else STANDARD
        encoding.write_action(
            terms, ACCEPT if agrees else MAKE_OFFER, NEUTRAL, base, proposed, actions[index]
        )
    return actions


BASELINES: dict[str, Callable[[Negotiation], Player]] = {
    "random": random_player,
    "accept": accept,
    "plain": plain,
    "time_based": time_based,
    "bayes": bayes,
    "oracle": oracle,
}
DUEL_BASELINES: dict[str, Callable[[Duel], Player]] = {
    "random": random_player,
    "accept": accept,
    "plain": plain,
    "time_based": duel_time_based,
    "fixed_package": fixed_package,
    "oracle": duel_oracle,
}


def _supplier(opening_margin: float) -> Callable[[Duel], Player]:
    return lambda _: (
        lambda played: time_based_supplier(played, played.observations, opening_margin=opening_margin)
    )


OPPONENTS: dict[str, dict[str, Callable[[Duel], Player]]] = {
    "buyer": {"time_based": duel_time_based},
    # Beside `time_based`'s opening margin of 0.4.
    "supplier": {
        "time_based": duel_time_based,
        "time_based_soft": _supplier(0.2),
        "time_based_hard": _supplier(0.6),
    },
}


TEXT_BASELINES, DUEL_TEXT_BASELINES = in_words(BASELINES), in_words(DUEL_BASELINES)
TEXT_OPPONENTS = {role: in_words(baselines) for role, baselines in OPPONENTS.items()}
