"""One shopper's visit: the rules of moving through the shop."""

import functools
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field

from rllib_envs.core.settings import Location, Settings, Split
from rllib_envs.tasks.webshop import reward
from rllib_envs.tasks.webshop.catalogue import MAX_RESULTS, Catalogue, open_catalogue
from rllib_envs.tasks.webshop.goals import Goals, goals_of
from rllib_envs.tasks.webshop.products import Product

PAGE_SIZE = 10
BACK, PREVIOUS, NEXT, BUY = "back to search", "< prev", "next >", "buy now"
SUBPAGES = ("description", "features", "reviews", "attributes")

OUTCOME_FIELDS = [
    ("task_score", "f8"),
    ("won", "?"),
    ("bought", "?"),
    *((f"{part}_score", "f8") for part in ("attribute", "option", "price", "type")),
    ("invalid_actions", "f8"),
    ("steps", "f8"),
]


class ShopArguments(Settings):
    data: Location | None = Field(
        None,
        description="a folder of the official files, or its products file; by default a generated catalogue",
    )
    attributes: Location | None = Field(
        None, description="the attributes file, if it is not beside the products"
    )
    num_products: int | None = Field(None, ge=1, description="read only this many products")
    split: Split = Field("train", description="`train`, `validation`, `test` or `all`")
    split_by: Literal["goal", "product"] = Field(
        "goal", description="`product` shares no product between splits"
    )
    hold_out: bool = Field(False, description="split by goal, leave the validation goals out of `train`")
    sampling: Literal["weight", "uniform", "product"] = Field(
        "weight",
        description="how `reset` draws a goal: by the original's weights, evenly, or evenly over products",
    )
    rules: Literal["original", "fixed"] = Field("original", description="`fixed` matches options exactly")
    goals: Literal["synthetic", "human"] = Field("synthetic", description="which instructions to use")
    reward: Literal["score", "win"] = Field(
        "score", description="`win` pays 10 for a perfect purchase, or else 0"
    )
    price_seed: int = Field(0, description="seeds the hidden prices and the price caps")
    shuffle_seed: int = Field(233, description="seeds the order of the goals")
    max_steps: int | None = Field(15, ge=1, description="steps until the episode is truncated")

    @property
    def division(self) -> str:
        """How `Goals.split` divides them."""
        return "held_out_goal" if self.hold_out and self.split_by == "goal" else self.split_by

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        scores = {name: (0.0, 1.0) for name, _ in OUTCOME_FIELDS if name.endswith("_score")}
        return scores | dict.fromkeys(("steps", "invalid_actions"), (0.0, self.max_steps or math.inf))

    def training_defaults(self) -> dict[str, object]:
        """The original's training goals include its validation goals."""
        if "split_by" not in self.model_fields_set:
            return {"split_by": "product", "sampling": "product"}
        return {"hold_out": True} if self.split_by == "goal" else {}

    def load_goals(self) -> Goals:
        catalogue = open_catalogue(self.data, self.attributes, self.num_products)
        goals = goals_of(catalogue, self.goals, self.price_seed, self.shuffle_seed)
        if self.model_fields_set & {"split", "hold_out"}:  # otherwise its goals may yet be picked by index
            goals.split(self.split, self.division)
        return goals


@functools.lru_cache(maxsize=4096)
def choices_of(catalogue: Catalogue, number: int, rules: str) -> list[tuple[str, str, str]]:
    """Each option's group, value and label. In the original a label in two groups belongs to the later."""
    product = catalogue.product(number)
    choices = [(group, value, value) for group, values in product.options.items() for value in values]
    if rules == "original":
        return choices
    owners = {value: group for group, value, _ in choices} | dict.fromkeys(
        (BACK, PREVIOUS, BUY, *SUBPAGES), ""
    )
    return [
        (g, value, " ".join(value.split("\n")) if owners[value] == g else f"{value} ({g})")
        for g, value, _ in choices
    ]


@functools.lru_cache(maxsize=4096)
def _option_links(catalogue: Catalogue, number: int, rules: str) -> Mapping[str, tuple[str, str]]:
    return {label: (group, value) for group, value, label in choices_of(catalogue, number, rules)}


@functools.lru_cache(maxsize=1024)
def _product_links(catalogue: Catalogue, *numbers: int) -> Mapping[str, int]:
    return {catalogue.product(number).asin.lower(): number for number in numbers}


