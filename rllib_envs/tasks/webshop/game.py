"""`WebShop-v0`: the instruction is searched for, and the agent picks among the page's candidates."""

from collections.abc import Mapping

import numpy as np

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.core.fields import Field
from rllib_envs.core.game import SLOT_FIELDS, Game
from rllib_envs.core.streams import uniform
from rllib_envs.tasks.webshop.features import CANDIDATES, NAMES, Shopper
from rllib_envs.tasks.webshop.session import OUTCOME_FIELDS, Session, ShopArguments, catalogue_label
from rllib_envs.utils.errors import refuse_unknown


class WebShop(Game):
    """Running out of steps terminates an episode, since the agent sees the time it has used."""

    choices = (CANDIDATES,)
    mask_size = CANDIDATES

    def __init__(self, arguments: ShopArguments, size: int) -> None:
        slot, outcome = np.dtype(SLOT_FIELDS, align=True), np.dtype(OUTCOME_FIELDS, align=True)
        super().__init__(size, slot, outcome, CANDIDATES * (len(NAMES) + 1))
        self._arguments, self._goals = arguments, arguments.load_goals()
        self.labels = {"catalogue": np.full(size, catalogue_label(self._goals), object)}
        self.label_values = {"catalogue": (catalogue_label(self._goals),)}
        self.shoppers: dict[int, Shopper] = {}

    def observation_fields(self, agent: int = 0) -> list[Field]:
        rows = f"{CANDIDATES} rows of {len(NAMES)} features: {', '.join(NAMES)}"
        return [
            Field("candidates", rows, CANDIDATES * len(NAMES)),
            Field("mask", "1 for each row that can be clicked", CANDIDATES),
        ]

    def clusters(self) -> Array:
        return np.array([shopper.session.goal.number for shopper in self.shoppers.values()])

    def fingerprint(self) -> str:
        return self._goals.catalogue.fingerprint()

    def reset(self, options: Mapping[str, object] | None = None) -> None:
        refuse_unknown("reset option", options or {}, ["goal"])
        for row in range(self.size):
            self._start(row, (options or {}).get("goal"))

    def step(self, actions: Array) -> None:
        self.rewards[:] = 0.0
        for row, (choice, done) in enumerate(
            zip(actions[:, 0].tolist(), self.slots["done"].tolist(), strict=True)
        ):
            if done:
                self._start(row, None)
                continue
            shopper = self.shoppers[row]
            session = shopper.session
            session.count_step(0 <= choice < len(shopper.labels) and session.click(shopper.labels[choice]))
            if session.is_over:
                self.slots["done"][row], self.rewards[row] = True, session.payment
                self.outcomes[row] = tuple(session.outcome().values())
            if session.page != "done":
                shopper.observe(self.observations[row])

    def _start(self, row: int, index: object) -> None:
        arguments = self._arguments
        if index is None:
            index = self._goals.draw(
                arguments.split, arguments.division, arguments.sampling, _fraction(self.slots, row)
            )
        session = Session(self._goals, index, arguments)
        session.search(session.goal.instruction.lower())
        self.shoppers[row], self.slots["done"][row] = Shopper(session), False
        self.shoppers[row].observe(self.observations[row])


@compiled
def _fraction(slots: Array, row: int) -> float:
    return uniform(slots[row], 0.0, 1.0)
