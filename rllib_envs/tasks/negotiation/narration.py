"""A numeric negotiation in words."""

from typing import Any

import numpy as np

from rllib_envs.tasks.negotiation import contracts, encoding, language


def narrate(env: Any, action: Any) -> tuple[str, str]:
    game = env.unwrapped.game
    slot, scenario = game.slots[0], game.scenario

    def standing(which: str) -> str:
        return language.describe(
            scenario, language.terms_for(scenario, slot[which], slot[f"{which}_package"])
        )

    offer = f" The buyer's last offer is {standing('offer')}." if slot["offered"] else ""
    situation = f"Round {slot['round'] + 1}. The supplier's quote is {standing('quote')}.{offer}"
    kind, tone, *contract = encoding.decode(game.terms[0], slot, np.array(action, np.int64))
    if kind == contracts.INVALID:
        return situation, "an invalid move"
    offers = kind in (contracts.MAKE_OFFER, contracts.BUNDLE)
    terms = f": {language.describe(scenario, language.terms_for(scenario, *contract))}" if offers else ""
    return situation, f"{language.MOVES[kind]}{terms} ({language.TONES[tone]})"
