"""A Hugging Face model that reads nodes of a prefix tree, as one sequence without padding.

The model's own forward pass runs. Only attention is ours, and layers that a pass does not need are skipped.
"""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from rllib_envs.core.compiled import Array
from rllib_envs.grpo.loading import decoder_layers, transformers
from rllib_envs.grpo.prefix_tree import ROOT, Block, PrefixTree

_ATTENTION = "rllib_envs_tree"
_BLOCK = {"cpu": 128, "cuda": 4096}  # a GPU gains more from fewer kernels than it loses on masked keys
_OTHER_ATTENTION = ("softcap", "s_aux", "position_bias")

# It is given a layer's number and the keys and values of the pass's nodes, side by side, with a row for each node.
# It returns a tensor with those of every node that they attend to.
Memory: TypeAlias = Callable[[int, torch.Tensor], torch.Tensor]


class _Attention:
    """This is one block's attention, whose masks all layers share."""

    def __init__(self, block: Block, rows: Array | None, device: torch.device) -> None:
        self.size = len(block.distances)
        self._rows = torch.from_numpy(block.keys if rows is None else rows[block.keys]).to(device)
        self._distances = torch.from_numpy(block.distances).to(device)
        self._masks: dict[tuple[int | None, int], torch.Tensor] = {}

    def __call__(
        self, query: torch.Tensor, known: torch.Tensor, window: int | None, scale: float | None
    ) -> torch.Tensor:
        known = known.index_select(0, self._rows).to(query.dtype).transpose(0, 1)[None]
        keys, values = torch.split(known, [query.shape[-1], known.shape[-1] - query.shape[-1]], -1)
        # Heads that have the same keys are read as more queries of one head, which is faster.
        heads, repeats = keys.shape[1], query.shape[1] // keys.shape[1]
        if (window, repeats) not in self._masks:
            is_hidden = (self._distances < 0) | (self._distances >= (window or len(self._rows)))
            mask = query.new_zeros(is_hidden.shape).masked_fill_(is_hidden, -torch.inf)
            self._masks[window, repeats] = mask.repeat(repeats, 1)
        folded = query.reshape(1, heads, -1, query.shape[-1])
        attended = torch.nn.functional.scaled_dot_product_attention(
            folded, keys, values, self._masks[window, repeats], scale=scale
        )
        return attended.reshape(*query.shape[:3], -1).transpose(1, 2)


@dataclasses.dataclass
class _Pass:
    layers: range
    hidden: torch.Tensor | None  # the latest layer's output; None before the first
    memory: Memory = lambda _, fresh: fresh
    blocks: list[_Attention] = dataclasses.field(default_factory=list)
    columns: list[int] | None = None
    layer: int = 0
    window: int | None = None


_current = contextvars.ContextVar[_Pass]("tree_pass")


def _attend(
    _: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    scaling: float | None = None,
    **others: object,
) -> tuple[torch.Tensor, None]:
    if attention_mask is not None or any(others.get(name) is not None for name in _OTHER_ATTENTION):
        raise NotImplementedError("its attention has a cap, sinks or a bias")
    current = _current.get()
    known = current.memory(current.layer, torch.cat([key[0].transpose(0, 1), value[0].transpose(0, 1)], -1))
    queries = torch.split(query, [block.size for block in current.blocks], 2)
    pairs = zip(current.blocks, queries, strict=True)
    return torch.cat([block(part, known, current.window, scaling) for block, part in pairs], 1), None


def _through_layer(
    forward: Callable[..., torch.Tensor],
    number: int,
    window: int | None,
    hidden_states: torch.Tensor,
    *arguments: object,
    **named: object,
) -> torch.Tensor:
    current = _current.get()
    if current.hidden is None:
        current.hidden = hidden_states
    if number in current.layers:
        current.layer, current.window = number, window
        current.hidden = forward(current.hidden, *arguments, **named)
    return current.hidden


def _through_head(head: torch.nn.Linear, hidden: torch.Tensor) -> torch.Tensor:
    if (columns := _current.get().columns) is None:
        return type(head).forward(head, hidden)
    return torch.nn.functional.linear(
        hidden, head.weight[columns], None if head.bias is None else head.bias[columns]
    )


def _windows(config: Any, count: int) -> list[int | None]:
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * count
    if others := set(kinds) - {"full_attention", "sliding_attention"}:
        raise NotImplementedError(f"it has {min(others)} layers")
    return [window if kind == "sliding_attention" else None for kind in kinds]


class TreeModel:
    """It changes the model that it is given, which then reads only trees. A model that it cannot serve may raise."""

    def __init__(self, model: Any) -> None:
        self._model, self.device = model, model.device
        config, layers, head = (
            model.config.get_text_config(),
            decoder_layers(model),
            model.get_output_embeddings(),
        )
        windows = _windows(config, len(layers))
        if any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
            raise NotImplementedError("its positions depend on the length of its input")
        if not model.is_backend_compatible() or not isinstance(head, torch.nn.Linear):
            raise NotImplementedError("transformers does not let its attention be replaced")
        transformers().AttentionInterface.register(_ATTENTION, _attend)
        model.set_attn_implementation(_ATTENTION)
        for number, (layer, window) in enumerate(zip(layers, windows, strict=True)):
            layer.forward = functools.partial(_through_layer, layer.forward, number, window)
        head.forward = functools.partial(_through_head, head)  # type: ignore[method-assign]

        # One token's keys and values in each layer, and its output, show how to store them.
        self.token_keys: list[torch.Tensor] = []

        def keep(_: int, fresh: torch.Tensor) -> torch.Tensor:
            self.token_keys.append(fresh[0])
            return fresh

        tree = PrefixTree()
        with torch.no_grad():
            self.token_output = self.read(
                tree, tree.paths([tree.below(ROOT, [0])]), range(len(layers)), None, keep
            )[0]
        if len(self.token_keys) != len(layers):
            raise NotImplementedError("its layers do not each attend once")

    def read(
        self,
        tree: PrefixTree,
        nodes: Array,
        layers: range,
        inputs: torch.Tensor | None,
        memory: Memory,
        rows: Array | None = None,
    ) -> torch.Tensor:
        """Runs some layers on nodes in depth-first order, and returns the last one's output for each.

        Args:
            tree: The tree of the nodes.
            nodes: Those to read.
            layers: The numbers of the layers.
            inputs: What the layer before gave, or None to start from the tokens.
            memory: Gives each layer its keys and values.
            rows: Where `memory` has each node, if not at its number.
        """
        blocks = [
            _Attention(each, rows, self.device) for each in tree.blocks(nodes, _BLOCK[self.device.type])
        ]
        current = _Pass(layers, None if inputs is None else inputs[None], memory, blocks)
        tokens, depths = ([column[node] for node in nodes.tolist()] for column in (tree.tokens, tree.depths))
        self._call(self._model.base_model, current, tokens, depths)
        assert current.hidden is not None
        return current.hidden[0]

    def logits(self, outputs: torch.Tensor, columns: list[int] | None) -> torch.Tensor:
        """From the last layer's outputs. The model still applies its own norm, scale or cap."""
        unread = [0] * len(outputs)
        current = _Pass(range(0), outputs[None], columns=columns)
        logits: torch.Tensor = self._call(self._model, current, unread, unread).logits[0]
        return logits

    def _call(self, module: torch.nn.Module, current: _Pass, tokens: list[int], depths: list[int]) -> Any:
        ids, positions = torch.tensor([[tokens], [depths]], device=self.device)
        before = _current.set(current)
        try:
            return module(input_ids=ids, position_ids=positions, use_cache=False)
        finally:
            _current.reset(before)
