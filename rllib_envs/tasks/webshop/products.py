"""Products, and reading them from the official files."""

import contextlib
import dataclasses
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import ijson

from rllib_envs.utils.cache import remembered_digest
from rllib_envs.utils.errors import InputError

_TEXT_KEYS = ("asin", "name", "full_description", "category", "query", "product_category")
_REQUIRED_KEYS = (*_TEXT_KEYS, "small_description", "pricing", "customization_options")

MAX_ID_CHARACTERS = 10

_AMOUNT = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|(?:\d{1,3}(?:\.\d{3})+|\d+),\d\d?"
_PRICE = rf"(?:US\s?\$|USD|\$)?\s?({_AMOUNT})(?:\s?(?:USD|\$(?!\s?\d)))?"
_PLAIN_PRICES = re.compile(rf"{_PRICE}(?:\s*(?:-|\u2013|to)\s*{_PRICE})?")

# These would be misread if only their digits were kept: 19,99, -5, CA$20, $20 AUD, $1.2k and 2 for $5.
_MISREAD_PRICE = re.compile(
    r"\d,\d\d?\b|^\$?-|[A-Z](?<!US)\$|\d ?(?!USD)[A-Z]{3}\b|^(?!USD)[A-Z]{3} |\d[kK]\b|^\d+ for\b"
)


class Instruction(NamedTuple):
    text: str
    attributes: list[str]
    options: list[str]  # a human's; synthetic goals take theirs from the product


class Product(NamedTuple):
    asin: str
    name: str
    description: str
    category: str
    query: str
    product_category: str
    bullets: list[str]
    prices: list[float]  # one, or the two ends of a range
    options: dict[str, list[str]]
    attributes: list[str]
    nouns: list[str] | None
    synthetic: list[Instruction]  # at most one
    human: list[Instruction]

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price}" for price in self.prices)

    @property
    def document(self) -> str:
        """What search sees."""
        options = ", and ".join(f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.name, self.description, *self.bullets[:1], options])


@dataclasses.dataclass(frozen=True)
class Sources:
    products: Path
    attributes: Path
    human: Path | None = None
    colors: Path | None = None
    nouns: Path | None = None
    num_products: int | None = None

    def stamp(self) -> tuple[object, ...]:
        """Identifies the files by their content, wherever they are."""
        files = (self.products, self.attributes, self.human, self.colors, self.nouns)
        try:
            digests = [path and remembered_digest(path) for path in files]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        return self.num_products, *digests


def find_sources(data: Path, attributes: Path | None, num_products: int | None) -> Sources:
    """`data` is a folder of the official files, or the products file among them."""
    if not data.exists():
        raise InputError(f"the WebShop data {data} does not exist")
    folder = data if data.is_dir() else data.parent
    files = {path.name.lower().removesuffix(".gz"): path for path in sorted(folder.iterdir(), reverse=True)}

    def matching(start: str) -> list[Path]:
        return [
            path for name, path in sorted(files.items()) if name.startswith(start) and name.endswith(".json")
        ]

    catalogues = matching("items_shuffle") if data.is_dir() else [data]
    if len(catalogues) != 1:
        found = ", ".join(path.name for path in catalogues) or "none"
        raise InputError(
            f"{folder} must hold one items_shuffle*.json, or `data` must name one; found {found}"
        )
    partner = catalogues[0].name.lower().removesuffix(".gz").replace("items_shuffle", "items_ins_v2")
    attributes = attributes or (files.get(partner) if "items_ins_v2" in partner else None)
    if attributes is None:
        raise InputError(
            f"{folder} lacks the attributes file, {partner if 'items_ins_v2' in partner else 'items_ins_v2.json'}"
        )
    human, colors, nouns = (
        next(iter(matching(start)), None) for start in ("items_human_ins", "colors.", "title_nouns")
    )
    return Sources(catalogues[0], attributes, human, colors, nouns, num_products)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[tuple[IO[bytes], io.BufferedReader | gzip.GzipFile]]:
    """This yields the file as it is stored, for its position, and its content."""
    try:
        with path.open("rb") as stored:
            content = gzip.GzipFile(fileobj=stored) if path.suffix.lower() == ".gz" else stored
            if content.peek(3).startswith(b"\xef\xbb\xbf"):
                content.read(3)
            yield stored, content
    except (
        OSError,
        EOFError,
        zlib.error,
        ijson.JSONError,
        json.JSONDecodeError,
        UnicodeDecodeError,
        RecursionError,
    ) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"cannot read {path}; it is truncated, damaged or not JSON: {reason}") from None


