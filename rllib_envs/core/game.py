"""A batch of episodes as arrays: the one interface between a task's rules and its adapters."""

import secrets
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.outcomes import OutcomeSchema, schema_of
from rllib_envs.core.streams import side_draws, stream_starts
from rllib_envs.utils.errors import InputError

OBSERVATION_LIMIT = 5.0
MAX_BATCH = 1 << 20
CLUSTER = "_cluster"  # the column that `play_once` adds to the outcomes

# Every game's record of an episode starts with these.
SLOT_FIELDS = [("stream", "u8"), ("done", "?"), ("current_player", "i8")]


class Game(ABC):
    """`size` slots, each playing one episode after another.

    Arrays are overwritten in place by `reset` and `step`. A slot's row of `outcomes` is meaningful
    while its `done` is set.
    """

    agents: tuple[str, ...] = ("agent",)
    choices: tuple[int, ...]  # the options of each part of an action
    mask_size = 0  # if set, an observation ends with a 0 or 1 for each option
    labels: dict[str, Array]  # the outcome's strings, per slot
    label_values: dict[str, tuple[str, ...]]

    def __init__(self, size: int, slot: np.dtype[Any], outcome: np.dtype[Any], observation_size: int) -> None:
        if not 1 <= size <= MAX_BATCH:
            raise InputError(f"num_envs must be between 1 and {MAX_BATCH:,}, not {size}")
        self.size = size
        self.slots = np.zeros(size, slot)
        self.observations = np.zeros((size, observation_size), np.float32)
        self.rewards = np.zeros((size, len(self.agents)))
        self.outcomes = np.zeros(size, outcome)
        self.seed(secrets.randbits(62))

    def seed(self, seed: int | Sequence[int | None]) -> None:
        """As in Gymnasium, one integer gives slot i the seed `seed + i`, and None keeps a slot's stream."""
        if isinstance(seed, int | np.integer):
            first = np.uint64(int(seed) % 2**64)
            self.slots["stream"] = stream_starts(first + np.arange(self.size, dtype=np.uint64))
            return
        if len(seed) != self.size:
            raise InputError(f"got {len(seed)} seeds for {self.size} envs")
        given = {index: int(value) % 2**64 for index, value in enumerate(seed) if value is not None}
        self.slots["stream"][list(given)] = stream_starts(np.array(list(given.values()), np.uint64))

    @property
    def outcome_schema(self) -> OutcomeSchema:
        return {**schema_of(self.outcomes.dtype), **self.label_values}

    def clusters(self) -> Array:
        """Per slot, a number shared by episodes that are not independent of each other."""
        return self.slots["stream"].copy()

    def fingerprint(self) -> str | None:
        """Identifies the data that episodes are drawn from, if there is any beyond the arguments."""
        return None

    def older_fingerprints(self) -> list[str]:
        """What earlier releases stored for the same data."""
        return []

    def advice_on_spaces(self) -> str:
        """Ends the message about a policy that was trained on other spaces."""
        return ""

    def preparation(self) -> tuple[int, Iterator[None]]:
        """Slow work that is better done before training than during it: its steps, and their number."""
        return 0, iter(())

    @abstractmethod
    def reset(self, options: Mapping[str, Any] | None = None) -> None:
        """Start a new episode in every slot."""

    @abstractmethod
    def step(self, actions: Array) -> None:
        """Play one row of int64 `actions` per slot. A slot that is done starts a new episode instead."""


class TurnGame(Game):
    """Agents take turns and are paid at the end. `observations` has the view of each slot's `current_player`."""

    @abstractmethod
    def view_of(self, agent: int) -> Array:
        """What this agent sees in every slot, whoever is due to move."""


Player: TypeAlias = Callable[[Any], Array]  # a game to the actions for all of its slots


def random_player(game: Game) -> Player:
    """Uniform over the options that are not masked. Its draws follow from the episode's seed alone."""
    # For each game, each slot's stream at the last draw, and how many draws there have been since it moved.
    last_drawn = weakref.WeakKeyDictionary[Game, tuple[Array, Array]]()

    def play(played: Game) -> Array:
        streams = played.slots["stream"].copy()
        before, counts = last_drawn.get(played, (~streams, np.zeros_like(streams)))
        last_drawn[played] = _, counts = streams, (counts + 1) * (streams == before)
        keys = side_draws(streams, counts, sum(played.choices))
        if played.mask_size:
            keys *= played.observations[:, -played.mask_size :]
        parts = np.split(keys, np.cumsum(played.choices)[:-1], axis=1)
        return np.stack([part.argmax(axis=1) for part in parts], axis=1)

    return play


def play_once(game: Game, player: Player, seed: int) -> dict[str, Array]:
    """The outcome of exactly one episode per slot, so that short episodes are not over-counted."""
    game.seed(seed)
    game.reset()
    outcomes = game.outcomes.copy()
    extra = {name: values.copy() for name, values in game.labels.items()} | {CLUSTER: game.clusters()}
    playing = np.ones(game.size, np.bool_)
    while playing.any():
        game.step(np.ascontiguousarray(player(game), np.int64))
        ended = playing & game.slots["done"]
        outcomes[ended] = game.outcomes[ended]
        playing &= ~ended
    return {name: outcomes[name] for name in outcomes.dtype.names or ()} | extra
