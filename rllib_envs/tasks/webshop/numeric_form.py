"""A numeric shopper on the text pages."""

import weakref

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.webshop.baselines import search_for_instruction
from rllib_envs.tasks.webshop.features import Shopper
from rllib_envs.tasks.webshop.game import WebShop
from rllib_envs.tasks.webshop.session import ShopArguments
from rllib_envs.tasks.webshop.text_env import WebShopTextEnv
from rllib_envs.text.numeric_form import NumericForm


class InNumbers(NumericForm):
    def __init__(self, env: WebShopTextEnv) -> None:
        shared = {name: getattr(env.arguments, name) for name in ShopArguments.model_fields}
        self.game = WebShop(ShopArguments(**shared), 1)
        self._shoppers = weakref.WeakKeyDictionary[WebShopTextEnv, Shopper]()

    def forced_reply(self, env: WebShopTextEnv) -> str | None:
        return search_for_instruction(env.session) if env.session.page == "search" else None

    def observe(self, env: WebShopTextEnv) -> Array:
        if env not in self._shoppers or self._shoppers[env].session is not env.session:
            self._shoppers[env] = Shopper(env.session)
        seen: Array = np.empty_like(self.game.observations[0])
        self._shoppers[env].observe(seen)
        return seen

    def reply(self, env: WebShopTextEnv, action: Array) -> str:
        labels, choice = self._shoppers[env].labels, int(action)
        return f"click[{labels[choice] if 0 <= choice < len(labels) else ''}]"
