"""Building a catalogue's arrays, in one pass over the products."""

import array
import collections
import hashlib
import json
import math
import statistics
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import Progress

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.tasks.webshop.analyzer import analyse
from rllib_envs.tasks.webshop.products import Sources, read_products
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import digest_of

_K1, _B = 0.9, 0.4
_QUICK_BYTES = 20 << 20


def text_key(text: str) -> int:
    """64 bits that stand for a string in a mapped array."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def build_index(sources: Sources, folder: Path) -> None:
    vocabulary: dict[str, int] = collections.defaultdict(lambda: len(vocabulary))
    terms, counts = array.array("i"), array.array("i")
    columns: dict[str, list[object]] = collections.defaultdict(list)
    asins, instructed, occurrences = [], [], collections.Counter[str]()
    oddities: dict[str, list[str]] = {}
    size, console = sources.products.stat().st_size, Console(stderr=True)
    with (
        (folder / "products").open("wb") as store,
        Progress(console=console, disable=size < _QUICK_BYTES) as bar,
    ):
        task = bar.add_task("Indexing the catalogue, once", total=size)
        for number, (product, position) in enumerate(read_products(sources, oddities)):
            store.write(json.dumps(product, separators=(",", ":")).encode())
            tokens = analyse(product.document)
            frequencies = collections.Counter(tokens)
            terms.extend(map(vocabulary.__getitem__, frequencies))
            counts.extend(frequencies.values())
            combinations = math.prod(map(len, product.options.values())) * len(product.synthetic)
            for instruction in product.synthetic if combinations else ():
                instructed.append((number, instruction.attributes))
                for attribute in instruction.attributes:
                    occurrences[attribute] += combinations
            asins.append(product.asin)
            row = {
                "ends": store.tell(),
                "term_ends": len(terms),
                "lengths": len(tokens),
                "low_prices": product.prices[0],
                "high_prices": product.prices[1] if len(product.prices) > 1 else math.nan,
                "categories": text_key(product.category),
                "queries": text_key(product.query),
                "buckets": int.from_bytes(hashlib.sha256(product.asin.encode()).digest(), "big") % 10,
                "synthetic_instructions": len(product.synthetic),
                "combinations": combinations,
                "human_instructions": len(product.human),
            }
            for name, value in row.items():
                columns[name].append(value)
            if not number % 1000:
                bar.update(task, completed=position)
        notes = "; ".join(f"{len(ids):,} {what}, such as {ids[0][:40]!r}" for what, ids in oddities.items())
        (folder / "notes.txt").write_text(notes, "utf-8")
        if not asins:
            raise InputError(
                f"{sources.products} holds no products; {notes or 'it must be a JSON list of them'}"
            )
        arrays = {name: np.array(values) for name, values in columns.items()}
        store.flush()
        arrays["digest"] = np.frombuffer(bytes.fromhex(digest_of(folder / "products")), np.uint8)
        arrays["asin_ranks"] = np.argsort(np.argsort(asins))
        arrays["goal_weights"] = np.zeros(len(asins))
        for number, attributes in instructed:
            arrays["goal_weights"][number] = statistics.fmean(
                [1 / occurrences[name] for name in attributes] or [1]
            )
        keys = np.array([text_key(term) for term in vocabulary], np.int64)
        arrays |= _postings(
            keys, np.asarray(terms), np.asarray(counts), arrays.pop("term_ends"), arrays.pop("lengths")
        )
        for name, values in arrays.items():
            np.save(folder / name, values)
        bar.update(task, completed=size)


def _postings(keys: Array, terms: Array, counts: Array, term_ends: Array, lengths: Array) -> dict[str, Array]:
    """Each term lists its documents with its whole BM25 score in each, so a search only adds."""
    frequencies = np.bincount(terms, minlength=len(keys))
    rarity = np.log1p((np.count_nonzero(lengths) - frequencies + 0.5) / (frequencies + 0.5))
    # Lucene keeps a length in one byte: exact up to 24, and then to four significant bits.
    excess = np.maximum(lengths - 24, 0)
    dropped_bits = np.maximum(np.frexp(excess)[1] - 4, 0)
    stored = lengths - excess + (excess >> dropped_bits << dropped_bits)
    damping = _K1 * (1 - _B + _B * stored / max(lengths.sum() / max(np.count_nonzero(lengths), 1), 1))
    starts = np.cumsum(frequencies) - frequencies
    documents, scores = _invert(terms, counts, term_ends, starts.copy(), rarity, damping)
    order = np.argsort(keys)
    spans = np.stack([starts, starts + frequencies], axis=1)[order]
    return {
        "term_keys": keys[order],
        "term_spans": spans,
        "posting_documents": documents,
        "posting_scores": scores,
    }


@compiled
def _invert(
    terms: Array, counts: Array, ends: Array, free: Array, rarity: Array, damping: Array
) -> tuple[Array, Array]:
    documents, scores = np.empty(len(terms), np.int32), np.empty(len(terms), np.float32)
    document = 0
    for entry, term in enumerate(terms):
        while entry >= ends[document]:
            document += 1
        documents[free[term]] = document
        scores[free[term]] = rarity[term] * counts[entry] / (counts[entry] + damping[document])
        free[term] += 1
    return documents, scores
