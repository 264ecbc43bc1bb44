"""An engine for an adapter on the top layers alone. What the frozen layers make of a token is computed once.

The model's own layers run on all the new tokens of a prefix tree as one sequence. Only attention is ours.
"""

import dataclasses
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from rllib_envs.core.compiled import Array
from rllib_envs.grpo.engine import Engine
from rllib_envs.grpo.loading import transformers
from rllib_envs.grpo.prefix_tree import Block, PrefixTree, blocks_of
from rllib_envs.grpo.samples import Generation, Sample, Tokens, choose, columns_for, shared_length

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_ATTENTION = "rllib_envs_tree"
_TOKENS_AT_ONCE = 2048
_FORKS_AHEAD, _TOKENS_AHEAD, _KEPT_GUESSES = 24, 8, 100_000

_Rotations: TypeAlias = tuple[torch.Tensor, torch.Tensor]  # rotary embeddings of the tokens' positions


def why_uncacheable(config: Any) -> str | None:
    if config.model_type not in MODEL_TYPES:
        return f"the cache serves {', '.join(MODEL_TYPES)} models, and not {config.model_type}"
    if getattr(config, "sliding_window", None):
        return "the model has a sliding window"
    if config.rope_parameters["rope_type"] in ("dynamic", "longrope"):
        return "the model's positions depend on the length of its input"
    return "the model is quantised" if getattr(config, "quantization_config", None) else None


@dataclasses.dataclass(frozen=True)
class _Pass:
    blocks: list[Block]
    store: torch.Tensor | None = None  # a layer's keys and values, by node
    nodes: torch.Tensor | None = None  # those of this pass


def _attend(
    _: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    __: None,
    *,
    tree_pass: _Pass,
    scaling: float,
    **___: object,
) -> tuple[torch.Tensor, None]:
    known = torch.stack([key[0], value[0]]).permute(2, 0, 1, 3)
    if tree_pass.store is not None:
        tree_pass.store[tree_pass.nodes] = known.to(tree_pass.store.dtype)
        known = tree_pass.store
    parts = []
    for block in tree_pass.blocks:
        keys, values = known.index_select(0, block.keys).to(query.dtype).permute(1, 2, 0, 3)[:, None]
        parts.append(
            torch.nn.functional.scaled_dot_product_attention(
                query[:, :, block.queries], keys, values, block.mask, scale=scaling, enable_gqa=True
            )
        )
    rows = torch.cat([block.queries for block in tree_pass.blocks])
    return query.new_zeros(query.shape).index_copy(2, rows, torch.cat(parts, 2)).transpose(1, 2), None


class _Layers:
    """The keys, values and outputs of some layers, for the nodes that they have seen."""

    def __init__(self, model: Any, count: int, dtype: torch.dtype) -> None:
        config, width = model.config, model.model.layers[0].self_attn.head_dim
        self._shape = (2, config.num_key_value_heads, width)
        self.stores = [torch.empty((0, *self._shape), dtype=dtype, device=model.device) for _ in range(count)]
        self.outputs = torch.empty(0, config.hidden_size, dtype=model.dtype, device=model.device)
        self.known = np.zeros(0, np.bool_)
        self.bytes_per_node = (
            count * int(np.prod(self._shape)) * dtype.itemsize + config.hidden_size * model.dtype.itemsize
        )

    def resize(self, nodes: int) -> None:
        """Keeps what it holds of the first nodes. A GPU's memory is taken at once, and a CPU's as it is used."""
        if nodes == len(self.known):
            return
        kept = min(nodes, len(self.known)) if self.known.any() else 0

        def resized(tensor: torch.Tensor) -> torch.Tensor:
            other = tensor.new_empty((nodes, *tensor.shape[1:]))
            other[:kept] = tensor[:kept]
            return other

        for place, store in enumerate(self.stores):
            self.stores[place] = resized(store)
        self.outputs = resized(self.outputs)
        self.known = np.append(self.known[:kept], np.zeros(nodes - kept, np.bool_))


class Trunk:
    """All that is cached, which a process's runners and learner share. It starts afresh when it is full."""

    def __init__(self, model: Any, layers: int, mebibytes: int) -> None:
        narrow = torch.float16 if model.dtype == torch.float32 else model.dtype
        self.tree, self.frozen = PrefixTree(), _Layers(model, layers, narrow)
        # With the adapter on the last MLP alone, all attention is frozen too.
        adapted = len(model.model.layers) - layers
        self.top = _Layers(model, adapted, model.dtype) if adapted else self.frozen
        self.top_adapter: object = None  # stands for the weights with which `top` was computed
        self.capacity = max(
            (mebibytes << 20) // sum(part.bytes_per_node for part in {self.frozen, self.top}), 1
        )

    def clear_if_full(self) -> bool:
        if is_full := len(self.tree) > self.capacity:
            self.tree = PrefixTree()
            for part in {self.frozen, self.top}:
                part.known[:] = False
                part.resize(min(len(part.known), self.capacity))
        return is_full


_trunks: weakref.WeakKeyDictionary[torch.nn.Module, dict[tuple[int, int], Trunk]] = (
    weakref.WeakKeyDictionary()
)


