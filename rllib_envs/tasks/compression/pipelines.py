"""A pipeline is a transform, a codec and a primer, named by one byte."""

import functools
import itertools

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.compression import transforms
from rllib_envs.tasks.compression.codecs import CODECS
from rllib_envs.tasks.compression.corpus import Document

TRANSFORM_COSTS = {"none": 0, "unwrap": 7, "words": 15, "unwrap+words": 22, "transpose": 4}
PRIMERS = ("none", "prose", "code", "json", "log")
PRIMER_BYTES = 16384

CHOICES = (len(TRANSFORM_COSTS), len(CODECS), len(PRIMERS))
PARTS = np.array(list(itertools.product(*map(range, CHOICES))))  # pipeline -> transform, codec, primer

_PRIMER_COST = np.array([codec.primer_cost for codec in CODECS])[PARTS[:, 1]] * (PARTS[:, 2] > 0)
_FIXED_COST = (
    np.array([*TRANSFORM_COSTS.values()])[PARTS[:, 0]] + np.array([c.cost for c in CODECS])[PARTS[:, 1]]
)


def costs(lengths: Array) -> Array:
    """The cost of every pipeline, one row per length of text."""
    return np.asarray(_FIXED_COST + _PRIMER_COST * PRIMER_BYTES / lengths[:, None])


class Pipelines:
    """Every pipeline, with the primers and the dictionary that `documents` give."""

    def __init__(self, documents: list[Document]) -> None:
        self.dictionary = transforms.Dictionary(document.data[: 1 << 16] for document in documents)
        self._primers = [_primer([d.data for d in documents if d.kind == kind]) for kind in PRIMERS]
        # A primer that is empty, or that the codec ignores, gives the unprimed pipeline's size.
        primed = (_PRIMER_COST > 0) & np.array([bool(primer) for primer in self._primers])[PARTS[:, 2]]
        self.equivalent = np.arange(len(PARTS)) - np.where(primed, 0, PARTS[:, 2])
        # Pipelines are tried many at a time on one text, and always with the same few primers.
        self._transformed = functools.lru_cache(maxsize=128)(self._transform)

    def compress(self, data: bytes, pipeline: int) -> bytes:
        transform, codec, primer = PARTS[pipeline].tolist()
        packed = CODECS[codec].compress(self._transformed(transform, data), self._primer(transform, primer))
        return bytes([pipeline]) + packed

    def decompress(self, packed: bytes) -> bytes:
        transform, codec, primer = PARTS[packed[0]].tolist()
        data = CODECS[codec].decompress(packed[1:], self._primer(transform, primer))
        for _, undo in reversed(self._steps(transform)):
            data = undo(data)
        return data

    def _primer(self, transform: int, primer: int) -> bytes:
        text = self._primers[primer]
        return self._transformed(transform, text) if text else b""

    def _transform(self, transform: int, data: bytes) -> bytes:
        for apply, _ in self._steps(transform):
            data = apply(data)
        return data

    def _steps(self, transform: int) -> list[tuple[transforms.Rewrite, transforms.Rewrite]]:
        steps: dict[str, tuple[transforms.Rewrite, transforms.Rewrite]] = {
            "unwrap": (transforms.unwrap, transforms.rewrap),
            "words": (self.dictionary.encode, self.dictionary.decode),
            "transpose": (transforms.transpose, transforms.untranspose),
        }
        return [steps[name] for name in list(TRANSFORM_COSTS)[transform].split("+") if name != "none"]


def _primer(texts: list[bytes]) -> bytes:
    """Each text gives an even share from its middle. What a short one leaves goes to the longer ones."""
    primer = b""
    for position, text in enumerate(sorted(texts[:16], key=len)):
        share = (PRIMER_BYTES - len(primer)) // (len(texts[:16]) - position)
        primer += text[max(len(text) - share, 0) // 2 :][:share]
    return primer
