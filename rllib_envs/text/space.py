"""A space of any Unicode string, which survives being batched."""

import string
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import utils

from rllib_envs.core.compiled import Array

_Mask: TypeAlias = tuple[int | None, Array | None]  # Gymnasium's: a length, and the characters to draw from


class UnicodeText(gym.spaces.Text):
    """The space of all strings up to a length.

    Gymnasium's `Text` rejects spaces and `$`, and batches as a tuple, which RLlib cuts to one character.

    Args:
        max_length: The most characters in a string.
        seed: Seeds `sample`, which gives short random strings.
    """

    def __init__(self, max_length: int, seed: int | None = None) -> None:
        super().__init__(max_length, min_length=0, charset=string.printable + "é€語", seed=seed)

    def contains(self, x: object) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def sample(self, mask: _Mask | None = None, probability: _Mask | None = None) -> str:
        return super().sample(mask or (int(self.np_random.integers(min(self.max_length, 40) + 1)), None))

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"UnicodeText({self.max_length})"


class TextBatch(gym.Space[Array]):
    """Strings in an object array. NumPy's own string type would drop trailing NULs."""

    def __init__(self, single: UnicodeText, size: int) -> None:
        super().__init__()
        self.single, self.size = single, size

    def contains(self, x: Any) -> bool:
        return len(x) == self.size and all(map(self.single.contains, x))

    def sample(self, mask: object = None, probability: object = None) -> Array:
        return as_objects(self.single.sample() for _ in range(self.size))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextBatch) and (self.single, self.size) == (other.single, other.size)


def as_objects(items: Iterable[object]) -> Array:
    return np.fromiter(items, object)


def _iterate(space: TextBatch, items: Iterable[str]) -> Iterator[str]:
    return iter(items)


utils.batch_space.register(UnicodeText, lambda space, n=1: TextBatch(space, n))
utils.concatenate.register(UnicodeText, lambda space, items, out: as_objects(items))
utils.create_empty_array.register(UnicodeText, lambda space, n=1, fn=None: as_objects([""] * n))
utils.iterate.register(TextBatch, _iterate)
