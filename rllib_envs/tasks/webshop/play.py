"""Shopping at the terminal."""

import math
from collections.abc import Mapping

from rllib_envs.tasks.webshop.text_env import WebShopTextEnv
from rllib_envs.text.person import Person
from rllib_envs.text.turns import Turn

_HOW_TO_SHOP = "Type search[words] or click[label], or just the words or the label; quit to leave."


class Customer(Person):
    @classmethod
    def table(cls, env_id: str, role: str | None, has_opponent: bool) -> tuple[str, dict[str, object]]:
        return "WebShopText-v0", {"observation_mode": "text_rich"}

    def ask(self, env: WebShopTextEnv, turn: Turn) -> str | dict[str, str]:
        if not turn.history:
            self.say(f"{_HOW_TO_SHOP}\n")
        self.say(turn.info["observation"]["error"] or turn.observation)
        while (line := self.read_line()).lower() in ("", "help", "?"):
            self.say(_HOW_TO_SHOP)
        verb = "click" if line.lower() in turn.info["available_actions"]["clickables"] else "search"
        return line if "[" in line else {"action": verb, "argument": line}

    def conclude(self, env: WebShopTextEnv, observation: str, outcome: Mapping[str, float]) -> None:
        scores = (
            f"{name.removesuffix('_score')} {value:.2f}"
            for name, value in outcome.items()
            if "_score" in name and not math.isnan(value)
        )
        self.say(f"Your scores: {', '.join(scores)}. The item asked for was: {env.session.goal.product.name}")
