"""An engine that computes each shared prefix once, in sampling and in learning.

In learning, a prefix that several micro-batches share is read without gradients, and only its keys and values are
kept. The micro-batches add up their gradients with respect to those. The prefix is then read again, from its end
backwards, to pass them on. This is gradient checkpointing along the sequence, so it bounds a long prompt too.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from rllib_envs.core.compiled import Array
from rllib_envs.grpo.cache import Cache, CacheSettings
from rllib_envs.grpo.engine import Engine
from rllib_envs.grpo.loading import sharing_weights
from rllib_envs.grpo.samples import Generation, Sample, Tokens, choose, columns_for, shared_length
from rllib_envs.grpo.tree_model import TreeModel

_TOKENS_AT_ONCE = {"cpu": 512, "cuda": 8192}  # in a pass without gradients
_TOKENS_AHEAD, _KEPT_GUESSES = 8, 100_000

_caches = weakref.WeakKeyDictionary[torch.nn.Module, Cache]()  # by the frozen model


class _Checkpoint:
    """These nodes are read without gradients for now, and the gradients of their keys and values are summed."""

    def __init__(self, nodes: Array) -> None:
        self.nodes, self._sorted = nodes, np.sort(nodes)
        self.gradients: dict[int, torch.Tensor] = {}  # by layer

    def rows(self, nodes: Array) -> torch.Tensor:
        return torch.from_numpy(np.searchsorted(self._sorted, nodes))

    def add(self, layer: int, rows: torch.Tensor, gradient: torch.Tensor) -> None:
        if layer not in self.gradients:
            self.gradients[layer] = gradient.new_zeros((len(self.nodes), *gradient.shape[1:]))
        self.gradients[layer].index_add_(0, rows.to(gradient.device), gradient)


class SharingEngine(Engine):
    def __init__(self, model: Any, padding: int, settings: CacheSettings, frozen: torch.nn.Module) -> None:
        """Engines with the same `frozen` model and settings share their cache."""
        super().__init__(model, padding)
        self._model = TreeModel(model)
        if frozen not in _caches or _caches[frozen].settings != settings:
            _caches[frozen] = Cache(self._model, settings)
        self.cache = _caches[frozen]
        self._frozen = range(settings.frozen_layers)
        self._adapted = range(settings.frozen_layers, len(self.cache.keys))
        self._checkpoint: _Checkpoint | None = None  # while `micro_batches` runs
        self._guesses: dict[Tokens, int] = {}

    @torch.no_grad()
    def write(self, generations: Sequence[Generation], temperature: float, max_tokens: int) -> None:
        self.cache.use(self.adapter)
        batch, size, before = list[Generation](), 0, Tokens()
        # The batches are small enough for an empty cache. A grammar's replies have most tokens in common.
        for generation in sorted(generations, key=lambda each: each.sample.prompt):
            prompt = generation.sample.prompt
            if prompt != before or not generation.grammar:
                if size > self.cache.capacity // 2:
                    self._write_batch(batch, temperature)
                    batch, size, before = [], 0, ()
                size += len(prompt) - shared_length(before, prompt) + max_tokens
            batch.append(generation)
            before = prompt
        self._write_batch(batch, temperature)

    def logits(self, samples: Sequence[Sample], columns: list[int] | None) -> torch.Tensor:
        checkpoint = self._checkpoint or _Checkpoint(np.zeros(0, np.int64))
        wanted = self._choice_nodes(samples) if self._checkpoint else self._admit(samples)
        distinct, order = np.unique(wanted, return_inverse=True)
        nodes = self.cache.tree.paths(distinct.tolist())
        self._read_frozen(nodes)
        nodes = nodes[np.isin(nodes, distinct) | ~np.isin(nodes, checkpoint.nodes)]
        outputs, _ = self._read_with_gradients(nodes, checkpoint)
        by_number = np.argsort(nodes)
        rows = by_number[np.searchsorted(nodes[by_number], distinct)]
        self.at_choices = lambda each: each.flatten(0, -2)[rows[order]]
        return self._model.logits(outputs[rows], columns)[order]

    def micro_batches(self, samples: Sequence[Sample], tokens: int) -> Iterator[list[Sample]]:
        """A token that samples share counts once. Call `backward` on each batch before taking the next."""
        for load in _cut(sorted(samples, key=Sample.sequence), self.cache.capacity):
            batches = list(_cut(load, tokens))
            self._checkpoint = checkpoint = self._checkpoint_for(batches, tokens)
            try:
                yield from batches
            finally:
                self._checkpoint = None
            self._pass_on(checkpoint, tokens)

    # Sampling.

    def _write_batch(self, generations: Sequence[Generation], temperature: float) -> None:
        """Each reply goes on until it meets a token that is not cached. Those are then read together."""
        cache, nodes, was_cleared = self.cache, self._last_nodes(generations), False
        while nodes:
            if not was_cleared and cache.clear_if_full():
                nodes, was_cleared = self._last_nodes(nodes), True
            cache.grow()
            ready = [each for each, node in nodes.items() if cache.has_input[node]]
            if not ready:
                self._read([self._guessed(each, node, temperature) for each, node in nodes.items()])
                continue
            distinct, order = np.unique([nodes[generation] for generation in ready], return_inverse=True)
            self._read(distinct[~cache.has_output[distinct]].tolist())
            columns = columns_for([generation.allowed for generation in ready])
            choose(ready, self._model.logits(cache.outputs[distinct], columns)[order], columns, temperature)
            for generation in ready:
                tokens, place = generation.sample.tokens, generation.sample.choices[-1]
                if not temperature and len(self._guesses) < _KEPT_GUESSES:
                    self._guesses[tuple(tokens[max(place - 3, 0) : place])] = tokens[place]
                if generation.is_done:
                    del nodes[generation]
                else:
                    nodes[generation] = cache.tree.below(nodes[generation], tokens[place:])

    def _last_nodes(self, generations: Iterable[Generation]) -> dict[Generation, int]:
        tree, unfinished = self.cache.tree, (each for each in generations if not each.is_done)
        return {each: tree.below(tree.node_of(each.sample.prompt), each.sample.tokens) for each in unfinished}

    def _guessed(self, generation: Generation, node: int, temperature: float) -> int:
        """A greedy reply may go on as others did, and a pass over a few more tokens costs little more."""
        tokens = generation.sample.tokens[-3:]
        for _ in range(0 if temperature or generation.grammar else min(_TOKENS_AHEAD, generation.room - 1)):
            if (guess := self._guesses.get(tuple(tokens[-3:]))) is None:
                break
            node, tokens = self.cache.tree.below(node, [guess]), [*tokens, guess]
        return node

    # Learning.

    def _choice_nodes(self, samples: Sequence[Sample]) -> list[int]:
        """Returns the node before each choice."""
        tree, wanted = self.cache.tree, []
        for sample in samples:
            node, read = tree.node_of(sample.prompt), 0
            for place in sample.choices:
                node, read = tree.below(node, sample.tokens[read:place]), place
                wanted.append(node)
        return wanted

    def _admit(self, samples: Sequence[Sample]) -> list[int]:
        """Makes room for the samples in the cache, and returns the node before each choice."""
        self.cache.use(self.adapter)
        wanted = self._choice_nodes(samples)
        if self.cache.clear_if_full():
            wanted = self._choice_nodes(samples)
        self.cache.grow()
        return wanted

    def _checkpoint_for(self, batches: Sequence[Sequence[Sample]], tokens: int) -> _Checkpoint:
        """Reads what two batches share, and the start of a sample that is too long for one."""
        wanted = self._admit([sample for batch in batches for sample in batch])
        tree = self.cache.tree
        self._read_frozen(nodes := tree.paths(wanted))
        if not self.cache.settings.has_frozen_keys:
            firsts, lasts = ([batch[place].sequence() for batch in batches] for place in (0, -1))
            shared = [
                last[: shared_length(last, first)] for last, first in zip(lasts, firsts[1:], strict=False)
            ]
            nodes = tree.paths(map(tree.node_of, [*shared, *(first[:-tokens] for first in firsts)]))
        self._read_adapted(nodes[~self.cache.has_keys[nodes]])
        return _Checkpoint(nodes)

    def _read_with_gradients(
        self, nodes: Array, checkpoint: _Checkpoint
    ) -> tuple[torch.Tensor, dict[int, torch.Tensor]]:
        """Returns the nodes' outputs, and their keys and values by layer. Others' are taken from the checkpoint."""
        cache, fresh_keys = self.cache, dict[int, torch.Tensor]()
        others = np.setdiff1d(cache.tree.paths(nodes.tolist()), nodes)
        rows, places = np.zeros(len(cache.tree), np.int64), checkpoint.rows(others)
        rows[np.concatenate([others, nodes])] = np.arange(len(others) + len(nodes))

        def memory(layer: int, fresh: torch.Tensor) -> torch.Tensor:
            stored = cache.keys[layer][others]
            if fresh.requires_grad:
                fresh_keys[layer] = fresh
                add = functools.partial(checkpoint.add, layer, places)
                stored.requires_grad_().register_hook(add)  # type: ignore[no-untyped-call]
            return torch.cat([stored, fresh])

        inputs = cache.inputs[nodes] if self._frozen else None
        return self._model.read(cache.tree, nodes, self._adapted, inputs, memory, rows), fresh_keys

    def _pass_on(self, checkpoint: _Checkpoint, tokens: int) -> None:
        """Goes backwards, so that a node's gradient is whole before it is passed on."""
        for nodes in _pieces(checkpoint.nodes, tokens)[::-1] if checkpoint.gradients else ():
            _, keys = self._read_with_gradients(nodes, checkpoint)
            rows = checkpoint.rows(nodes)
            torch.autograd.backward(
                list(keys.values()), [checkpoint.gradients[layer][rows] for layer in keys]
            )

    # Reading without gradients, into the cache.

    def _read(self, ends: Sequence[int]) -> None:
        """Computes the outputs of these nodes."""
        cache = self.cache
        cache.grow()
        self._read_frozen(nodes := cache.tree.paths(ends))
        self._read_adapted(nodes[~cache.has_keys[nodes] | np.isin(nodes, ends) & ~cache.has_output[nodes]])

    @torch.no_grad()
    def _read_frozen(self, nodes: Array) -> None:
        cache = self.cache
        for piece in _pieces(nodes[~cache.has_input[nodes]], _TOKENS_AT_ONCE[self._model.device.type]):
            if self._frozen:
                cache.inputs[piece] = self._model.read(
                    cache.tree, piece, self._frozen, None, self._storing(piece)
                )
            cache.has_input[piece] = True

    @torch.no_grad()
    def _read_adapted(self, nodes: Array) -> None:
        cache = self.cache
        for piece in _pieces(nodes, _TOKENS_AT_ONCE[self._model.device.type]):
            inputs = cache.inputs[piece] if self._frozen else None
            cache.outputs[piece] = self._model.read(
                cache.tree, piece, self._adapted, inputs, self._storing(piece)
            )
            cache.has_keys[piece] = cache.has_output[piece] = True

    def _storing(self, nodes: Array) -> Callable[[int, torch.Tensor], torch.Tensor]:
        places, keys = torch.from_numpy(nodes).to(self._model.device), self.cache.keys
        return lambda layer, fresh: keys[layer].index_copy_(0, places, fresh.to(keys[layer].dtype))


