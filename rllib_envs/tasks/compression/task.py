"""The compression envs."""

from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Task

_MEANINGS = {
    "score": "Points for the best attempt, less 1 for each invalid one. A pipeline earns its percent saved against zlib.",
    "valid": "Whether any attempt was valid.",
    "compression_ratio": "The text's size over the smallest valid output's.",
    "bits_per_byte": "The bits of that output for each byte of the text.",
    "saved_vs_zlib": "The percent by which that output is smaller than zlib's.",
    "beat_any_baseline": "Whether it is smaller than at least one of zlib, bz2 and lzma.",
    "beat_best_baseline": "Whether it is smaller than all three.",
    "beat_zlib": "Whether it is smaller than zlib's.",
    "beat_bz2": "Whether it is smaller than bz2's.",
    "beat_lzma": "Whether it is smaller than lzma's.",
    "invalid_attempts": "The attempts that were over budget, malformed or failed.",
    "regret": "The best possible score less the score.",
    "kind": "The kind of text: prose, code, JSON, a log or a table.",
}


_HERE = __package__
_METRICS = (
    Metric("score"),
    Metric("compression_ratio"),
    Metric("beat_any_baseline", "beats any baseline"),
    Metric("beat_best_baseline", "beats best baseline"),
)

_PIPELINES = EnvSpec(
    id="Compression-v0",
    summary="Choose a compression pipeline within a budget",
    arguments=f"{_HERE}.game:CompressionArguments",
    game=f"{_HERE}.game:Compression",
    metrics=_METRICS,
    final_arguments={"split": "test", "regret": True},
    baselines=f"{_HERE}.baselines:BASELINES",
    default_preset="compression",
    meanings=_MEANINGS,
    ending=f"{_HERE}.reporting:ending",
    narrate=f"{_HERE}.reporting:narrate",
    charts=f"{_HERE}.reporting:charts",
)
_CODE = EnvSpec(
    id="CompressionCode-v1",
    summary="Write a compressor in Python",
    arguments=f"{_HERE}.code_env:CodeArguments",
    env=f"{_HERE}.code_env:CompressionCodeEnv",
    is_text=True,
    metrics=(*_METRICS, Metric("invalid_attempts")),
    final_arguments={"split": "test", "max_attempts": 5},
    baselines=f"{_HERE}.submissions:BASELINES",
    charts=_PIPELINES.charts,
    served=f"{_HERE}.code_env:SERVED",
    won="beat_best_baseline",
    invalid="invalid_attempts",
    meanings=_MEANINGS,
    ending=f"{_HERE}.reporting:ending",
)

TASK = Task(
    name="compression",
    envs=(_PIPELINES, _CODE),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.compression:CompressionMetrics",
)
