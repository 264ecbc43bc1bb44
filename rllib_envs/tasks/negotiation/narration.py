"""A numeric negotiation in words."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.negotiation import contracts, encoding, language
from rllib_envs.tasks.negotiation.arguments import TaskArguments
from rllib_envs.tasks.negotiation.games import Bargaining
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.replies import snake_case


def narrate(env: gym.Env[Array, Array], action: Array) -> tuple[str, str]:
    game: Bargaining = env.unwrapped.get_wrapper_attr("game")
    slot, scenario = game.slots[0], game.scenario

    def standing(which: str) -> str:
        return language.describe(
            scenario, language.terms_for(scenario, slot[which], slot[f"{which}_package"])
        )

    offer = f" The buyer's last offer is {standing('offer')}." if slot["offered"] else ""
    situation = (
        f"Round {slot['round'] + 1} of {scenario.rounds}. The supplier's quote is {standing('quote')}."
    )
    situation += (
        offer
        if slot["round"] or slot["offered"]
        else f" The buyer's budget is {scenario.money(scenario.budget)}."
    )
    kind, tone, *contract = encoding.decode(game.terms[0], slot, np.array(action, np.int64))
    if kind == contracts.INVALID:
        return situation, "an invalid move"
    offers = kind in (contracts.MAKE_OFFER, contracts.BUNDLE)
    terms = f": {language.describe(scenario, language.terms_for(scenario, *contract))}" if offers else ""
    return situation, f"{language.MOVES[kind]}{terms} ({language.TONES[tone]})"


def ending(arguments: TaskArguments, transcript: Mapping[str, Any]) -> str:
    outcome, last, scenario = transcript["outcome"], transcript["steps"][-1], arguments.task
    if not outcome["deal"]:
        return f"No deal: {'the supplier walked away' if outcome['walked_away'] else 'the rounds ran out'}."
    terms = {"price": outcome["deal_price"]}
    for issue in issues_of(scenario):
        terms[issue.name] = {each: each for each in issue.values}[outcome[issue.name]]  # 60, and not 60.0
    side = last["agent"] or ("buyer" if _is_accept(last["reply"], scenario) else "supplier")
    return f"The {side} accepted {language.describe(scenario, terms)}."


def _is_accept(reply: object, scenario: Scenario) -> bool:
    try:
        return snake_case(str(language.action_in(reply, scenario)["move_type"])) == "accept"
    except InvalidReply:  # it is one of `narrate`'s
        return str(reply).startswith("accept")
