import bz2
import lzma
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rllib_envs.tasks.compression import pipelines, transforms
from rllib_envs.tasks.compression.codecs import baseline_sizes
from rllib_envs.tasks.compression.pool import load_pool

PIECES = [
    b" ",
    b"\n",
    b",",
    b"\t",
    b"the",
    b"The",
    b"THE",
    b"A",
    b"McCoy",
    b"\x01",
    b"\x02",
    b"\x03",
    b"\x04",
    b"\xff",
]
awkward = st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=60).map(b"".join)


@pytest.fixture(scope="module")
def built_in():
    return load_pool(None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["prose", "code", "json", "log", "table", "awkward"])
def test_every_pipeline_round_trips(built_in, kind):
    texts = [text for text, file in zip(built_in.texts, built_in.documents, strict=True) if file.kind == kind]
    data = min(texts, key=len) if texts else bytes(range(256)) + "Ünï 日本語\n".encode() + b"".join(PIECES)
    for pipeline in range(len(pipelines.PARTS)):
        assert built_in.pipelines.decompress(built_in.pipelines.compress(data, pipeline)) == data


@given(data=awkward, pipeline=st.integers(0, len(pipelines.PARTS) - 1))
def test_any_bytes_round_trip(built_in, data, pipeline):
    assert transforms.rewrap(transforms.unwrap(data)) == data
    assert transforms.untranspose(transforms.transpose(data)) == data
    assert built_in.pipelines.dictionary.decode(built_in.pipelines.dictionary.encode(data)) == data
    assert built_in.pipelines.decompress(built_in.pipelines.compress(data, pipeline)) == data


@pytest.mark.parametrize(
    ("kind", "parts"), [("table", (4, 1, 0)), ("prose", (2, 1, 0)), ("prose", (0, 1, 1)), ("code", (0, 1, 2))]
)
def test_transforms_and_primers_help_the_text_they_are_for(built_in, kind, parts):
    texts = np.array([text for text in built_in.texts_in("test") if built_in.documents[text].kind == kind])
    helped, plain = (
        built_in.sizes(texts, np.full(len(texts), np.ravel_multi_index(choice, pipelines.CHOICES))).sum()
        for choice in (parts, (0, 1, 0))
    )
    assert helped < 0.97 * plain


def test_cached_sizes_are_the_real_ones(corpus):
    pool, every = load_pool(corpus), np.arange(len(pipelines.PARTS))
    assert pool.sizes(np.zeros_like(every), every).tolist() == [
        len(pool.pipelines.compress(pool.texts[0], p)) for p in every
    ]


def test_baselines_are_the_libraries_at_level_nine(built_in):
    for data in built_in.texts[:5]:
        packed = zlib.compress(data, 9), bz2.compress(data, 9), lzma.compress(data, preset=9)
        assert baseline_sizes(data) == tuple(map(len, packed))


def test_costs_follow_the_table():
    costs = pipelines.costs(np.array([4096]))[0].reshape(pipelines.CHOICES)
    assert [costs[0, 0, 0], costs[0, 1, 1], costs[3, 4, 2], costs[4, 6, 3]] == [1, 3 + 4, 22 + 7 + 28, 4 + 12]
