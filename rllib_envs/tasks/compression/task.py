"""The compression envs."""

from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Task
from rllib_envs.tasks.compression.meanings import MEANINGS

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
    meanings=MEANINGS,
    ending=f"{_HERE}.narration:ending",
    narrate=f"{_HERE}.narration:narrate",
    charts=f"{_HERE}.charts:charts",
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
    served=f"{_HERE}.served:SERVED",
    won="beat_best_baseline",
    invalid="invalid_attempts",
    meanings=MEANINGS,
    ending=f"{_HERE}.narration:ending",
)

TASK = Task(
    name="compression",
    envs=(_PIPELINES, _CODE),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.compression:CompressionMetrics",
)
