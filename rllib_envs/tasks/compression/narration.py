"""A numeric compression episode in words."""

from collections.abc import Mapping
from typing import Any

from rllib_envs.tasks.compression.codecs import CODECS
from rllib_envs.tasks.compression.pipelines import PRIMERS, TRANSFORM_COSTS


def narrate(env: Any, action: Any) -> tuple[str, str]:
    game = env.unwrapped.game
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


def ending(arguments: Any, transcript: Mapping[str, Any]) -> str:
    if not (outcome := transcript["outcome"])["valid"]:
        return "No attempt was valid."
    saved = outcome["saved_vs_zlib"]
    return (
        f"The best attempt had a ratio of {outcome['compression_ratio']:.2f}, and was "
        f"{abs(saved):.1f}% {'smaller' if saved >= 0 else 'larger'} than zlib's output."
    )
