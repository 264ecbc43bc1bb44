"""Sequences of tokens as a tree, in which what they begin with in common is one path."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from rllib_envs.core.compiled import Array
from rllib_envs.grpo.samples import Tokens

ROOT = -1
_BLOCK = 256  # keys beyond one path's that a block of attention may have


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

    def paths(self, nodes: Iterable[int]) -> list[Array]:
        """From the first token to each node, with neighbours in the tree next to each other."""
        parents, paths = self._parents, []
        for node in set(nodes):
            path = []
            while node != ROOT:
                path.append(node)
                node = parents[node]
            paths.append(path[::-1])
        return [np.array(path) for path in sorted(paths)]


@dataclasses.dataclass(frozen=True)
class Block:
    """Some nodes, the nodes that they attend to, and which of them each can see."""

    queries: torch.Tensor
    keys: torch.Tensor
    mask: torch.Tensor


def blocks_of(
    paths: Sequence[Array], is_due: Array, query_rows: Array, key_rows: Array | None, like: torch.Tensor
) -> list[Block]:
    """Attention for each node of the paths that `is_due`. The rows say where each node's vectors are."""
    blocks, is_left = [], is_due.copy()
    for group in _neighbours(paths):
        nodes = np.concatenate(group)
        owners = np.repeat(np.arange(len(group)), [len(path) for path in group])
        keys, first, places = np.unique(nodes, return_index=True, return_inverse=True)
        if not len(due := np.flatnonzero(is_left[keys])):
            continue
        is_left[keys] = False
        is_on_path = np.zeros((len(group), len(keys)), np.bool_)
        is_on_path[owners, places] = True
        sees = is_on_path[owners[first[due]]] & (keys <= keys[due, None])
        queries, seen, mask = (
            torch.from_numpy(each).to(like.device)
            for each in (query_rows[keys[due]], keys if key_rows is None else key_rows[keys], sees)
        )
        blocks.append(Block(queries, seen, like.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)))
    return blocks


def _neighbours(paths: Sequence[Array]) -> Iterator[Sequence[Array]]:
    start = extra = 0
    for end in range(1, len(paths)):
        before, path = paths[end - 1], paths[end]
        length = min(len(before), len(path))
        extra += len(path) - int(np.count_nonzero(before[:length] == path[:length]))
        if extra > _BLOCK:
            yield paths[start:end]
            start, extra = end, 0
    yield paths[start:]
