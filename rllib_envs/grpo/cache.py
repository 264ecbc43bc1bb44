"""What a model has made of the nodes of a prefix tree."""

import dataclasses

import numpy as np
import torch

from rllib_envs.grpo.prefix_tree import PrefixTree
from rllib_envs.grpo.tree_model import TreeModel

_DEFAULT_TOKENS = {"cpu": 16_384, "cuda": 65_536}


@dataclasses.dataclass(frozen=True)
class CacheSettings:
    frozen_layers: int = 0  # below the adapter
    has_frozen_keys: bool = False  # if the adapter comes after the last attention
    mebibytes: int = 0


class Cache:
    """A process's runners and learner share one. It starts afresh when it is full."""

    def __init__(self, model: TreeModel, settings: CacheSettings) -> None:
        self.settings, self.tree = settings, PrefixTree()
        self._adapter: object = None

        def empty(like: torch.Tensor, is_narrow: bool = False) -> torch.Tensor:
            dtype = torch.float16 if is_narrow and like.dtype == torch.float32 else like.dtype
            return like.new_empty((0, *like.shape), dtype=dtype)

        # Each layer's keys and values. The frozen layers' can last the whole run, so a set size holds them in 16 bits.
        self.keys = [
            empty(each, layer < settings.frozen_layers and settings.mebibytes > 0)
            for layer, each in enumerate(model.token_keys)
        ]
        self.inputs = empty(model.token_output)  # of the first adapted layer, if there are frozen ones
        self.outputs = empty(model.token_output)  # of the last layer
        self.has_input, self.has_keys, self.has_output = np.zeros((3, 0), np.bool_)
        size = sum(each.shape[1:].numel() * each.itemsize for each in self.tensors)
        self.capacity = max((settings.mebibytes << 20) // size, 1)
        if not settings.mebibytes:
            self.capacity = _DEFAULT_TOKENS[model.device.type]

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [*self.keys, self.inputs, self.outputs]

    def use(self, adapter: object) -> None:
        """Forgets what depends on another adapter's weights."""
        if adapter == self._adapter:
            return
        self._adapter, self.has_output[:] = adapter, False
        self.has_keys &= self.settings.has_frozen_keys
        if not (self.settings.frozen_layers or self.settings.has_frozen_keys):
            self._clear()

    def clear_if_full(self) -> bool:
        if is_full := len(self.tree) > self.capacity:
            self._clear()
        return is_full

    def grow(self) -> None:
        """Makes room for the whole tree. Only a batch that is larger than the capacity takes it past that."""
        if (needed := len(self.tree)) > len(self.has_input):
            self._resize(min(4 * needed, self.capacity) if needed <= self.capacity else needed * 5 // 4)

    def _clear(self) -> None:
        self.tree = PrefixTree()
        self.has_input[:] = self.has_keys[:] = self.has_output[:] = False
        if len(self.has_input) > self.capacity:
            self._resize(0)

    def _resize(self, nodes: int) -> None:
        kept = min(nodes, len(self.has_input))
        for tensor in self.tensors:
            resized = tensor.new_empty((nodes, *tensor.shape[1:]))
            resized[:kept] = tensor[:kept]
            tensor.data = resized
        flags = np.stack([self.has_input, self.has_keys, self.has_output])[:, :kept]
        self.has_input, self.has_keys, self.has_output = np.pad(flags, ((0, 0), (0, nodes - kept)))
