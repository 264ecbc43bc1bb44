"""A greedy policy as torch operations alone, from the env's observations to its actions, so that it can be traced."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.columns import Columns
from torch import Tensor

from rllib_envs.adapters.datasets.columns import leaves
from rllib_envs.adapters.space_maps import MASK, SpaceMap, choices_of, is_channels_first, parts_of
from rllib_envs.adapters.wrappers import Wrappers
from rllib_envs.core.compiled import Array
from rllib_envs.rllib.compat.filters import scaling_of
from rllib_envs.rllib.modules.connected import Network
from rllib_envs.rllib.modules.states import States
from rllib_envs.utils.errors import InputError

STATE, NEXT_STATE = "state", "next_state"
_KNOWN_CONNECTORS = {  # RLlib's own, which change no number, or whose work is done here
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AddStatesFromEpisodesToBatch"),
    *(
        "BatchIndividualItems",
        "NumpyToTensor",
        "FlattenObservations",
        "MeanStdFilter",
        "Normalise",
        "GetActions",
    ),
    *("TensorToNumpy", "UnBatchToIndividualItems", "RemoveSingleTsTimeRankFromBatch"),
    *("NormalizeAndClipActions", "ListifyDataForVectorEnv", "AgentToModuleMapping", "ModuleToAgentUnmapping"),
}
_UNSEEN_WRAPPERS = (  # which change neither observations nor actions
    gym.RewardWrapper,
    gym.wrappers.NormalizeReward,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
)
_FAR = 1e9


@dataclasses.dataclass
class _Scaling:
    """Multiplies each number, adds to it and clips it, which is all that a filter and most wrappers do."""

    slope: Any
    offset: Any
    low: Any
    high: Any

    def __call__(self, values: Tensor) -> Tensor:
        slope, offset, low, high = (
            torch.tensor(np.ravel(each)).float() for each in dataclasses.astuple(self)
        )
        return torch.minimum(torch.maximum(values.float().flatten(1) * slope + offset, low), high)

    @classmethod
    def like(cls, function: Callable[[Any], Any], space: Any) -> "_Scaling | None":
        """Measures a function of a `Box`, and gives None if it does anything else."""
        if not isinstance(space, spaces.Box):
            return None

        def call(values: Any) -> Array:
            return np.ravel(function(np.broadcast_to(values, space.shape).astype(np.float64))).astype(
                np.float64
            )

        try:
            ends = np.sort([call(-_FAR), call(_FAR)], axis=0)
            # The steepest stretch between these points is one that no clipping has flattened.
            points = np.sort([0.0, *(sign * 3.0**power for sign in (-1, 1) for power in range(-6, 12))])
            values = np.array([call(point) for point in points])
            slopes = np.diff(values, axis=0) / np.diff(points)[:, None]
            is_steep = np.abs(slopes) >= 0.99 * np.abs(slopes).max(axis=0)
            # Rounding spoils the slope least over a wide stretch, and the offset least where the value is small.
            columns = np.arange(values.shape[1])
            slope = slopes[np.argmax(np.where(is_steep, np.diff(points)[:, None], 0), axis=0), columns]
            nearest = np.argmin(np.where(is_steep, np.abs(values[:-1]), np.inf), axis=0)
            found = cls(slope, values[nearest, columns] - slope * points[nearest], *ends)
            trials = np.random.default_rng(0).normal(size=(len(points), *space.shape))
            trials = (trials.T * points).T
            expected = np.array([call(trial) for trial in trials])
            is_same = np.allclose(found(torch.tensor(trials)).numpy(), expected, 1e-3, 1e-4)
        except Exception:  # it is the user's code, given values that it may not expect
            return None
        return found if is_same else None


def _scalings_of(wrappers: Wrappers) -> tuple[list[_Scaling], list[_Scaling]]:
    """Those of the observation and of the action, each in the order that they apply."""
    stack = wrappers.build()[1]
    stack.restore()
    observed, acted = list[_Scaling](), list[_Scaling]()
    for layer in stack.layers():
        found = None
        if isinstance(layer, _UNSEEN_WRAPPERS):
            continue
        if isinstance(layer, gym.ObservationWrapper):
            found = _Scaling.like(layer.observation, layer.env.observation_space)
            observed[:0] = filter(None, [found])
        elif isinstance(layer, gym.ActionWrapper) and isinstance(layer.env.action_space, spaces.Box):
            found = _Scaling.like(layer.action, layer.action_space)
            acted += filter(None, [found])
        if not found:
            raise InputError(
                f"the policy needs the wrapper {type(layer).__name__}, and ONNX can hold only those that scale "
                "and clip a Box; use load_policy"
            )
    return observed, acted


def _name(first: str, path: Sequence[Any]) -> str:
    return ".".join([first, *map(str, path)])


class _PlainMeans(torch.overrides.TorchFunctionMode):
    """ONNX has no `nanmean`, which RLlib's DQN takes of values that are all finite."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (Tensor.mean if function is Tensor.nanmean else function)(*args, **(kwargs or {}))


