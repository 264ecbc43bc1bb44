"""Goals, in the original's order. A goal is a number until it is needed, since there can be millions."""

import bisect
import functools
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.webshop.catalogue import Catalogue, map_arrays
from rllib_envs.tasks.webshop.products import Product
from rllib_envs.utils.cache import built_once
from rllib_envs.utils.errors import InputError

NO_CAP = 1_000_000.0
TEST_GOALS, VALIDATION_GOALS = 500, 1000
MAX_GOALS = 200_000_000
VERL_BATCH, VERL_EPISODES = 128, 256  # the workers that play verl-agent's validation, and its episodes

_CAPS = [10.0 * step for step in range(1, 100)]
_BUCKETS = {"test": (0, 1), "validation": (2,), "train": range(3, 10), "all": range(10)}
_QUICK_GOALS = 100_000


class Goal(NamedTuple):
    number: int  # the product's
    product: Product
    instruction: str
    attributes: list[str]
    options: dict[str, str] | list[str]  # synthetic goals name each option's group
    price_cap: float
    weight: float


class Goals:
    def __init__(self, catalogue: Catalogue, kind: str, price_seed: int, shuffle_seed: int) -> None:
        self.catalogue, self._kind = catalogue, kind
        self._arguments = catalogue, kind, price_seed, shuffle_seed
        instructions = catalogue.arrays[f"{kind}_instructions"]
        self._owners = np.repeat(np.arange(catalogue.size), instructions)  # each instruction's product
        self._counts = (
            catalogue.arrays["combinations"][self._owners]
            if kind == "synthetic"
            else np.ones_like(self._owners)
        )
        self._firsts = np.cumsum(self._counts) - self._counts
        self.size = int(self._counts.sum())
        if not 0 < self.size <= MAX_GOALS:
            needs = " (they need items_human_ins.json)" if kind == "human" else ""
            raise InputError(
                f"the catalogue has {self.size:,} {kind} goals{needs}; it needs 1 to {MAX_GOALS:,}"
            )

        def save(folder: Path) -> None:
            for name, values in self._draw(price_seed, shuffle_seed).items():
                np.save(folder / name, values)

        if self.size + catalogue.size < _QUICK_GOALS:
            drawn = self._draw(price_seed, shuffle_seed)
        else:
            drawn = map_arrays(
                built_once(f"{catalogue.folder.name}-{kind}-{price_seed}-{shuffle_seed}", save)
            )
        self.prices, self._caps, self._order, self._instruction_of = (
            drawn[name] for name in ("prices", "caps", "order", "instructions")
        )
        self._splits: dict[tuple[str, ...], Array] = {}

    def __reduce__(self) -> tuple[Callable[..., "Goals"], tuple[object, ...]]:
        return goals_of, self._arguments

    def __getitem__(self, index: object) -> Goal:
        if isinstance(index, bool) or not isinstance(index, int | np.integer) or not 0 <= index < self.size:
            raise InputError(
                f"goal index {index!r} is out of range: it must be an integer from 0 to {self.size - 1}"
            )
        entry = self._instruction_of.item(index)
        number, cap = self._owners.item(entry), self._caps.item(entry)
        product = self.catalogue.product(number)
        suffix = "" if cap == NO_CAP else f", and price lower than {cap:.2f} dollars"
        if self._kind == "human":
            text, attributes, wanted = product.human[entry - self._owners.searchsorted(number)]
            return Goal(number, product, text + suffix, attributes, wanted, cap, 1.0)
        combination, chosen = self._order.item(index) - self._firsts.item(entry), {}
        for name in sorted(product.options, reverse=True):
            combination, choice = divmod(combination, len(product.options[name]))
            chosen[name] = product.options[name][choice]
        options = dict(reversed(chosen.items()))
        text, attributes, _ = product.synthetic[0]
        text += (
            " with " + ", and ".join(f"{name}: {value}" for name, value in options.items()) if options else ""
        )
        return Goal(
            number,
            product,
            text + suffix,
            attributes,
            options,
            cap,
            self.catalogue.arrays["goal_weights"].item(number),
        )

    def identity(self, index: int) -> tuple[int, int]:
        """The goal's number before any shuffle, and its product's."""
        return self._order.item(index), self._owners.item(self._instruction_of.item(index))

    def split(self, name: str, by: str) -> range | Array:
        """Goal indices, in order."""
        indices: range | Array
        if by == "product":
            if (name, by) not in self._splits:
                inside = np.isin(self.catalogue.arrays["buckets"][self._owners], _BUCKETS[name])
                self._splits[name, by] = np.flatnonzero(inside[self._instruction_of])
            indices = self._splits[name, by]
        else:
            start = TEST_GOALS if name in ("train", "validation") else 0
            start += VALIDATION_GOALS if (name, by) == ("train", "held_out_goal") else 0
            end = {"test": TEST_GOALS, "validation": TEST_GOALS + VALIDATION_GOALS}.get(name, self.size)
            indices = range(start, min(end, self.size))
        if not len(indices):
            raise InputError(
                f'the {name} split is empty: there are only {self.size} goals; use split="all", or split_by="product"'
            )
        return indices

    def draw(self, split: str, by: str, sampling: str, fraction: float) -> int:
        """The goal at this fraction of the split's total weight."""
        indices = self.split(split, by)
        if sampling == "uniform":
            return int(indices[int(fraction * len(indices))])
        if (split, by, sampling) not in self._splits:
            chosen = slice(indices.start, indices.stop) if isinstance(indices, range) else indices
            products = self._owners[self._instruction_of[chosen]]
            weights = (
                self.catalogue.arrays["goal_weights"][products]
                if self._kind == "synthetic"
                else np.ones(len(products))
            )
            self._splits[split, by, sampling] = np.cumsum(
                weights if sampling == "weight" else 1 / np.bincount(products)[products]
            )
        cumulative = self._splits[split, by, sampling]
        return int(indices[cumulative.searchsorted(fraction * cumulative[-1])])

    def _draw(self, price_seed: int, shuffle_seed: int) -> dict[str, Array]:
        """This consumes Python's generator exactly as the original does."""
        rng, arrays = random.Random(price_seed), self.catalogue.arrays
        ranges = zip(arrays["low_prices"].tolist(), arrays["high_prices"].tolist(), strict=True)
        prices, caps = [low if math.isnan(high) else rng.uniform(low, high) for low, high in ranges], []
        for owner in self._owners.tolist():
            first = bisect.bisect(_CAPS, prices[owner])
            above = _CAPS[first : first + 4]
            caps.append(max(rng.sample(above, 2)) if len(above) >= 2 else NO_CAP)
        order = np.arange(self.size, dtype=np.int32)
        random.Random(shuffle_seed).shuffle(order.data)  # type: ignore[arg-type]
        instructions = np.repeat(np.arange(len(caps), dtype=np.int32), self._counts)[order]
        return {
            "prices": np.array(prices),
            "caps": np.array(caps),
            "order": order,
            "instructions": instructions,
        }


def verl_batches(seed: int, goals: int, workers: int) -> Callable[[], Any]:
    """Each call gives the places in a split that verl-agent's workers play at their next reset."""
    return functools.partial(np.random.RandomState(seed).choice, goals, size=workers, replace=False)


def verl_draws(seed: int, goals: int, workers: int, count: int) -> list[int]:
    """The first places that those batches give. Worker `n % workers` plays the nth, in its own shuffle."""
    if goals < workers:
        raise InputError(f"verl-agent draws {workers} goals at once, and this split has only {goals}")
    draw = verl_batches(seed, goals, workers)
    return [int(place) for _ in range(0, count, workers) for place in draw()][:count]


@functools.lru_cache(maxsize=2 * VERL_BATCH)
def goals_of(catalogue: Catalogue, kind: str, price_seed: int, shuffle_seed: int) -> Goals:
    return Goals(catalogue, kind, price_seed, shuffle_seed)
