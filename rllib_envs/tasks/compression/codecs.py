"""Real compressors, without their containers' headers, and the three baselines, with them."""

import bz2
import dataclasses
import functools
import lzma
import zlib
from collections.abc import Callable

import brotli
import pyppmd
import zstandard

BASELINE_NAMES = ("zlib", "bz2", "lzma")
# The most that can be cut from each baseline's output without compressing any better: its headers, checksums,
# end marks and padding, and a few bytes by which its levels differ.
CONTAINER_BYTES = (16, 32, 80)
VERSIONS = (zlib.ZLIB_RUNTIME_VERSION, zstandard.ZSTD_VERSION, brotli.__version__, pyppmd.__version__)

_BZ2_HEADER = b"BZh91AY&SY"
_PPMD_MEMORY = 4 << 20


@dataclasses.dataclass(frozen=True)
class Codec:
    name: str
    cost: int  # frozen, roughly CPU per byte
    primer_cost: int  # per byte of primer; 0 if the codec takes none
    compress: Callable[[bytes, bytes], bytes]  # data, primer
    decompress: Callable[[bytes, bytes], bytes]


def _lzma_filters(dictionary_size: int) -> list[dict[str, int]]:
    # Preset 9's own 64 MiB dictionary gives the same sizes and takes sixty times as long to set up.
    return [{"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": max(dictionary_size, 1 << 17)}]


def baseline_sizes(data: bytes) -> tuple[int, int, int]:
    """What `zlib`, `bz2` and `lzma` give at level 9."""
    packed = lzma.compress(data, filters=_lzma_filters(len(data)))
    return len(zlib.compress(data, 9)), len(bz2.compress(data, 9)), len(packed)


def _zstd(level: int, cost: int) -> Codec:
    headerless = zstandard.FORMAT_ZSTD1_MAGICLESS

    def dictionary(primer: bytes) -> zstandard.ZstdCompressionDict | None:
        return zstandard.ZstdCompressionDict(primer, zstandard.DICT_TYPE_RAWCONTENT) if primer else None

    def compress(data: bytes, primer: bytes) -> bytes:
        parameters = zstandard.ZstdCompressionParameters.from_level(
            level, source_size=len(data), dict_size=len(primer), format=headerless, write_content_size=False
        )
        return zstandard.ZstdCompressor(dict_data=dictionary(primer), compression_params=parameters).compress(
            data
        )

    def decompress(data: bytes, primer: bytes) -> bytes:
        return (
            zstandard.ZstdDecompressor(dictionary(primer), format=headerless).decompressobj().decompress(data)
        )

    return Codec(f"zstd-{level}", cost, 1, compress, decompress)


def _deflate(data: bytes, primer: bytes) -> bytes:
    compressor = zlib.compressobj(9, wbits=-15, zdict=primer)
    return compressor.compress(data) + compressor.flush()


def _ppmd(order: int, cost: int) -> Codec:
    """PPMd's variant I is primed by coding the primer first. The decoder codes the primer again itself."""

    def compress(data: bytes, primer: bytes) -> bytes:
        encoder = pyppmd.Ppmd8Encoder(order, _PPMD_MEMORY)
        encoder.encode(primer)
        return bytes(encoder.encode(data) + encoder.flush())

    def decompress(data: bytes, primer: bytes) -> bytes:
        coded_primer = pyppmd.Ppmd8Encoder(order, _PPMD_MEMORY).encode(primer)
        return bytes(pyppmd.Ppmd8Decoder(order, _PPMD_MEMORY).decode(coded_primer + data, -1)[len(primer) :])

    return Codec(f"ppmd-{order}", cost, cost, compress, decompress)


def _unprimed(
    name: str, cost: int, compress: Callable[[bytes], bytes], decompress: Callable[[bytes], bytes]
) -> Codec:
    return Codec(name, cost, 0, lambda data, _: compress(data), lambda data, _: decompress(data))


CODECS = (
    _zstd(1, 1),
    Codec("deflate-9", 3, 1, _deflate, lambda data, primer: zlib.decompressobj(-15, primer).decompress(data)),
    _unprimed("brotli-5", 4, functools.partial(brotli.compress, quality=5), brotli.decompress),
    _ppmd(2, 5),
    _ppmd(4, 7),
    _ppmd(16, 10),
    _unprimed(
        "bz2",
        12,
        lambda data: bz2.compress(data, 9)[len(_BZ2_HEADER) :] if data else b"",
        lambda data: bz2.decompress(_BZ2_HEADER + data) if data else b"",
    ),
    _unprimed(
        "lzma",
        23,
        functools.partial(lzma.compress, format=lzma.FORMAT_RAW, filters=_lzma_filters(0)),
        functools.partial(lzma.decompress, format=lzma.FORMAT_RAW, filters=_lzma_filters(0)),
    ),
    _zstd(19, 60),
    _unprimed("brotli-11", 180, functools.partial(brotli.compress, quality=11), brotli.decompress),
)
