"""The metrics that RLlib's runners log of ended episodes, under their names."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Ended:
    """One episode or several. Anything but their lengths and returns is a mean over them."""

    lengths: Sequence[int]
    returns: Sequence[float]
    seconds: float
    by_agent: Mapping[str, float]
    by_module: Mapping[str, float]
    moves: Mapping[str, float]


def window_of(config: Any) -> int:
    """How many values a runner keeps of each metric."""
    return max(1, math.ceil(float(config.metrics_num_episodes_for_smoothing / (config.num_env_runners or 1))))


def log_ended(runner: Any, ended: Sequence[Ended]) -> None:
    log, window, is_multi_agent = (
        runner.metrics.log_value,
        window_of(runner.config),
        runner.config.is_multi_agent,
    )
    kind = "episode_returns_mean" if is_multi_agent else "episode_return_mean"
    for each in ended:
        for name, values in (("len", each.lengths), ("return", each.returns)):
            log(f"episode_{name}_mean", statistics.fmean(values), window=window)
            log(f"episode_{name}_min", min(values), reduce="min", window=window)
            log(f"episode_{name}_max", max(values), reduce="max", window=window)
        log("episode_duration_sec_mean", each.seconds, window=window)
        tables = {f"agent_{kind}": each.by_agent, f"module_{kind}": each.by_module}
        for name, table in (tables | ({"agent_steps": each.moves} if is_multi_agent else {})).items():
            for owner, value in table.items():
                log((name, owner), value, window=window)
