"""Between an env's own spaces and a module's: a flat vector in, and choices that count from 0 out.

Training plays the env behind a map, and the checkpoint keeps the map, so a loaded policy needs no env.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rllib_envs.adapters.datasets.columns import leaves, map_leaves
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError

MASK = "action_mask"
MAPS = "rllib_envs.space_maps"  # the key of each module's map in a config's `learner_config_dict`
MAX_FLAT_ACTIONS = 65_536

Path = tuple[Any, ...]  # the keys that lead to a part of an observation


@dataclasses.dataclass(frozen=True)
class Layout:
    frames: int = 1
    flat_actions: bool = False
    flatten: bool = False  # masks and images are features like any other, in the space's own order


class ActionMap:
    """Choices become a `MultiDiscrete`, or with `flat_actions` one `Discrete`; real numbers become one `Box`."""

    def __init__(self, own: spaces.Space[Any], layout: Layout) -> None:
        self.own, parts = own, [leaf for (leaf,) in leaves(own)]
        for part in parts:
            if not (_is_choice(part) or _is_real(part)):
                raise InputError(f"actions must be choices or real numbers, and {part} is neither")
        self.sizes: list[int] = []  # the options of each part, if all are choices
        self.space: Any
        if layout.flatten and isinstance(own, spaces.Dict | spaces.Tuple) and not layout.flat_actions:
            self.space = _from_zero(own)
        elif all(map(_is_choice, parts)):
            self.sizes = [size for part in parts for size in choices_of(part)[1].ravel().tolist()]
            is_one = layout.flat_actions or isinstance(own, spaces.Discrete)
            if layout.flat_actions and math.prod(self.sizes) > MAX_FLAT_ACTIONS:
                raise InputError(
                    f"{own} makes {math.prod(self.sizes):,} flat actions, and the limit is {MAX_FLAT_ACTIONS:,}"
                )
            self.space = (
                spaces.Discrete(math.prod(self.sizes)) if is_one else spaces.MultiDiscrete(self.sizes)
            )
        else:
            self.space = spaces.flatten_space(own) if all(map(_is_real, parts)) else _from_zero(own)
        self.is_joint = layout.flat_actions and len(self.sizes) > 1
        self._is_same = self.space == own

    def leave_alone(self) -> None:
        """For a module that was trained on the env's own actions."""
        self.space, self._is_same = self.own, True

    def decode(self, action: Any) -> Any:
        if self._is_same:
            return action
        if isinstance(self.space, spaces.Dict | spaces.Tuple):
            return map_leaves(self.own, _shifted, action)
        numbers = iter(np.ravel(np.unravel_index(action, self.sizes) if self.is_joint else action))
        return map_leaves(self.own, lambda leaf: _shifted(leaf, [next(numbers) for _ in range(_size(leaf))]))

    def flags(self, mask: Any) -> Array:
        """One for each option of each part. A last observation may allow nothing, which stands for anything."""
        if mask is None:
            return np.ones(sum(self.sizes), np.bool_)
        flags = np.concatenate([*map(np.ravel, mask)]) if isinstance(mask, tuple) else np.ravel(mask)
        if len(flags) != sum(self.sizes):
            raise InputError(
                f"the {MASK} has {len(flags)} flags, and {self.own} has {sum(self.sizes)} options to mask; "
                "if it is not a mask, set flatten = true"
            )
        return flags > 0 if flags.any() else self.flags(None)

    def by_part(self, mask: Any) -> list[Array]:
        return np.split(self.flags(mask), np.cumsum(self.sizes[:-1], dtype=int))

    def module_flags(self, mask: Any) -> Array:
        if not self.is_joint:
            return self.flags(mask)
        return functools.reduce(np.logical_and.outer, self.by_part(mask)).ravel()


