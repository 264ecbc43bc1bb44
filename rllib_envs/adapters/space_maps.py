"""Between an env's own spaces and a module's: a flat vector in, and choices that count from 0 out.

Training plays the env behind a map, and the checkpoint keeps the map, so a loaded policy needs no env.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from rllib_envs.adapters.datasets.columns import leaves, map_leaves
from rllib_envs.core.compiled import Array
from rllib_envs.core.lifecycle import EmptyMask
from rllib_envs.utils.errors import InputError

MASK = "action_mask"
MAPS = "rllib_envs.space_maps"  # the key of each module's map in a config's `learner_config_dict`
MAX_FLAT_ACTIONS = 65_536
FORMAT = 2

Path = tuple[Any, ...]  # the keys that lead to a part of an observation


@dataclasses.dataclass(frozen=True)
class Layout:
    frames: int = 1
    flat_actions: bool = False
    flatten: bool = False  # masks and images are features like any other, in the space's own order
    has_state: bool = False  # whether a critic also reads the state of the whole env


@dataclasses.dataclass(frozen=True)
class ActionMap:
    """Choices become a `MultiDiscrete`, or with `flat_actions` one `Discrete`; real numbers become one `Box`."""

    env_space: Any
    space: Any  # the module's
    sizes: list[int]  # the options of each part, if all are choices
    is_joint: bool = False  # whether several choices have become one

    @classmethod
    def of(cls, env_space: spaces.Space[Any], layout: Layout) -> Self:
        parts = [leaf for (leaf,) in leaves(env_space)]
        for part in parts:
            if not (_is_choice(part) or _is_real(part)):
                raise InputError(f"actions must be choices or real numbers, and {part} is neither")
        if layout.flatten and isinstance(env_space, spaces.Dict | spaces.Tuple) and not layout.flat_actions:
            return cls(env_space, _from_zero(env_space), [])
        if all(map(_is_real, parts)):
            return cls(env_space, spaces.flatten_space(env_space), [])
        if not all(map(_is_choice, parts)):
            return cls(env_space, _from_zero(env_space), [])
        sizes = [size for part in parts for size in choices_of(part)[1].ravel().tolist()]
        if not layout.flat_actions and not isinstance(env_space, spaces.Discrete):
            return cls(env_space, spaces.MultiDiscrete(sizes), sizes)
        if layout.flat_actions and (count := math.prod(sizes)) > MAX_FLAT_ACTIONS:
            raise InputError(
                f"{env_space} makes {count:,} flat actions, and the limit is {MAX_FLAT_ACTIONS:,}"
            )
        return cls(env_space, spaces.Discrete(math.prod(sizes)), sizes, len(sizes) > 1)

    @functools.cached_property
    def _is_same(self) -> bool:
        return bool(self.space == self.env_space)

    @functools.cached_property
    def _is_open(self) -> bool:
        """RLlib keeps an action inside its space only if that is bounded on every side."""
        return any(_is_real(part) and not part.is_bounded() for (part,) in leaves(self.env_space))

    def decode(self, action: Any) -> Any:
        if self._is_same:
            return inside(self.env_space, action) if self._is_open else action
        if isinstance(self.space, spaces.Dict | spaces.Tuple):
            return map_leaves(self.env_space, _shifted, action)
        numbers = iter(np.ravel(np.unravel_index(action, self.sizes) if self.is_joint else action))
        return map_leaves(
            self.env_space, lambda leaf: _shifted(leaf, [next(numbers) for _ in range(_size(leaf))])
        )

    def by_part(self, mask: Any, is_last: bool = False) -> list[Array]:
        """A flag for each option of each part. A last observation may allow nothing, which stands for anything."""
        if mask is None:
            return [np.ones(size, np.bool_) for size in self.sizes]
        flags = np.concatenate([*map(np.ravel, mask)]) if isinstance(mask, tuple) else np.ravel(mask)
        if len(flags) != sum(self.sizes):
            raise InputError(
                f"the {MASK} has {len(flags)} flags, and {self.env_space} has {sum(self.sizes)} options to mask; "
                "if it is not a mask, set flatten = true"
            )
        parts = np.split(flags > 0, np.cumsum(self.sizes[:-1], dtype=int))
        if not is_last and not all(part.any() for part in parts):
            raise EmptyMask
        return [part if part.any() else ~part for part in parts]

    def module_flags(self, mask: Any, is_last: bool = False) -> Array:
        parts = self.by_part(mask, is_last)
        return (
            functools.reduce(np.logical_and.outer, parts).ravel() if self.is_joint else np.concatenate(parts)
        )


@dataclasses.dataclass(frozen=True)
class SpaceMap:
    """A module's observation is any state for its critic, and then `frames` times: images, other numbers and mask."""

    inputs: list[
        tuple[Path, Any]
    ]  # the parts that are read, images first, each with the keys that lead to it
    images: list[tuple[int, ...]]  # height, width and channels
    frames: int
    actions: ActionMap
    needs_mask: bool  # whether the env gives a mask, in a field or beside its observations
    mask_size: int  # of a mask that a flat observation ends with
    left_out: list[str]
    state_size: int = 0

    @classmethod
    def of(
        cls, observations: Any, actions: Any, layout: Layout, has_mask: bool = False, mask_size: int = 0
    ) -> Self:
        """For an env with these spaces. `has_mask` says that it gives a mask beside its observations."""
        is_read = functools.partial(_is_numbers, reads_text=layout.flatten)
        if not any(is_read(part) for _, part in parts_of(observations)):
            raise InputError(f"the observations, {observations}, are not a fixed set of numbers")
        action_map = ActionMap.of(actions, layout)
        has_field = isinstance(observations, spaces.Dict) and MASK in observations.spaces
        needs_mask = (has_mask or has_field) and not layout.flatten and bool(action_map.sizes)
        found = [each for each in parts_of(observations) if not (needs_mask and each[0][:1] == (MASK,))]
        left_out = [".".join(map(str, path)) for path, part in found if not is_read(part)]
        inputs = [(path, part) for path, part in found if is_read(part)]
        if not layout.flatten:
            inputs.sort(key=lambda each: not _image_shape(each[1]))
        images = [shape for _, part in inputs if not layout.flatten and (shape := _image_shape(part))]
        return cls(inputs, images, layout.frames, action_map, needs_mask, mask_size, left_out)

    def as_data(self) -> dict[str, Any]:
        """The form that configs, and so checkpoints, keep."""
        actions = {
            field.name: getattr(self.actions, field.name) for field in dataclasses.fields(self.actions)
        }
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {"version": FORMAT, **fields, "actions": actions}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        if data["version"] > FORMAT:
            raise InputError("this checkpoint is from a later version of rllib-envs; upgrade to open it")
        fields = {name: value for name, value in data.items() if name != "version"}
        fields["actions"] = ActionMap(**fields["actions"])
        return cls(**fields)

    @property
    def action_space(self) -> Any:
        return self.actions.space

    @functools.cached_property
    def observation_space(self) -> spaces.Box:
        size = sum(spaces.flatdim(part) for _, part in self.inputs)
        size += 0 if self.appended_mask is None else len(self.actions.module_flags(None))
        return spaces.Box(-np.inf, np.inf, (self.state_size + size * self.frames,))

    @property
    def is_masked(self) -> bool:
        return self.needs_mask or bool(self.mask_size)

    @property
    def appended_mask(self) -> int | None:
        """If flags follow the inputs: 0 where the env gives a mask, and else the size of the one that ends them."""
        return self.mask_size if self.needs_mask or (self.mask_size and self.actions.is_joint) else None

    def fits(self, observations: Any, actions: Any) -> bool:
        """Whether an env with these spaces has what this reads, in whatever order."""
        sizes = {
            path: (part.shape, spaces.flatdim(part))
            for path, part in parts_of(observations)
            if _is_numbers(part, reads_text=True)
        }
        is_read = all(sizes.get(path) == (part.shape, spaces.flatdim(part)) for path, part in self.inputs)
        return is_read and actions == self.actions.env_space

    def is_like(self, other: "SpaceMap") -> bool:
        """Whether one module can serve both."""

        def shapes(each: SpaceMap) -> object:
            inputs = [(path, part.shape) for path, part in each.inputs]
            return inputs, each.images, each.observation_space, each.action_space, each.actions.env_space

        return shapes(self) == shapes(other)

    @property
    def is_flat(self) -> bool:
        """Whether the env's observation is the module's as it is."""
        return [(path, part.shape) for path, part in self.inputs] == [((), self.observation_space.shape)]

    @property
    def is_rearranged(self) -> bool:
        """Whether the experiment's layout adds to what the env gives, or joins its choices."""
        return self.frames > 1 or self.actions.is_joint or bool(self.state_size)

    @property
    def mask_among_features(self) -> int | None:
        """Where a mask that is flattened like any other field begins."""
        starts = np.cumsum([0, *(spaces.flatdim(part) for _, part in self.inputs)])
        for start, (path, part) in zip(starts.tolist(), self.inputs, strict=False):
            if path == (MASK,) and spaces.flatdim(part) == sum(self.actions.sizes):
                return int(start)
        return None

    def features(self, observation: Any, mask: Any = None, is_last: bool = False) -> Array:
        """One frame."""
        pieces: list[Any] = []
        for place, (path, part) in enumerate(self.inputs):
            value = functools.reduce(operator.getitem, path, observation)
            if place < len(self.images):
                value = _image(part, np.asarray(value))
            pieces.append(value if isinstance(part, spaces.Box) else spaces.flatten(part, value))
        if (tail := self.appended_mask) is not None:
            pieces.append(self.actions.module_flags(observation[-tail:] if tail else mask, is_last))
        return np.concatenate(pieces, axis=None, dtype=np.float32, casting="unsafe")

    def stacked(self, before: Array | None, frame: Array) -> Array:
        """Oldest first, so that it ends with the current mask. Frames from before the episode are zero."""
        if self.frames == 1:
            return frame
        kept = (
            np.zeros(len(frame) * (self.frames - 1), np.float32) if before is None else before[len(frame) :]
        )
        return np.concatenate([kept, frame])

    def with_state(self, frames: Array, state: Array | None = None) -> Array:
        """Only the critic reads the state, so where there is none to act on, zeros take its place."""
        if not self.state_size:
            return frames
        return np.concatenate([np.zeros(self.state_size, np.float32) if state is None else state, frames])

    @property
    def plain_numbers(self) -> Array:
        """Which of a module's inputs are neither an image nor a mask."""
        frame = np.ones((self.observation_space.shape[0] - self.state_size) // self.frames, np.bool_)
        flags = self.mask_size + (0 if self.appended_mask is None else len(self.actions.module_flags(None)))
        frame[: sum(map(math.prod, self.images))] = frame[len(frame) - flags :] = False
        return np.concatenate([np.ones(self.state_size, np.bool_), np.tile(frame, self.frames)])

    def dimensions_of(self, observation: Any) -> tuple[int, ...] | None:
        """Empty for one of the env's own observations, a length for a batch of them, and otherwise None."""
        path, part = self.inputs[0] if self.inputs else ((MASK,), None)
        try:
            value = np.asarray(functools.reduce(operator.getitem, path, observation))
        except (LookupError, TypeError, ValueError):
            return None
        one = value.shape[-1:] if part is None else part.shape
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete) and value.dtype.kind == "f":
            return None
        return () if value.shape == one else value.shape[:1] if value.shape[1:] == one else None


