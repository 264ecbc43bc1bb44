"""Corpora: a user's folder or the built-in one, divided into disjoint splits of whole files."""

import dataclasses
import functools
import hashlib
import random
import sysconfig
from pathlib import Path

from rllib_envs.tasks.compression import generated
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import read_text, visible_files

MAX_FILES = 20_000
MAX_FILE_BYTES = 32 << 20
MAX_CORPUS_BYTES = 512 << 20

SPLITS = ("train", "validation", "test")

# Dealt in this order, so that three files fill every split and many divide 60/20/20.
_DEAL = ("train", "test", "validation", "train", "train")
_KIND_OF_SUFFIX = {
    **dict.fromkeys([".py", ".c", ".h", ".cpp", ".js", ".ts", ".java", ".go", ".rs", ".sh"], "code"),
    **dict.fromkeys([".json", ".jsonl"], "json"),
    **dict.fromkeys([".csv", ".tsv"], "table"),
    ".log": "log",
}


@dataclasses.dataclass(frozen=True)
class Document:
    name: str
    kind: str
    data: bytes
    path: Path | None = None

    @functools.cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.data).digest()


class Corpus:
    """Splits depend on the files' contents alone, and copies of a file count once."""

    def __init__(self, source: str, documents: list[Document]) -> None:
        self.source = source
        distinct = {document.digest: document for document in reversed(documents) if document.data.strip()}
        if not distinct:
            raise InputError(f"{source} has no text: it holds no files, or only empty ones")
        self.documents = sorted(distinct.values(), key=lambda document: (document.kind, document.digest))
        self.splits: dict[str, list[Document]] = {split: [] for split in SPLITS}
        for position, document in enumerate(self.documents):
            self.splits[_DEAL[position % len(_DEAL)]].append(document)
        self.fingerprint = hashlib.sha256(b"".join(d.digest for d in self.documents)).hexdigest()[:16]

    def split(self, name: str) -> list[Document]:
        documents = self.documents if name == "all" else self.splits[name]
        if not documents:
            raise InputError(
                f"the {name} split of {self.source} is empty: it has {len(self.documents)} distinct "
                "file(s), and needs at least 3"
            )
        return documents


def load_corpus(folder: Path | None) -> Corpus:
    if folder is None:
        return _built_in()
    if not folder.is_dir():
        raise InputError(
            f"corpus {folder} is not a folder" if folder.exists() else f"corpus {folder} does not exist"
        )
    listing, total = [], 0
    for path in visible_files(folder):
        status = path.stat()
        listing.append((str(path), status.st_size, status.st_mtime_ns))
        total += status.st_size
        if len(listing) > MAX_FILES or total > MAX_CORPUS_BYTES:
            raise InputError(
                f"corpus {folder} is past the limit of {MAX_FILES:,} files or {MAX_CORPUS_BYTES >> 20} MiB"
            )
    return _read_folder(folder, tuple(sorted(listing)))


@functools.lru_cache(maxsize=4)
def _read_folder(folder: Path, listing: tuple[tuple[str, int, int], ...]) -> Corpus:
    """Sizes and times are in the key, so that env copies share one reading and an edit is noticed."""
    documents = [
        Document(
            path.stem,
            _KIND_OF_SUFFIX.get(path.suffix.lower(), "prose"),
            read_text(path, MAX_FILE_BYTES).encode(),
            path,
        )
        for path in (Path(name) for name, _, _ in listing)
    ]
    return Corpus(f"corpus {folder}", documents)


@functools.cache
def built_in_essays() -> Corpus:
    import pydoc_data.topics

    topics, path = pydoc_data.topics.topics, Path(pydoc_data.topics.__file__)
    # Long topics quote short ones whole, which would put the same text in two splits.
    documents, seen = [], set[str]()
    for name, text in sorted(topics.items(), key=lambda topic: (len(topic[1]), topic[0])):
        paragraphs = [p for p in text.split("\n\n") if len(p) < 60 or p.strip() not in seen]
        seen.update(paragraph.strip() for paragraph in paragraphs)
        documents.append(Document(name, "prose", "\n\n".join(paragraphs).encode(), path))
    return Corpus("the built-in prose", [document for document in documents if len(document.data) >= 1024])


@functools.cache
def _built_in() -> Corpus:
    # Private modules include generated ones that differ between builds of one Python version.
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    code = [Document(path.stem, "code", path.read_bytes()) for path in sources if path.stat().st_size > 16384]
    makers = {
        "json": generated.json_document,
        "log": generated.log_document,
        "table": generated.table_document,
    }
    made = [
        Document(f"{kind}-{number}", kind, make(random.Random(f"{kind}-{number}")).encode())
        for kind, make in makers.items()
        for number in range(30)
    ]
    return Corpus("the built-in corpus", built_in_essays().documents + code[:45] + made)
