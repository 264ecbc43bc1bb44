"""One SplitMix64 random stream per episode slot.

A stream is a single 64-bit field of the slot's record, so a slot draws the same numbers alone or in
any batch, and on any version of NumPy.
"""

import hashlib

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled

SEEDS = 2**31  # other people's envs may take no more

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def derive_seed(*parts: object) -> int:
    """A 62-bit seed. Parts that differ at all give unrelated seeds."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "big") >> 2


@compiled
def _scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def stream_starts(seeds: Array) -> Array:
    starts = np.empty_like(seeds)
    for index in range(len(seeds)):
        starts[index] = _scramble(seeds[index] + _INCREMENT)
    return starts


def next_draws(streams: Array) -> tuple[Array, Array]:
    """The streams one draw on, and what `uniform` draws from each."""
    return streams + _INCREMENT, (stream_starts(streams) >> np.uint64(11)) / 2.0**53


def side_draws(streams: Array, counts: Array, size: int) -> Array:
    """For each stream, `size` numbers in (0, 1] that are unrelated to its own draws and do not advance it."""
    starts = stream_starts(stream_starts(~streams) + counts)
    bits = stream_starts((starts[:, None] + np.arange(size, dtype=np.uint64)).ravel())
    return np.asarray(((bits >> np.uint64(11)) + 1.0) / 2.0**53).reshape(len(streams), size)


@compiled
def uniform(slot: Record, low: float, high: float) -> float:
    slot.stream += _INCREMENT
    return low + (high - low) * float(_scramble(slot.stream) >> np.uint64(11)) / 2.0**53


@compiled
def log_uniform(slot: Record, low: float, high: float) -> float:
    return float(low * (high / low) ** uniform(slot, 0.0, 1.0))


@compiled
def integer(slot: Record, low: int, high: int) -> int:
    """Uniform on low..high, both included."""
    return low + int(uniform(slot, 0.0, high - low + 1.0))
