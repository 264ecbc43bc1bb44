"""Sequences of tokens as a tree, in which what they begin with in common is one path."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.grpo.samples import Tokens

ROOT = -1


@dataclasses.dataclass(frozen=True)
class Block:
    """Some neighbouring nodes that attend together."""

    keys: Array  # these nodes, and all that are above them
    distances: Array  # how far each key is above each of the nodes, and negative if it is not


class PrefixTree:
    """A node is a number, which is above its parent's."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self._parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}
        self._prompts: dict[Tokens, int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def node_of(self, prompt: Tokens) -> int:
        if (node := self._prompts.get(prompt)) is None:
            node = self._prompts[prompt] = self.below(ROOT, prompt)
        return node

    def below(self, node: int, tokens: Iterable[int]) -> int:
        children = self._children
        for token in tokens:
            if (child := children.get((node, token))) is None:
                child = children[node, token] = len(self.tokens)
                self.tokens.append(token)
                self.depths.append(0 if node == ROOT else self.depths[node] + 1)
                self._parents.append(node)
            node = child
        return node

    def paths(self, ends: Iterable[int]) -> Array:
        """These nodes and those above them, each once, in depth-first order."""
        parents, seen, children = self._parents, {ROOT}, collections.defaultdict[int, list[int]](list)
        for node in ends:
            while node not in seen:
                seen.add(node)
                children[parents[node]].append(node)
                node = parents[node]
        order, stack = [], children[ROOT]
        while stack:
            order.append(stack.pop())
            stack += children[order[-1]]
        return np.array(order, np.int64)

    def blocks(self, nodes: Array, size: int) -> Iterator[Block]:
        """Cuts nodes that are in depth-first order into blocks.

        A block has at most `size` nodes, and none is more than `size` keys short of seeing all that come before it.
        """
        keys, queries = dict[int, None](), list[int]()
        for node in nodes.tolist():
            path = self._path_from(keys, node)
            if len(queries) == size or len(keys) + len(path) - 1 - self.depths[node] > size:
                yield self._block(list(keys), queries)
                keys, queries, path = {}, [], self._path_from({}, node)
            keys |= dict.fromkeys(path)
            queries.append(len(keys) - 1)
        yield self._block(list(keys), queries)

    def _path_from(self, known: dict[int, None], node: int) -> list[int]:
        path = []
        while node != ROOT and node not in known:
            path.append(node)
            node = self._parents[node]
        return path[::-1]

    def _block(self, keys: list[int], queries: list[int]) -> Block:
        """In depth-first order, a key is above all that follow it until the first that is no deeper."""
        depths, places = np.array([self.depths[key] for key in keys], np.int32), np.array(queries)[:, None]
        ends = np.full(len(keys), len(keys))
        for fork in np.flatnonzero(np.diff(depths) < 1)[::-1] + 1:
            ends[:fork][depths[:fork] >= depths[fork]] = fork
        is_above = (np.arange(len(keys)) <= places) & (places < ends)
        return Block(np.array(keys), np.where(is_above, depths[places] - depths, -1))
