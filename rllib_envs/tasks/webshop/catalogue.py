"""A catalogue on disk: memory-mapped, so that every env in every process shares one copy."""

import functools
import itertools
import json
import logging
import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.webshop.analyzer import analyse
from rllib_envs.tasks.webshop.generated import write_catalogue
from rllib_envs.tasks.webshop.indexing import build_index, text_key
from rllib_envs.tasks.webshop.products import Instruction, Product, Sources, find_sources, read_json
from rllib_envs.utils.cache import built_once
from rllib_envs.utils.errors import InputError

INDEX_VERSION = 3
MAX_RESULTS = 50
# The words that the original's reward takes for colours, in the order in which it tries them.
_COLORS = """
    alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy
    camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral
    cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold granite grape graphite
    grass gray green grey heather indigo ivory ivy khaki lavender lemon leopard light lilac lime magenta
    maroon mauve merlot midnight mint mocha multicolor mushroom mustard natural navy nude olive orange
    peach pewter pink plum purple rainbow red rose royal rust sand sapphire seashell silver skull slate
    steel stone stonewash sunflower tan taupe teal tiger turquoise violet walnut wheat white wine yellow
"""


def map_arrays(folder: Path) -> dict[str, Array]:
    return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in folder.glob("[!.]*.npy")}


class Catalogue:
    def __init__(self, sources: Sources, stamp: tuple[object, ...], generated: bool) -> None:
        def build(folder: Path) -> None:
            build_index(sources, folder)
            if sources.stamp() != stamp:
                raise InputError(f"the files in {sources.products.parent} changed while they were being read")

        self.sources, self.generated = sources, generated
        self.folder = built_once(f"webshop-v{INDEX_VERSION}-{derive_seed(stamp):016x}", build)
        if notes := (self.folder / "notes.txt").read_text("utf-8"):
            logging.getLogger("rllib_envs").warning(
                "rllib-envs: of the products in %s, %s.", sources.products, notes
            )
        self.arrays = map_arrays(self.folder)
        self.size = len(self.arrays["ends"])
        with (self.folder / "products").open("rb") as file:
            self._store = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.colors: tuple[str, ...] = tuple(read_json(sources.colors, list) or _COLORS.split())
        self.product = functools.lru_cache(maxsize=8192)(self._read_product)
        self._span = functools.lru_cache(maxsize=1 << 16)(self._find_span)
        self._totals = np.zeros(self.size)
        self.search("")  # loads the compiled search, which would otherwise hold up the first step

    def __reduce__(self) -> tuple[Callable[..., "Catalogue"], tuple[object, ...]]:
        return _open, (self.sources, self.sources.stamp(), self.generated)

    def fingerprint(self) -> str:
        """Of the content, so that it is the same wherever the files are."""
        return f"{derive_seed(self.arrays['digest'].tobytes(), self.colors):016x}"

    def search(self, query: str) -> list[int]:
        """The best matches by BM25, with ties in order of ASIN."""
        edges = itertools.chain.from_iterable(map(self._span, analyse(query)))
        spans, arrays = np.fromiter(edges, np.int64).reshape(-1, 2), self.arrays
        found: list[int] = _best(
            spans, arrays["posting_documents"], arrays["posting_scores"], arrays["asin_ranks"], self._totals
        ).tolist()
        return found

    def having(self, column: str, text: str) -> list[int]:
        return np.flatnonzero(self.arrays[column] == text_key(text)).tolist()

    def _read_product(self, number: int) -> Product:
        ends = self.arrays["ends"]
        product = Product(*json.loads(self._store[ends[number - 1] if number else 0 : ends[number]]))
        return product._replace(
            synthetic=[Instruction(*each) for each in product.synthetic],
            human=[Instruction(*each) for each in product.human],
        )

    def _find_span(self, term: str) -> tuple[int, int]:
        keys, key = self.arrays["term_keys"], text_key(term)
        position = keys.searchsorted(key)
        if position == len(keys) or keys[position] != key:
            return 0, 0
        start, end = self.arrays["term_spans"][position].tolist()
        return start, end


@compiled
def _best(spans: Array, documents: Array, scores: Array, ranks: Array, totals: Array) -> Array:
    """`totals` is scratch space, all zeros before and after."""
    for start, end in spans:
        for posting in range(start, end):
            totals[documents[posting]] += scores[posting]
    best, best_totals, count = np.empty(MAX_RESULTS + 1, np.int64), np.zeros(MAX_RESULTS + 1), 0
    for document, total in enumerate(totals):
        totals[document] = 0.0
        if total == 0 or total < best_totals[MAX_RESULTS - 1]:
            continue
        place = count
        while place and total >= best_totals[place - 1]:
            if total == best_totals[place - 1] and ranks[document] > ranks[best[place - 1]]:
                break
            best[place], best_totals[place] = best[place - 1], best_totals[place - 1]
            place -= 1
        best[place], best_totals[place] = document, total
        count = min(count + 1, MAX_RESULTS)
    return best[:count]


def open_catalogue(
    data: Path | None, attributes: Path | None = None, num_products: int | None = None
) -> Catalogue:
    folder = data or built_once("webshop-generated-v1", write_catalogue)
    sources = find_sources(folder, attributes, num_products)
    return _open(sources, sources.stamp(), data is None)


@functools.lru_cache(maxsize=4)
def _open(sources: Sources, stamp: tuple[object, ...], generated: bool) -> Catalogue:
    return Catalogue(sources, stamp, generated)