def maps_as_data(maps: Mapping[Any, SpaceMap]) -> tuple[tuple[Any, dict[str, Any]], ...]:
    """Pairs, since RLlib would merge one dictionary into another."""
    return tuple((name, each.as_data()) for name, each in maps.items())


def maps_from_data(pairs: Iterable[tuple[Any, Mapping[str, Any]]]) -> dict[Any, SpaceMap]:
    return {name: SpaceMap.from_data(data) for name, data in pairs}


def inside(space: Any, action: Any) -> Any:
    """Clips an action, or a batch of them, to the bounds of its real parts."""
    return map_leaves(
        space, lambda part, value: np.clip(value, part.low, part.high) if _is_real(part) else value, action
    )


def mask_in(*places: Any) -> Any:
    """The mask in an observation or an `info`, if there is one."""
    return next((each[MASK] for each in places if isinstance(each, Mapping) and MASK in each), None)


def numeric_part(space: Any) -> Any:
    """Without the fields that are not numbers, such as MiniGrid's mission."""
    if not isinstance(space, spaces.Dict):
        return space
    kept = ((key, numeric_part(part)) for key, part in space.spaces.items())
    return spaces.Dict(
        [(key, part) for key, part in kept if _is_numbers(part) or isinstance(part, spaces.Dict)]
    )


