"""What every format is read into."""

import contextlib
import csv
import dataclasses
import pickle
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from rllib_envs.adapters.datasets.columns import Column, cast
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite

LOG_PROB = "action_logp"
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, AttributeError, AssertionError, RuntimeError),
    *(MemoryError, OverflowError, csv.Error, pickle.UnpicklingError, zlib.error),
)


@dataclasses.dataclass(frozen=True)
class Track:
    """One agent's part of an episode of T steps."""

    observations: Column  # T + 1
    actions: Column
    rewards: Array
    terminated: bool  # otherwise it was truncated, or the recording stopped
    truncated: bool
    infos: list[dict[str, object]] | None = None  # T + 1, from the reset's
    log_probs: Array | None = None  # of each action under the policy that took it


Episode = tuple[Track, ...]


@contextlib.contextmanager
def naming(place: object) -> Iterator[None]:
    """Turns whatever a damaged file makes a library raise into an error that names it."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise InputError(f"{place} is truncated or damaged: {cause}") from None


class Dataset(ABC):
    """Opening one reads only what is needed to count its episodes."""

    observation_space: Space[object]
    action_space: Space[object]
    size: int
    agents = 1
    reads_arguments: tuple[str, ...] = ()  # of those that only some formats take
    episodes_per_group = 1  # once flattened, the neighbouring episodes that were one, and share a split
    recorded_in: dict[str, Any] | None = None  # `env` and `env_config`, if `record` played it

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def read(self, indices: Sequence[int]) -> Iterable[Episode]:
        """These episodes, whose indices ascend."""

    def track(
        self,
        observations: Column,
        actions: Column,
        rewards: Array | Sequence[float],
        terminated: object,
        truncated: object,
        infos: list[dict[str, object]] | None = None,
    ) -> Track:
        steps, parts = len(rewards), []
        if not steps:
            raise ValueError("it has no steps")
        for name, space, column, expected in (
            ("observations", self.observation_space, observations, steps + 1),
            ("actions", self.action_space, actions, steps),
        ):
            try:
                parts.append(cast(space, column, expected))
            except ValueError as error:
                raise ValueError(
                    f"its {name} do not match the length of its {steps} rewards, or {space}: {error}"
                ) from None
        if infos is not None and len(infos) != steps + 1:
            raise ValueError(f"the length of its infos is {len(infos)}, not {steps + 1}")
        require_finite(np.asarray(rewards, np.float64), self.path, "a reward")
        flags = bool(terminated), bool(truncated or not terminated)
        return Track(
            parts[0],
            parts[1],
            np.asarray(rewards, np.float64).reshape(steps),
            *flags,
            infos if infos and any(infos) else None,
        )

    def require_episodes(self) -> None:
        if not self.size:
            raise InputError(f"the dataset {self.path} is empty: it holds no episodes")
