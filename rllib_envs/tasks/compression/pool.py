"""A corpus's fixed excerpts, and their size under each pipeline, measured on first use."""

import contextlib
import functools
import hashlib
import os
import random
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.compression import codecs, pipelines
from rllib_envs.tasks.compression.corpus import SPLITS, Corpus, Document, load_corpus
from rllib_envs.tasks.compression.features import text_features
from rllib_envs.utils.cache import built_once
from rllib_envs.utils.errors import InputError

MIN_BUDGET, MAX_BUDGET = 4.0, 128.0
SHORTEST, LONGEST = 1024, 16384
EXCERPTS = {"train": 256, "validation": 48, "test": 96}
EXCERPTS_PER_FILE = 4

_CACHE_VERSION = 1


class Pool:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        # A primer would flatter the files it was cut from, so those give no excerpts.
        reserved = corpus.splits["train"][3::4]
        self.pipelines = pipelines.Pipelines(reserved)
        self.texts: list[bytes] = []
        self.documents: list[Document] = []
        self._ranges = {}
        for split in SPLITS:
            files = [
                file
                for position, file in enumerate(corpus.splits[split])
                if split != "train" or position % 4 < 3
            ]
            files.sort(key=lambda file: file.digest)
            count = min(EXCERPTS[split], EXCERPTS_PER_FILE * len(files))
            self._ranges[split] = range(len(self.texts), len(self.texts) + count)
            for number in range(count):
                self.documents.append(files[number % len(files)])
                self.texts.append(_excerpt(self.documents[-1], number))

        self.lengths = np.array([len(text) for text in self.texts])
        self.costs = pipelines.costs(self.lengths)
        self.baselines = np.array([codecs.baseline_sizes(text) for text in self.texts])
        pairs = zip(self.texts, self.baselines, strict=True)
        self.features = np.array(
            [text_features(text, sizes, self.pipelines.dictionary) for text, sizes in pairs]
        )
        self._sizes = self._shared_table()

    def __reduce__(self) -> tuple[Callable[[Corpus], "Pool"], tuple[Corpus]]:
        return pool_of, (self.corpus,)

    def texts_in(self, split: str, most: Mapping[str, int] = EXCERPTS) -> Array:
        self.corpus.split(split)  # refuses an empty one
        splits = SPLITS if split == "all" else [split]
        return np.array([text for each in splits for text in self._ranges[each][: most[each]]])

    def sizes(self, texts: Array, chosen: Array) -> Array:
        """The compressed size of each text under the pipeline beside it."""
        chosen = self.pipelines.equivalent[chosen]
        unknown = self._sizes[texts, chosen] == 0
        for text, pipeline in sorted(
            set(zip(texts[unknown].tolist(), chosen[unknown].tolist(), strict=True))
        ):
            self._sizes[text, pipeline] = len(self.pipelines.compress(self.texts[text], pipeline))
        return np.asarray(self._sizes[texts, chosen])

    def all_sizes(self, texts: Array) -> Array:
        """One row per text, with infinity for pipelines that no budget affords."""
        distinct, rows = np.unique(texts, return_inverse=True)
        table = np.full((len(distinct), len(pipelines.PARTS)), np.inf)
        text, pipeline = np.nonzero(self.costs[distinct] <= MAX_BUDGET)
        table[text, pipeline] = self.sizes(distinct[text], pipeline)
        return np.asarray(table[rows])

    def measure(self, texts: Array) -> Iterator[None]:
        """Fill their rows of the table on every core, yielding once per text."""
        threads = ThreadPoolExecutor(os.cpu_count())
        try:
            for _ in threads.map(self.all_sizes, texts[:, None]):
                yield
        finally:
            threads.shutdown(cancel_futures=True)

    def _shared_table(self) -> Array:
        """Every process maps one file of sizes, where 0 is unknown. Writers always agree, so none locks it."""
        shape = (len(self.texts), len(pipelines.PARTS))
        identity = repr(
            (self.corpus.fingerprint, codecs.VERSIONS, shape, [d.kind for d in self.corpus.documents])
        )
        name = f"sizes-v{_CACHE_VERSION}-{hashlib.sha256(identity.encode()).hexdigest()[:24]}"

        def write_zeros(folder: Path) -> None:
            # They are really written, since a full disk would crash a write to a sparse map.
            (folder / "sizes").write_bytes(bytes(4 * shape[0] * shape[1]))

        # Without a writable cache, each process measures for itself.
        with contextlib.suppress(OSError, InputError):
            return np.asarray(np.memmap(built_once(name, write_zeros) / "sizes", np.int32, "r+", shape=shape))
        return np.zeros(shape, np.int32)


def _excerpt(document: Document, number: int) -> bytes:
    rng = random.Random(document.digest + number.to_bytes(4, "big"))
    data = document.data
    length = int(SHORTEST * (LONGEST / SHORTEST) ** rng.random())
    start = int(rng.random() * max(len(data) - length, 0))
    start = data.rfind(b"\n", max(start - 200, 0), start) + 1 or start  # from a line's start, if one is near
    return data[start : start + length].decode(errors="ignore").encode()


@functools.lru_cache(maxsize=4)
def pool_of(corpus: Corpus) -> Pool:
    return Pool(corpus)


def load_pool(folder: Path | None) -> Pool:
    return pool_of(load_corpus(folder))