class SpaceMap:
    """A module's observation is `frames` times: the images, the other numbers, then the mask.

    `has_mask` says that the env gives a mask beside its observations, and `mask_size` that they end with one.
    """

    def __init__(
        self, seen: Any, acted: Any, layout: Layout, has_mask: bool = False, mask_size: int = 0
    ) -> None:
        self.version = 1  # checkpoints hold this object
        is_read = functools.partial(_is_numbers, reads_text=layout.flatten)
        if not any(is_read(part) for _, part in parts_of(seen)):
            raise InputError(f"the observations, {seen}, are not a fixed set of numbers")
        self.frames, self.actions = layout.frames, ActionMap(acted, layout)
        self.action_space, self._tail = self.actions.space, mask_size
        has_field = isinstance(seen, spaces.Dict) and MASK in seen.spaces
        self.needs_mask = (has_mask or has_field) and not layout.flatten and bool(self.actions.sizes)
        self.is_masked = self.needs_mask or bool(mask_size)
        found = [each for each in parts_of(seen) if not (self.needs_mask and each[0][:1] == (MASK,))]
        self.left_out = [".".join(map(str, path)) for path, part in found if not is_read(part)]
        self._parts = [(path, part) for path, part in found if is_read(part)]
        if not layout.flatten:
            self._parts.sort(key=lambda each: not _image_shape(each[1]))
        shapes = (_image_shape(part) for _, part in self._parts if not layout.flatten)
        self.images = [shape for shape in shapes if shape]  # height, width and channels
        self._appends_mask = self.needs_mask or bool(mask_size and self.actions.is_joint)
        size = sum(spaces.flatdim(part) for _, part in self._parts)
        size += len(self.actions.module_flags(None)) if self._appends_mask else 0
        self.observation_space = spaces.Box(-np.inf, np.inf, (size * self.frames,))

    @property
    def inputs(self) -> list[tuple[Path, Any]]:
        """The parts of an observation that are read, images first, each with the keys that lead to it."""
        return self._parts

    @property
    def appended_mask(self) -> int | None:
        """If flags follow them: 0 where the env gives a mask, and else the size of the one that ends observations."""
        return self._tail if self._appends_mask else None

    def fits(self, seen: Any, acted: Any) -> bool:
        """Whether an env with these spaces has what this reads, in whatever order."""
        sizes = {
            path: (part.shape, spaces.flatdim(part))
            for path, part in parts_of(seen)
            if _is_numbers(part, reads_text=True)
        }
        is_read = all(sizes.get(path) == (part.shape, spaces.flatdim(part)) for path, part in self._parts)
        return is_read and acted == self.actions.own

    def is_like(self, other: "SpaceMap") -> bool:
        """Whether one module can serve both."""
        shapes = (
            [[(path, part.shape) for path, part in each._parts], each.images, each.action_space]
            for each in (self, other)
        )
        return operator.eq(*shapes) and (self.observation_space, self.actions.own) == (
            other.observation_space,
            other.actions.own,
        )

    @property
    def is_flat(self) -> bool:
        """Whether the env's observation is the module's as it is."""
        return [(path, part.shape) for path, part in self._parts] == [((), self.observation_space.shape)]

    @property
    def mask_among_features(self) -> int | None:
        """Where a mask that is flattened like any other field begins."""
        starts = np.cumsum([0, *(spaces.flatdim(part) for _, part in self._parts)])
        for start, (path, part) in zip(starts.tolist(), self._parts, strict=False):
            if path == (MASK,) and spaces.flatdim(part) == sum(self.actions.sizes):
                return int(start)
        return None

    def features(self, observation: Any, mask: Any = None) -> Array:
        """One frame."""
        pieces: list[Any] = []
        for place, (path, part) in enumerate(self._parts):
            value = functools.reduce(operator.getitem, path, observation)
            if place < len(self.images):
                value = _image(part, np.asarray(value))
            pieces.append(value if isinstance(part, spaces.Box) else spaces.flatten(part, value))
        if self._appends_mask:
            pieces.append(self.actions.module_flags(observation[-self._tail :] if self._tail else mask))
        return np.concatenate(pieces, axis=None, dtype=np.float32, casting="unsafe")

    def stacked(self, before: Array | None, frame: Array) -> Array:
        """Oldest first, so that it ends with the current mask. Frames from before the episode are zero."""
        if self.frames == 1:
            return frame
        kept = (
            np.zeros(len(frame) * (self.frames - 1), np.float32) if before is None else before[len(frame) :]
        )
        return np.concatenate([kept, frame])

    def dimensions_of(self, observation: Any) -> tuple[int, ...] | None:
        """Empty for one of the env's own observations, a length for a batch of them, and otherwise None."""
        path, part = self._parts[0] if self._parts else ((MASK,), None)
        try:
            value = np.asarray(functools.reduce(operator.getitem, path, observation))
        except (LookupError, TypeError, ValueError):
            return None
        own = value.shape[-1:] if part is None else part.shape
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete) and value.dtype.kind == "f":
            return None
        return () if value.shape == own else value.shape[:1] if value.shape[1:] == own else None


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
    first = 0 if _is_real(space) else choices_of(space)[0]
    return np.asarray(np.reshape(numbers, space.shape) + first, space.dtype)[()]


def _from_zero(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _from_zero(part)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_from_zero, space))
    if _is_real(space):
        return spaces.flatten_space(space)
    sizes = choices_of(space)[1]
    return spaces.MultiDiscrete(sizes.ravel()) if sizes.ndim else spaces.Discrete(int(sizes))
