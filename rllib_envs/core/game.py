"""A batch of episodes as arrays: the one interface between a task's rules and its adapters."""

import secrets
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from rllib_envs.core.compiled import Array
from rllib_envs.core.fields import Field
from rllib_envs.core.lifecycle import EmptyMask
from rllib_envs.core.outcomes import OutcomeSchema, schema_of
from rllib_envs.core.streams import next_draws, side_draws, stream_starts
from rllib_envs.utils.errors import InputError

OBSERVATION_LIMIT = 5.0
INVALID_CHOICE = -1
MAX_BATCH = 1 << 20

# Every game's record of an episode starts with these.
SLOT_FIELDS = [("stream", "u8"), ("done", "?"), ("current_player", "i8")]


class Game(ABC):
    """The rules of a numeric env, for `size` slots that each play one episode after another.

    A subclass sets `choices`, and writes `reset` and `step`. Both overwrite these arrays in place:

    - `observations`: a row for each slot, of float32 within -5 and 5.
    - `rewards`: a row for each slot, with the step's reward for each agent.
    - `slots`: each episode's state, as records with your own fields, `done` and `current_player`.
    - `outcomes`: records that are read while a slot's `done` is set.

    Draw every random number with `uniform`, so that a seed gives the same episode alone or in any batch.

    Args:
        size: The number of slots.
        slot: The fields of an episode's state, as NumPy takes them: `[("cost", float)]`.
        outcome: The fields of its outcome, each a `bool` or a `float`.
        observation_size: The numbers in one observation.
    """

    agents: tuple[str, ...] = ("agent",)
    choices: tuple[int, ...]  # the options of each part of an action
    preparing = "Preparing"  # what is shown during `preparation`
    mask_size = 0  # if set, an observation ends with a 0 or 1 for each option
    labels: Mapping[str, Array] = MappingProxyType({})  # the outcome's strings, per slot
    label_values: Mapping[str, tuple[str, ...]] = MappingProxyType({})

    def __init__(self, size: int, slot: DTypeLike, outcome: DTypeLike, observation_size: int) -> None:
        if not 1 <= size <= MAX_BATCH:
            raise InputError(f"num_envs must be between 1 and {MAX_BATCH:,}, not {size}")
        if "stream" not in ((slot := np.dtype(slot)).names or ()):
            slot = np.dtype(SLOT_FIELDS + [(name, slot[name]) for name in slot.names or ()], align=True)
        self.size = size
        self.slots = np.zeros(size, slot)
        self.observations = np.zeros((size, observation_size), np.float32)
        self.rewards = np.zeros((size, len(self.agents)))
        self.outcomes = np.zeros(size, outcome)
        self.seed(secrets.randbits(62))

    def uniform(self, rows: Array) -> Array:
        """The next number in [0, 1) from the stream of each of these slots, given as indices or a mask."""
        streams = self.slots["stream"][rows]
        self.slots["stream"][rows], draws = next_draws(streams)
        return draws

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
    def action_shape(self) -> tuple[int, ...]:
        """An action of one part is a plain number. Override this to keep it `MultiDiscrete`, as `ordinal_scales` needs."""
        return (len(self.choices),) if len(self.choices) > 1 else ()

    @property
    def outcome_schema(self) -> OutcomeSchema:
        return {**schema_of(self.outcomes.dtype), **self.label_values}

    def observation_fields(self, agent: int = 0) -> list[Field]:
        """What this agent's observation holds, in order. `export` writes it beside the network."""
        return []

    def action_fields(self, agent: int = 0) -> list[Field]:
        """The same for the parts of its action."""
        return []

    def refusal(self, slot: int) -> str | None:
        """Why this slot's last move was invalid, if it was. Transcripts show it."""
        return None

    def clusters(self) -> Array:
        """Per slot, a number shared by episodes that are not independent of each other."""
        return self.slots["stream"].copy()

    def fingerprint(self) -> str | None:
        """Identifies the data that episodes are drawn from, if there is any beyond the arguments."""
        return None

    def advice_on_spaces(self) -> str:
        """Ends the message about a policy that was trained on other spaces."""
        return ""

    def preparation(self) -> tuple[int, Iterator[None]]:
        """Slow work that is better done before training than during it: its number of steps, and the steps."""
        return 0, iter(())

    @abstractmethod
    def reset(self, options: Mapping[str, Any] | None = None) -> None:
        """Start a new episode in every slot."""

    @abstractmethod
    def step(self, actions: Array) -> None:
        """Play one row of int64 `actions` per slot. A slot that is done starts a new episode instead.

        An action may be outside `choices`. Score that as a bad move, and do not raise.
        """


class TurnGame(Game):
    """A `Game` whose `agents` take turns. Any of them can be paid at any step. It takes the same arguments.

    Set `slots["current_player"]` to the index of the agent due to move, and `observations` to its view.
    """

    @abstractmethod
    def view_of(self, agent: int) -> Array:
        """What this agent sees in every slot, whoever is due to move."""


def require_options(game: Game) -> None:
    """Refuses a mask that leaves an episode in progress with nothing to play."""
    if game.mask_size:
        starts = np.cumsum(game.choices) - game.choices
        has_option = np.logical_or.reduceat(game.observations[:, -game.mask_size :] > 0, starts, axis=1)
        if not (has_option.all(axis=1) | game.slots["done"]).all():
            raise EmptyMask


def whole_numbers(actions: object, shape: tuple[int, ...]) -> Array:
    """`actions` as integers of this shape. Whatever is not a whole number becomes an invalid choice."""
    try:
        array = np.asarray(actions)
    except (ValueError, TypeError):
        return np.full(shape, INVALID_CHOICE)
    if array.shape != shape or array.dtype.kind not in "iuf":
        return np.full(shape, INVALID_CHOICE)
    if array.dtype.kind == "f":
        return np.where((array == np.rint(array)) & (np.abs(array) < 2**15), array, INVALID_CHOICE)
    return array


def as_choices(actions: Any, shape: tuple[int, ...]) -> Array:
    """A batch of actions, as `Game.step` takes it. One that is malformed does not spoil the others."""
    if isinstance(actions, np.ndarray) and actions.dtype != object:
        choices = whole_numbers(actions, (len(actions), *shape))
    else:
        choices = np.array([whole_numbers(action, shape) for action in actions])
    return np.ascontiguousarray(choices.reshape(len(actions), *shape or (1,)), np.int64)


Player: TypeAlias = Callable[[Any], Array]  # a game to the actions for all of its slots


def random_player(game: Game) -> Player:
    """The baseline that picks evenly among the options that are not masked, by the episode's seed alone.

    Args:
        game: Any `Game`. The function that is returned gives the actions for all the slots of one.
    """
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