class Session:
    """`page` is `search`, `results`, `item`, `done` or one of the subpages."""

    results: list[int]
    opened: set[int]  # since the search page was last shown
    selected: dict[str, str]
    choices: list[tuple[str, str, str]]

    def __init__(
        self, goals: Goals, index: object, arguments: ShopArguments, show_attrs: bool = False
    ) -> None:
        self.goals, self.goal, self.catalogue = goals, goals[index], goals.catalogue
        self.arguments = arguments
        self.subpages = SUBPAGES if show_attrs else SUBPAGES[:-1]
        self.steps = self.invalid_actions = 0
        self.score = 0.0
        self.parts: dict[str, float] = {}
        self._clear()

    @property
    def product(self) -> Product:
        return self.catalogue.product(self.number)

    @property
    def shown_results(self) -> list[int]:
        return self.results[(self.page_number - 1) * PAGE_SIZE : self.page_number * PAGE_SIZE]

    @property
    def out_of_steps(self) -> bool:
        return self.page != "done" and self.steps == self.arguments.max_steps

    @property
    def is_over(self) -> bool:
        return self.page == "done" or self.out_of_steps

    @property
    def payment(self) -> float:
        return self.score if self.arguments.reward == "score" else 10.0 * (self.score == 1)

    def buttons(self) -> list[str]:
        if self.page == "results":
            return [BACK, PREVIOUS, NEXT] if self.page_number > 1 else [BACK, NEXT]
        if self.page == "item":
            return [BACK, PREVIOUS, *self.subpages, BUY]
        return {"search": ["search"], "done": []}.get(self.page, [BACK, PREVIOUS])

    def links(self) -> Mapping[str, Any]:
        """The page's other clickables, each with the product or the group and value that it stands for."""
        if self.page == "results":
            return _product_links(self.catalogue, *self.shown_results)
        return _option_links(self.catalogue, self.number, self.arguments.rules) if self.page == "item" else {}

    def clickables(self) -> list[str]:
        return list(dict.fromkeys([*self.buttons(), *self.links()]))

    def selected_options(self) -> list[str]:
        return [f"{group}: {value}" for group, value in self.selected.items()]

    def search(self, query: str, rng: np.random.Generator | None = None) -> None:
        first, _, rest = query.partition(" ")
        if first == "<r>" and rng is not None:
            self.results = rng.choice(
                self.catalogue.size, min(MAX_RESULTS, self.catalogue.size), replace=False
            ).tolist()
        elif first == "<c>":
            self.results = self.catalogue.having("categories", rest.partition(" ")[0].strip())
        elif first == "<q>":
            self.results = self.catalogue.having("queries", rest.strip())
        else:
            self.results = [] if first == "<a>" else self.catalogue.search(query)
        self.page, self.query, self.page_number, self.selected = "results", query, 1, {}

    def click(self, label: str) -> bool:
        """False if the page has no such thing."""
        if label != "search" and label in self.buttons():
            self._press(label)
        elif (target := self.links().get(label)) is None:
            return False
        elif self.page == "results":
            self.page, self.number = "item", target
            self.opened.add(target)
            self.choices = choices_of(self.catalogue, target, self.arguments.rules)
        else:
            self.selected[target[0]] = target[1]
        return True

    def count_step(self, valid: bool) -> None:
        self.steps += 1
        self.invalid_actions += not valid

    def option_tests(self) -> list[reward.OptionTest]:
        return reward.option_tests(self.goal, self.arguments.rules, self.catalogue.colors)

    def appraise(self, number: int, selected: list[str]) -> tuple[float, dict[str, float]]:
        price = self.goals.prices.item(number)
        return reward.score(self.goal, self.option_tests(), self.catalogue.product(number), selected, price)

    def outcome(self) -> dict[str, float]:
        parts = {"attribute": "r_att", "option": "r_option", "price": "r_price", "type": "r_type"}
        return {
            "task_score": self.score,
            "won": self.score == 1,
            "bought": self.page == "done",
            **{f"{name}_score": float(self.parts.get(key, math.nan)) for name, key in parts.items()},
            "invalid_actions": float(self.invalid_actions),
            "steps": float(self.steps),
        }

    def _press(self, button: str) -> None:
        if button == BACK:
            self._clear()
        elif button == BUY:
            self.page = "done"
            self.score, self.parts = self.appraise(self.number, list(self.selected.values()))
        elif button in SUBPAGES:
            self.page = button
        elif self.page == "results":
            self.page_number += 1 if button == NEXT else -1
        elif self.page == "item":
            self.page, self.selected = "results", {}
        else:
            self.page = "item"

    def _clear(self) -> None:
        self.page, self.query, self.page_number, self.number = "search", "", 1, -1
        self.results, self.opened, self.selected, self.choices = [], set(), {}, []


def catalogue_label(goals: Goals) -> str:
    return "generated" if goals.catalogue.generated else "files"
