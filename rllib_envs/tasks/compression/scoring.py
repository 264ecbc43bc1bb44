"""How compressed sizes are judged, for one episode or a batch."""

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.compression.codecs import BASELINE_NAMES, CONTAINER_BYTES

PENALTY = -1.0
TOP_RUNG = 20.0

OUTCOME_FIELDS = [
    ("score", "f8"),
    ("valid", "?"),
    ("compression_ratio", "f8"),
    ("bits_per_byte", "f8"),
    ("saved_vs_zlib", "f8"),
    ("beat_any_baseline", "?"),
    ("beat_best_baseline", "?"),
    *((f"beat_{name}", "?") for name in BASELINE_NAMES),
    ("invalid_attempts", "f8"),
]


def percent_saved(sizes: Array, baselines: Array) -> Array:
    """Against zlib. The last axis of `baselines` holds the three baselines' sizes."""
    return 100 * (1 - sizes / baselines[..., 0])


def rung(sizes: Array, baselines: Array) -> Array:
    """20 for beating every baseline, 10 for beating any."""
    return np.asarray(10.0 * (sizes < baselines.max(axis=-1)) + 10.0 * (sizes < baselines.min(axis=-1)))


def bars_without_containers(baselines: Array, margin: float) -> Array:
    """The size to get below, for each of one text's baselines, so that removing a container never gains a rung.

    A bar that lies between some baseline's bare size and its whole size is lowered to the bare one.
    """
    bare = baselines - CONTAINER_BYTES
    bars = bare * (1 - margin)
    for index in np.argsort(-bare):
        bars[(bare[index] < bars) & (bars <= baselines[index])] = bare[index]
    return np.asarray(bars)


def size_metrics(lengths: Array, best_sizes: Array, baselines: Array) -> dict[str, Array]:
    """The outcome's metrics about size. `best_sizes` is NaN where no attempt was valid."""
    beats = best_sizes[..., None] < baselines
    return {
        "valid": ~np.isnan(best_sizes),
        "compression_ratio": lengths / best_sizes,
        "bits_per_byte": 8 * best_sizes / lengths,
        "saved_vs_zlib": percent_saved(best_sizes, baselines),
        "beat_any_baseline": np.asarray(beats.any(axis=-1)),
        "beat_best_baseline": np.asarray(beats.all(axis=-1)),
        **{f"beat_{name}": beats[..., index] for index, name in enumerate(BASELINE_NAMES)},
    }
