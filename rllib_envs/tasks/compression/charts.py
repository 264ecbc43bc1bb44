"""The report's charts of compression."""

from rllib_envs.core.charts import Chart, ChartData


def charts(data: ChartData) -> list[Chart]:
    beats = {f"beat_{name}_rate": name.replace("_", " ") for name in ("zlib", "bz2", "lzma", "best_baseline")}
    return [
        *data.bars("Compression ratio", {"compression_ratio_mean": "ratio"}, "original ÷ compressed size"),
        *data.bars("Beats per baseline", beats, "episodes"),
    ]