def _pieces(nodes: Array, size: int) -> list[Array]:
    return np.array_split(nodes, -(-len(nodes) // size)) if len(nodes) else []


def _cut(samples: Sequence[Sample], tokens: int) -> Iterator[list[Sample]]:
    """Cuts sorted samples into batches, where they have least in common."""
    sequences = [sample.sequence() for sample in samples]
    shared = [0, *itertools.starmap(shared_length, itertools.pairwise(sequences))]
    # A row of logits for every token is as large as many tokens' activations.
    sizes = [
        max(len(sequence) - common, sample.allowed.count(None))
        for sample, sequence, common in zip(samples, sequences, shared, strict=False)
    ]
    totals, start = np.cumsum([0, *sizes]), 0
    while start < len(samples):
        half, end = np.searchsorted(totals, totals[start] + [tokens // 2, tokens], "right").tolist()
        ends = range(max(end - 1, start + 1), max(half - 1, start), -1) or [max(end - 1, start + 1)]
        end = min(ends, key=lambda place: shared[place] if place < len(samples) else -1)
        yield list(samples[start:end])
        start = end


def why_unshared(model: Any, settings: CacheSettings) -> str | None:
    """Tries a copy of the model on two sequences that begin alike, beside its own forward pass."""
    samples = [Sample((5, 6, 7, 8), [token, 9, 2], [0, 1, 2], [None] * 3) for token in (3, 4)]
    with torch.no_grad():
        expected, copy = Engine(model, 0).logits(samples, None).float(), sharing_weights(model)
        try:
            engine = SharingEngine(copy, 0, settings, copy)
            logits = torch.cat([engine.logits(batch, None) for batch in engine.micro_batches(samples, 2)])
        except NotImplementedError as error:
            return str(error)
        except Exception as error:  # any architecture may be tried, and raises what it likes
            return f"its layers raise {type(error).__name__} on a tree of tokens"
    tolerance = 3e-3 if model.dtype == torch.float32 else 0.05
    is_same = logits.shape == expected.shape and (logits - expected).norm() <= tolerance * expected.norm()
    return None if is_same else "it gives other logits on a tree of tokens"
