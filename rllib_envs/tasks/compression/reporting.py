"""What transcripts and the report show of compression: episodes in words, and charts."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rllib_envs.core.charts import Chart, ChartData
from rllib_envs.core.compiled import Array
from rllib_envs.core.settings import Settings
from rllib_envs.tasks.compression.codecs import CODECS
from rllib_envs.tasks.compression.game import Compression
from rllib_envs.tasks.compression.pipelines import PRIMERS, TRANSFORM_COSTS


def narrate(env: gym.Env[Array, Array], action: Array) -> tuple[str, str]:
    game: Compression = env.unwrapped.get_wrapper_attr("game")
    slot, pool = game.slots[0], game.pool
    document, size = pool.documents[slot["text"]], pool.lengths[slot["text"]]
    situation = f"{size:,} bytes of {document.name} ({document.kind}), with a budget of {slot['budget']:.1f}."
    if slot["attempts"]:
        result = "was over budget" if slot["refused"] else f"gave {slot['best_size']:,.0f} bytes"
        situation += f" The first attempt cost {slot['last_cost']:.1f} and {result}."
    transform, codec, primer = action
    return situation, (
        f"transform {list(TRANSFORM_COSTS)[transform]}, codec {CODECS[codec].name}, primer {PRIMERS[primer]}"
    )


def ending(arguments: Settings, transcript: Mapping[str, Any]) -> str:
    if not (outcome := transcript["outcome"])["valid"]:
        return "No attempt was valid."
    saved = outcome["saved_vs_zlib"]
    return (
        f"The best attempt had a ratio of {outcome['compression_ratio']:.2f}, and was "
        f"{abs(saved):.1f}% {'smaller' if saved >= 0 else 'larger'} than zlib's output."
    )


def charts(data: ChartData) -> list[Chart]:
    beats = {f"beat_{name}_rate": name.replace("_", " ") for name in ("zlib", "bz2", "lzma", "best_baseline")}
    return [
        *data.bars("Compression ratio", {"compression_ratio_mean": "ratio"}, "original ÷ compressed size"),
        *data.bars("Beats per baseline", beats, "episodes"),
    ]
