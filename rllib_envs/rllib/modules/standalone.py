"""A greedy policy as torch operations alone, from the env's observations to its actions, so that it can be traced."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.columns import Columns
from torch import Tensor

from rllib_envs.adapters.datasets.columns import leaves
from rllib_envs.adapters.space_maps import MASK, SpaceMap, choices_of, is_channels_first, parts_of
from rllib_envs.rllib.compat.private import filter_of
from rllib_envs.rllib.modules.states import States
from rllib_envs.utils.errors import InputError

STATE, NEXT_STATE = "state", "next_state"
_KNOWN_CONNECTORS = {  # RLlib's own, which change no number, or whose work is done here
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AddStatesFromEpisodesToBatch"),
    *("BatchIndividualItems", "NumpyToTensor", "FlattenObservations", "MeanStdFilter", "GetActions"),
    *("TensorToNumpy", "UnBatchToIndividualItems", "RemoveSingleTsTimeRankFromBatch"),
    *("NormalizeAndClipActions", "ListifyDataForVectorEnv"),
}


def _name(first: str, path: Sequence[Any]) -> str:
    return ".".join([first, *map(str, path)])


class _PlainMeans(torch.overrides.TorchFunctionMode):
    """ONNX has no `nanmean`, which RLlib's DQN takes of values that are all finite."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (Tensor.mean if function is Tensor.nanmean else function)(*args, **(kwargs or {}))


class Standalone(torch.nn.Module):
    """Takes a tensor for each of `inputs`, and returns one for each of `outputs`. A state starts as zeros."""

    def __init__(self, policy: Any, space_map: SpaceMap, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.module, self._map, self._config = policy.module.eval(), space_map, config
        connectors = getattr(policy, "connectors", ())
        if others := [
            type(each).__name__ for each in connectors if type(each).__name__ not in _KNOWN_CONNECTORS
        ]:
            raise InputError(f"the policy needs the connector {others[0]}, which ONNX cannot hold")
        filters = [each for each in connectors if isinstance(each, MeanStdFilter)]
        if not all(isinstance(each.input_observation_space, spaces.Box) for each in filters):
            raise InputError(
                "a MeanStdFilter can be exported only on a Box, so put FlattenObservations before it"
            )
        self._filters = [
            [torch.tensor(np.ravel(part)).float() for part in filter_of(each)] for each in filters
        ]
        self._states = States(self.module) if self.module.is_stateful() else None
        self._frame = space_map.observation_space.shape[0] // space_map.frames
        self._kept = self._frame * (space_map.frames - 1)

        self.inputs: dict[str, Any] = {_name("observation", path): part for path, part in space_map.inputs}
        self.outputs: dict[str, Any] = {
            _name("action", path): part for path, part in parts_of(space_map.actions.own)
        }
        if space_map.appended_mask == 0:
            self.inputs[MASK] = spaces.MultiBinary(sum(space_map.actions.sizes))
        if size := self._kept + (len(self._states.initial) if self._states else 0):
            self.inputs[STATE] = self.outputs[NEXT_STATE] = spaces.Box(-np.inf, np.inf, (size,))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        seen, kept = self._features(tensors, given.get(MASK)), []
        if self._kept:
            seen = torch.cat([given[STATE][:, : self._kept], seen], 1)
            kept.append(seen[:, self._frame :])
        for mean, deviation, limit in self._filters:
            seen = torch.clamp((seen - mean) / deviation, -limit, limit)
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
        flags = torch.maximum(flags, 1 - flags.amax(1, keepdim=True))  # nothing allowed stands for anything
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
        is_own = self.module.action_space == self._map.actions.own
        return torch.tensor(0 if is_own else choices_of(part)[0]).long()

    def _in_bounds(self, space: Any, values: Tensor) -> Tensor:
        """As RLlib's connectors leave an action."""
        values = values.reshape(-1, math.prod(space.shape)).float()
        if not isinstance(space, spaces.Box):
            return values
        low, high = (torch.tensor(bound.ravel()).float() for bound in (space.low, space.high))
        if self._config.get("normalize_actions", True):
            return (
                torch.clamp(low + (values + 1) * (high - low) / 2, low, high)
                if space.is_bounded()
                else values
            )
        return torch.clamp(values, low, high) if self._config.get("clip_actions") else values
