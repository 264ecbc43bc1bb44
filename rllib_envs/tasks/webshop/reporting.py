"""What transcripts and the report show of WebShop: episodes in words, and charts."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rllib_envs.core.charts import Chart, ChartData
from rllib_envs.core.compiled import Array
from rllib_envs.core.settings import Settings
from rllib_envs.tasks.webshop.game import WebShop


def narrate(env: gym.Env[Array, Array], action: int) -> tuple[str, str]:
    game: WebShop = env.unwrapped.get_wrapper_attr("game")
    shopper = game.shoppers[0]
    session = shopper.session
    label = shopper.labels[action] if action < len(shopper.labels) else "nothing"
    situation = f"Instruction: {session.goal.instruction}\n" if not session.steps else ""
    if session.page != "results":
        chosen = "".join(f", {group}: {value}" for group, value in session.selected.items())
        return f"{situation}{session.product.name}, {session.product.price_tag}{chosen}", f"click[{label}]"
    number = session.links().get(label)
    title = "" if number is None else f" {session.catalogue.product(number).name}"
    return f"{situation}{len(session.shown_results)} search results.", f"click[{label}]{title}"


def ending(arguments: Settings, transcript: Mapping[str, Any]) -> str:
    if not (outcome := transcript["outcome"])["bought"]:
        return "Nothing was bought: the steps ran out."
    if outcome["won"]:
        return "The purchase met the whole instruction."
    parts = {"attribute": "attributes", "option": "options", "price": "price", "type": "kind of product"}
    missed = [words for name, words in parts.items() if outcome[f"{name}_score"] not in (None, 1)]
    return f"The purchase scored {outcome['task_score']:.2f}. It fell short in: {', '.join(missed)}."


def charts(data: ChartData) -> list[Chart]:
    parts = {f"{part}_score_mean": part for part in ("attribute", "option", "price", "type", "task")}
    return data.bars("Score by part", parts, "mean score")