class TraceablePolicy(torch.nn.Module):
    """Takes a tensor for each of `inputs`, and returns one for each of `outputs`. A state starts as zeros."""

    def __init__(
        self, policy: Network, space_map: SpaceMap, wrappers: Wrappers | None, config: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.module, self._map, self._config = policy.module.eval(), space_map, config
        connectors = policy.connectors
        if others := [
            type(each).__name__ for each in connectors if type(each).__name__ not in _KNOWN_CONNECTORS
        ]:
            raise InputError(f"the policy needs the connector {others[0]}, which ONNX cannot hold")
        filters = [each for each in connectors if isinstance(each, MeanStdFilter)]
        agent, self._filters = policy.agent, list[_Scaling]()
        for each in filters:
            space = each.input_observation_space if agent is None else each.input_observation_space[agent]
            if not isinstance(space, spaces.Box):
                raise InputError(
                    "a MeanStdFilter can be exported only on a Box, so put FlattenObservations before it"
                )
            mean, deviation, limit = scaling_of(each, agent)
            self._filters.append(_Scaling(1 / deviation, -mean / deviation, -limit, limit))
        self._before, self._after = _scalings_of(wrappers) if wrappers else ([], [])
        self.choices = space_map.actions.sizes
        self._states = States(self.module) if self.module.is_stateful() else None
        self._frame = (space_map.observation_space.shape[0] - space_map.state_size) // space_map.frames
        self._kept = self._frame * (space_map.frames - 1)

        self.inputs: dict[str, Any] = {_name("observation", path): part for path, part in space_map.inputs}
        self.outputs: dict[str, Any] = {
            _name("action", path): part for path, part in parts_of(space_map.actions.env_space)
        }
        if wrappers and self._before:
            self.inputs = {"observation": wrappers.like.observation_space}
        if wrappers and self._after:
            self.outputs = {"action": wrappers.like.action_space}
        if space_map.appended_mask == 0:
            self.inputs[MASK] = spaces.MultiBinary(sum(space_map.actions.sizes))
        if size := self._kept + (len(self._states.initial) if self._states else 0):
            self.inputs[STATE] = self.outputs[NEXT_STATE] = spaces.Box(-np.inf, np.inf, (size,))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        for scaling in self._before:
            tensors = (scaling(tensors[0]).reshape(-1, *self._map.inputs[0][1].shape),)
        seen, kept = self._features(tensors, given.get(MASK)), []
        if self._kept:
            seen = torch.cat([given[STATE][:, : self._kept], seen], 1)
            kept.append(seen[:, self._frame :])
        if self._map.state_size:
            seen = torch.cat([seen[:, :1].expand(-1, self._map.state_size) * 0, seen], 1)
        for scaling in self._filters:
            seen = scaling(seen)
        seen = seen.reshape(-1, *self.module.observation_space.shape)
        if self._states:
            initial = torch.tensor(self._states.initial)
            inputs = self._states.inputs(seen[:, None], given[STATE][:, self._kept :] + initial)
            output = self._states.after_one_step(self.module.forward_inference(inputs))
            kept.append(output[Columns.STATE_OUT] - initial)
        else:
            with _PlainMeans():
                output = self.module.forward_inference({Columns.OBS: seen})
        return (*self._actions(output), *([torch.cat(kept, 1)] if kept else ()))

    def _features(self, tensors: Sequence[Tensor], mask: Tensor | None) -> Tensor:
        """What `SpaceMap.features` gives."""
        pieces = []
        for place, ((_, part), value) in enumerate(zip(self._map.inputs, tensors, strict=False)):
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
                first, sizes = choices_of(part)
                columns = (value - torch.tensor(first)).reshape(-1, sizes.size)
                pieces += [
                    columns[:, [at]] == torch.arange(size) for at, size in enumerate(sizes.ravel().tolist())
                ]
                continue
            if place < len(self._map.images):
                value = value.permute(0, 2, 3, 1) if is_channels_first(part.shape) else value
                value = value.float().sqrt() / 8 if part.dtype == np.uint8 else value
            pieces.append(value.reshape(-1, math.prod(part.shape)))
        pieces = [piece.float() for piece in pieces]
        if (tail := self._map.appended_mask) is not None:
            pieces.append(self._flags(pieces[0][:, -tail:] if mask is None else mask.float()))
        return torch.cat(pieces, 1)

    def _flags(self, mask: Tensor) -> Tensor:
        flags = (mask > 0).float()
        if not self._map.actions.is_joint:
            return flags
        joint, *others = flags.split_with_sizes(self._map.actions.sizes, 1)
        for other in others:
            joint = (joint[:, :, None] * other[:, None, :]).flatten(1)
        return joint

    def _actions(self, output: Mapping[str, Any]) -> list[Tensor]:
        """What `ActionMap.decode` gives, for each simple part of the env's action."""
        if (actions := output.get(Columns.ACTIONS)) is None:
            distribution = self.module.get_inference_action_dist_cls().from_logits(
                output[Columns.ACTION_DIST_INPUTS]
            )
            actions = distribution.to_deterministic().sample()
        numbers = torch.cat([self._in_bounds(*leaf) for leaf in leaves(self.module.action_space, actions)], 1)
        for scaling in self._after:
            numbers = scaling(numbers)
        if self._map.actions.is_joint:
            sizes = self._map.actions.sizes
            strides = torch.tensor([math.prod(sizes[at + 1 :]) for at in range(len(sizes))])
            numbers = torch.div(numbers.long(), strides, rounding_mode="trunc") % torch.tensor(sizes)
        parts = [part for name, part in self.outputs.items() if name != NEXT_STATE]
        pieces = numbers.split_with_sizes([math.prod(part.shape) for part in parts], 1)
        shaped = (piece.reshape(-1, *part.shape) for piece, part in zip(pieces, parts, strict=True))
        return [
            piece if part.dtype.kind == "f" else piece.long() + self._first_of(part)
            for piece, part in zip(shaped, parts, strict=True)
        ]

    def _first_of(self, part: Any) -> Tensor:
        is_own = self.module.action_space == self._map.actions.env_space
        return torch.tensor(0 if is_own else choices_of(part)[0]).long()

    def _in_bounds(self, space: Any, values: Tensor) -> Tensor:
        """As RLlib's connectors leave an action."""
        values = values.reshape(-1, math.prod(space.shape)).float()
        if not isinstance(space, spaces.Box):
            return values
        low, high = (torch.tensor(bound.ravel()).float() for bound in (space.low, space.high))
        is_normalised = self._config.get("normalize_actions", True)
        if is_normalised and space.is_bounded():
            values = low + (values + 1) * (high - low) / 2
        return torch.clamp(values, low, high) if is_normalised or self._config.get("clip_actions") else values
