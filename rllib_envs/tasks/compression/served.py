"""What OpenEnv clients see."""

from pydantic import BaseModel, Field

from rllib_envs.text.served import Served


class CompressionAction(BaseModel):
    compression_code: str = Field("", description="Python that defines compress")
    decompression_code: str = Field("", description="Python that defines decompress")
    algo_name: str = ""


class CompressionObservation(BaseModel):
    essay_id: str
    essay_text: str
    baselines_size_bytes: dict[str, int]
    best_baseline_size_bytes: int
    valid: bool
    error: str | None
    compressed_size_bytes: int | None
    avg_prev_compressed_size_bytes: float | None
    improved_over_avg: bool | None
    beat_any_baseline: bool | None
    beat_best_baseline: bool | None


SERVED = Served(CompressionAction, CompressionObservation, options={"essay": None}, is_heavy=True)
