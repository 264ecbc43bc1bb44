"""Numeric negotiations for people: an episode in words, and pictures of many."""

from typing import Any

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Player, play_once
from rllib_envs.tasks.negotiation import contracts, duel_rules, encoding, language
from rllib_envs.tasks.negotiation.games import Bargaining

_QUARTILES = (25, 50, 75)
_SHOWN_DEALS = 500


def narrate(env: Any, action: Any) -> tuple[str, str]:
    game = env.unwrapped.game
    slot, scenario = game.slots[0], game.scenario

    def standing(which: str) -> str:
        parts = (slot[which], slot[f"{which}_days"], slot[f"{which}_hours"])
        return language.describe(language.terms_for(scenario, *parts))

    offer = f" The buyer's last offer is {standing('offer')}." if slot["offered"] else ""
    situation = f"Round {slot['round'] + 1}. The supplier's quote is {standing('quote')}.{offer}"
    kind, tone, *contract = encoding.decode(game.terms[0], slot, np.array(action, np.int64))
    if kind == contracts.INVALID:
        return situation, "an invalid move"
    offers = kind in (contracts.MAKE_OFFER, contracts.BUNDLE)
    terms = f": {language.describe(language.terms_for(scenario, *contract))}" if offers else ""
    return situation, f"{language.MOVES[kind]}{terms} ({language.TONES[tone]})"


def pictures(game: Bargaining, player: Player, seed: int) -> dict[str, Any]:
    """Prices round by round, and how deals divide the largest surplus that their episode allowed."""
    states = []

    def watching(played: Bargaining) -> Array:
        states.append(played.slots.copy())
        return player(played)

    play_once(game, watching, seed)
    history = np.stack([*states[1:], game.slots])  # after each step
    last = history["done"].argmax(axis=0)
    played = history[np.arange(len(history))[:, None] <= last]
    finals = history[last, np.arange(game.size)]
    return {
        "rounds": {
            "buyer's offer": _prices_by_round(game, played[played["offered"]], "offer"),
            "supplier's quote": _prices_by_round(game, played, "quote"),
        },
        "shares": [_shares(game, slot) for slot in finals[finals["ending"] == contracts.DEAL][:_SHOWN_DEALS]],
    }


def _prices_by_round(game: Bargaining, states: Array, which: str) -> list[list[float]]:
    """Rows of round, lower quartile, median and upper quartile, over the talks that got that far."""
    # A step that does not end the talks has already moved the clock on.
    turns_to_a_round = len(game.agents)
    clock = states["turn"] if turns_to_a_round > 1 else states["round"]
    rounds = (clock - ~states["done"]) // turns_to_a_round + 1
    ends_round = states["done"] | (clock % turns_to_a_round == 0)
    prices = game.scenario.target + states[which] * game.scenario.tick
    return [
        [int(number), *np.percentile(prices[ends_round & (rounds == number)], _QUARTILES).tolist()]
        for number in np.unique(rounds[ends_round])
    ]


def _shares(game: Bargaining, slot: Any) -> tuple[float, float]:
    terms, deal = game.terms[0], (slot["deal"], slot["deal_days"], slot["deal_hours"])
    most = duel_rules.best_contracts(terms, slot)[1] or 1.0
    return contracts.buyer_utility(terms, slot, *deal) / most, contracts.margin(terms, slot, *deal) / most