def parts_of(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from parts_of(part, (*path, key))
    else:
        yield path, space


def _is_numbers(space: Any, reads_text: bool = False) -> bool:
    """Gymnasium can flatten text, into the places of its characters in an alphabet."""
    try:
        return bool(space.is_np_flattenable) and (reads_text or not isinstance(space, spaces.Text))
    except NotImplementedError:  # a space of someone's own
        return False


def is_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] <= 4 < min(shape[1:])


def _image_shape(space: Any) -> tuple[int, ...] | None:
    if not isinstance(space, spaces.Box):
        return None
    if len(shape := space.shape) == 2 and space.dtype == np.uint8:
        return (*shape, 1)
    return None if len(shape) != 3 else (*shape[1:], shape[0]) if is_channels_first(shape) else shape


def _image(space: Any, value: Array) -> Array:
    """Bytes are scaled by their root, so that small codes, as in MiniGrid, stay apart as well as pixels do."""
    value = np.moveaxis(value, 0, -1) if is_channels_first(space.shape) else value
    return np.sqrt(value, dtype=np.float32) / 8 if space.dtype == np.uint8 else value


def _is_real(space: Any) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.low.dtype, np.floating)


def _is_choice(space: Any) -> bool:
    if isinstance(space, spaces.Box):
        return not _is_real(space) and space.is_bounded()
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _size(space: Any) -> int:
    return math.prod(space.shape)


def choices_of(space: Any) -> tuple[Any, Array]:
    """The first option of each part, and their number."""
    if isinstance(space, spaces.Box):
        return space.low, space.high.astype(np.int64) - space.low + 1
    if isinstance(space, spaces.MultiBinary):
        return 0, np.full(space.shape, 2)
    return space.start, np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def _shifted(space: Any, numbers: Any) -> Any:
    values = np.reshape(numbers, space.shape)
    values = np.clip(values, space.low, space.high) if _is_real(space) else values + choices_of(space)[0]
    return np.asarray(values, space.dtype)[()]


def _from_zero(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _from_zero(part)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_from_zero, space))
    if _is_real(space):
        return spaces.flatten_space(space)
    sizes = choices_of(space)[1]
    return spaces.MultiDiscrete(sizes.ravel()) if sizes.ndim else spaces.Discrete(int(sizes))
