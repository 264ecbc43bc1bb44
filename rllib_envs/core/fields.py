"""What the numbers in an observation or an action mean."""

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Field:
    """One or more neighbouring numbers of an observation, or one part of an action.

    Args:
        name: A short name.
        meaning: The quantity, in a few words.
        size: How many numbers it takes.
        scale: The number in the observation is the quantity times `scale`, plus `offset`.
        offset: See `scale`.
        options: For a part of an action, what each choice stands for.
    """

    name: str
    meaning: str
    size: int = 1
    scale: float = 1.0
    offset: float = 0.0
    options: Sequence[int | float | str] = ()