def trunk_of(frozen_model: torch.nn.Module, layers: int, mebibytes: int) -> Trunk:
    trunks = _trunks.setdefault(frozen_model, {})
    if (layers, mebibytes) not in trunks:
        trunks.clear()
        trunks[layers, mebibytes] = Trunk(frozen_model, layers, mebibytes)
    return trunks[layers, mebibytes]


class CachedEngine(Engine):
    def __init__(self, model: Any, padding: int, trunk: Trunk) -> None:
        super().__init__(model, padding)
        transformers().AttentionInterface.register(_ATTENTION, _attend)
        model.set_attn_implementation(_ATTENTION)
        self._trunk, self._adapter, count = trunk, object(), len(trunk.frozen.stores)
        self._frozen, self._adapted = model.model.layers[:count], model.model.layers[count:]
        self._last, self._top = model.model.layers[-1], trunk.top
        self._guesses: dict[Tokens, int] = {}

    @property
    def _tree(self) -> PrefixTree:
        return self._trunk.tree

    def forget_adapter(self) -> None:
        self._adapter = object()

    @torch.no_grad()
    def write(self, generations: Sequence[Generation], temperature: float, max_tokens: int) -> None:
        if self._adapted and self._trunk.top_adapter is not self._adapter:
            self._top.known[:], self._trunk.top_adapter = False, self._adapter
        batch, size, before = list[Generation](), 0, Tokens()
        # The batches are small enough for an empty cache. A grammar's replies have most tokens in common.
        for generation in sorted(generations, key=lambda each: each.sample.prompt):
            prompt = generation.sample.prompt
            if prompt != before or not generation.grammar:
                if size > self._trunk.capacity // 4:
                    self._write_batch(batch, temperature)
                    batch, size, before = [], 0, ()
                size += len(prompt) - shared_length(before, prompt) + max_tokens
            batch.append(generation)
            before = prompt
        self._write_batch(batch, temperature)

    def logits(self, samples: Sequence[Sample], columns: list[int] | None) -> torch.Tensor:
        wanted, ends = self._choice_nodes(samples)
        if self._trunk.clear_if_full():
            wanted, ends = self._choice_nodes(samples)
        distinct, order = np.unique(wanted, return_inverse=True)
        with torch.no_grad():
            self._compute(self._trunk.frozen, ends)
        hidden = (
            self._attended(self._tree.paths(ends), distinct) if self._adapted else self._top.outputs[distinct]
        )
        self.at_choices = lambda each: each[order]
        return self._head(hidden, columns)[order]

    def _choice_nodes(self, samples: Sequence[Sample]) -> tuple[list[int], list[int]]:
        """Returns the node before each choice, and the last of them for each sample."""
        tree, wanted, ends = self._tree, [], []
        for sample in samples:
            node, read = tree.node_of(sample.prompt), 0
            for place in sample.choices:
                node, read = tree.below(node, sample.tokens[read:place]), place
                wanted.append(node)
            ends.append(node)
        return wanted, ends

    def _attended(self, paths: Sequence[Array], wanted: Array) -> torch.Tensor:
        """Runs the adapted layers with gradients, and returns their outputs at the wanted nodes."""
        nodes = np.unique(np.concatenate(paths))
        rows, is_wanted = np.zeros(len(self._tree), np.int64), np.zeros(len(self._tree), np.bool_)
        rows[nodes], is_wanted[wanted] = np.arange(len(nodes)), True
        hidden = self._trunk.frozen.outputs[nodes][None]
        positions = self._positions(hidden, nodes)
        # Of the last layer, the other tokens give only their keys and values.
        blocks = [blocks_of(paths, is_wanted, rows, rows, hidden)]
        if earlier := len(self._adapted) - 1:
            blocks[:0] = [blocks_of(paths, np.ones_like(is_wanted), rows, rows, hidden)] * earlier
        for layer, layer_blocks in zip(self._adapted, blocks, strict=True):
            hidden = self._through(layer, hidden, positions, _Pass(layer_blocks))
        return hidden[0, rows[wanted]]

    def micro_batches(self, samples: Sequence[Sample], tokens: int) -> Iterator[list[Sample]]:
        """A token that samples share counts once."""
        batch, size, before = list[Sample](), 0, Tokens()
        for sequence, sample in sorted(
            ((each.sequence(), each) for each in samples), key=lambda pair: pair[0]
        ):
            new = 0 if sequence == before else len(sequence) - shared_length(before, sequence)
            # A row of logits for every token is as large as many tokens' activations.
            new = max(new, sample.allowed.count(None))
            if batch and size + new > min(tokens, self._trunk.capacity):
                yield batch
                batch, size, new = [], 0, len(sequence)
            batch.append(sample)
            size, before = size + new, sequence
        yield from [batch] if batch else ()

    def _last_nodes(self, generations: Iterable[Generation]) -> dict[Generation, int]:
        tree, unfinished = self._tree, (each for each in generations if not each.is_done)
        return {each: tree.below(tree.node_of(each.sample.prompt), each.sample.tokens) for each in unfinished}

    def _write_batch(self, generations: Sequence[Generation], temperature: float) -> None:
        """Each reply goes on until it meets a token that is not cached. Those are then computed together."""
        frozen, nodes, was_cleared = self._trunk.frozen, self._last_nodes(generations), False
        while nodes:
            ready = [each for each, node in nodes.items() if node < len(frozen.known) and frozen.known[node]]
            if not ready:
                ahead = {end for each, node in nodes.items() for end in self._ahead(each, node, temperature)}
                if not was_cleared and self._trunk.clear_if_full():
                    nodes, was_cleared = self._last_nodes(nodes), True
                else:
                    self._compute(frozen, list(ahead))
                continue
            distinct, order = np.unique([nodes[generation] for generation in ready], return_inverse=True)
            self._compute(self._top, distinct.tolist())
            columns = columns_for([generation.allowed for generation in ready])
            choose(ready, self._head(self._top.outputs[distinct], columns)[order], columns, temperature)
            for generation in ready:
                tokens, place = generation.sample.tokens, generation.sample.choices[-1]
                if not temperature and len(self._guesses) < _KEPT_GUESSES:
                    self._guesses[tuple(tokens[max(place - 3, 0) : place])] = tokens[place]
                if generation.is_done:
                    del nodes[generation]
                else:
                    nodes[generation] = self._tree.below(nodes[generation], tokens[place:])

    def _ahead(self, generation: Generation, node: int, temperature: float) -> list[int]:
        """Guesses which nodes will be needed next, since a pass over a few more tokens costs little more."""
        if generation.grammar:
            ends, forks = [node], [(node, generation.grammar)]
            for above, grammar in forks:  # choices that follow at once, as the digits of a number do
                for token, rest in grammar.after.items():
                    if rest.allowed and not rest.forced and len(ends) < _FORKS_AHEAD:
                        ends.append(self._tree.below(above, [token]))
                        forks.append((ends[-1], rest))
            return ends
        tokens = generation.sample.tokens[-3:]
        for _ in range(0 if temperature else _TOKENS_AHEAD):  # as greedy replies went on before
            if (guess := self._guesses.get(tuple(tokens[-3:]))) is None:
                break
            node, tokens = self._tree.below(node, [guess]), [*tokens, guess]
        return [node]

    def _compute(self, layers: _Layers, ends: Sequence[int]) -> None:
        """Fills in these nodes and those above them, where the layers have not seen them."""
        if (needed := max(ends) + 1) > len(layers.known):
            # Only a batch that is larger than the whole cache takes it past its capacity, until it is cleared.
            layers.resize(self._trunk.capacity if needed <= self._trunk.capacity else needed * 5 // 4)
        paths = self._tree.paths(end for end in ends if not layers.known[end])
        is_due, batch, size = np.zeros(len(self._tree), np.bool_), [], 0
        for path in paths:
            if len(new := path[~(layers.known[path] | is_due[path])]):
                is_due[new], size = True, size + len(new)
                batch.append(path)
            if size > _TOKENS_AT_ONCE or (size and path is paths[-1]):
                self._run(layers, batch, is_due)
                is_due[:], batch, size = False, [], 0

    def _run(self, layers: _Layers, paths: Sequence[Array], is_due: Array) -> None:
        nodes, is_frozen = np.flatnonzero(is_due), layers is self._trunk.frozen
        if is_frozen:
            tokens = torch.tensor([[self._tree.tokens[node] for node in nodes]], device=self.model.device)
            hidden = self.model.model.embed_tokens(tokens)
        else:
            hidden = self._trunk.frozen.outputs[nodes][None]
        blocks, positions = (
            blocks_of(paths, is_due, is_due.cumsum() - 1, None, hidden),
            self._positions(hidden, nodes),
        )
        places = torch.from_numpy(nodes).to(hidden.device)
        for layer, store in zip(self._frozen if is_frozen else self._adapted, layers.stores, strict=True):
            hidden = self._through(layer, hidden, positions, _Pass(blocks, store, places))
        layers.outputs[places], layers.known[nodes] = hidden[0], True

    def _through(self, layer: Any, hidden: torch.Tensor, positions: _Rotations, tree_pass: _Pass) -> Any:
        """The last layer's MLP is left to `_head`, since only choices need it."""
        if layer is not self._last:
            return layer(hidden, position_embeddings=positions, tree_pass=tree_pass)
        return (
            hidden + layer.self_attn(layer.input_layernorm(hidden), positions, None, tree_pass=tree_pass)[0]
        )

    def _positions(self, hidden: torch.Tensor, nodes: Array) -> _Rotations:
        depths = torch.tensor([[self._tree.depths[node] for node in nodes]], device=hidden.device)
        cosines, sines = self.model.model.rotary_emb(hidden, depths)
        return cosines, sines

    def _head(self, hidden: torch.Tensor, columns: list[int] | None) -> torch.Tensor:
        weight = self.model.lm_head.weight
        hidden = hidden + self._last.mlp(self._last.post_attention_layernorm(hidden))
        return torch.nn.functional.linear(
            self.model.model.norm(hidden), weight if columns is None else weight[columns]
        )