def read_json(path: Path | None, kind: type) -> Any:
    if path is None:
        return kind()
    with _reading(path) as (_, content):
        value = json.load(content)
    if not isinstance(value, kind):
        raise InputError(f"{path} must hold a JSON {'object' if kind is dict else 'list'}")
    return value


def read_products(sources: Sources, oddities: dict[str, list[str]]) -> Iterator[tuple[Product, int]]:
    """In file order, each with the bytes read so far. The full catalogue is too large to parse at once.

    The original skips some entries, and fills in others. Their ids go into `oddities`, under what was done.
    """
    tables = [read_json(path, dict) for path in (sources.attributes, sources.human, sources.nouns)]
    seen = set()
    with _reading(sources.products) as (stored, content):
        for number, item in enumerate(ijson.items(content, "item", use_float=True)):
            if number == sources.num_products:
                return
            if not isinstance(item, dict):
                raise InputError(f"{sources.products}: entry {number} is not a product")
            asin = item.get("asin")
            if isinstance(asin, str) and (asin in seen or asin == "nan" or len(asin) > MAX_ID_CHARACTERS):
                reason = (
                    "repeats an earlier one"
                    if asin in seen
                    else f'is "nan" or longer than {MAX_ID_CHARACTERS} characters'
                )
                oddities.setdefault(f"left out, whose asin {reason}", []).append(asin)
                continue
            try:
                product = _product(item, *(table.get(asin) for table in tables))
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                problem = (
                    f"lacks the key {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
                )
                raise InputError(f"{sources.products}: product {number} ({asin}) {problem}") from None
            seen.add(asin)
            if _is_blank(item["pricing"]):
                oddities.setdefault("priced at $100, for want of a price", []).append(product.asin)
            yield product, stored.tell()


def _is_blank(pricing: object) -> bool:
    return pricing is None or not str(pricing).strip()


def _texts(given: object, key: str) -> list[str]:
    if not isinstance(given, list) or not all(isinstance(text, str) for text in given):
        raise TypeError(f"{key} must be a list of texts")
    return given


def _prices(pricing: object) -> list[float]:
    """A product has one price or a range. As in the original, one with neither costs $100."""
    if _is_blank(pricing):
        return [100.0]
    text = str(pricing).strip()
    if match := _PLAIN_PRICES.fullmatch(text):
        return [_amount(written) for written in match.groups() if written]
    if "$" not in text or _MISREAD_PRICE.search(text):
        raise ValueError(f'cannot read the price {text[:40]!r}; write dollars, as "$19.99" or "$10 to $20"')
    return [float(re.sub(r"[^\d.]", "", piece)) for piece in text.split("$")[1:3]]  # as the original reads it


def _amount(written: str) -> float:
    has_decimal_comma = re.search(r",\d\d?$", written)
    return float(
        written.replace(".", "").replace(",", ".") if has_decimal_comma else written.replace(",", "")
    )


def _product(item: dict[str, Any], tagged: Any, human: Any, nouns: object) -> Product:
    *texts, bullets, pricing, options = (item[key] for key in _REQUIRED_KEYS)
    bullets = bullets if isinstance(bullets, list) else [bullets or ""]
    if not all(isinstance(text, str) for text in (*texts, *bullets)):
        raise TypeError(f"{', '.join(_TEXT_KEYS)} and small_description must be text")
    asin, name, description, category, query, product_category = texts
    tagged = tagged or {}
    synthetic = [] if tagged.get("instruction") is None else [tagged]
    return Product(
        asin,
        name,
        description,
        category,
        query.lower().strip(),
        product_category,
        bullets,
        _prices(pricing),
        {
            group.lower(): [choice["value"].strip().replace("/", " | ").lower() for choice in choices]
            for group, choices in (options or {}).items()
            if choices is not None
        },
        _texts(tagged.get("attributes", ["DUMMY_ATTR"]), "attributes"),
        None if nouns is None else _texts(nouns, "title nouns"),
        [
            Instruction(
                entry["instruction"], _texts(entry["instruction_attributes"], "instruction_attributes"), []
            )
            for entry in synthetic
        ],
        [
            Instruction(
                entry["instruction"].strip("."),
                _texts(entry["instruction_attributes"], "instruction_attributes"),
                _texts(entry["instruction_options"], "instruction_options"),
            )
            for entry in human or ()
            if entry["instruction_attributes"]
        ],
    )
