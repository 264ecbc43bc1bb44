"""What every adapter keeps of an episode: its return, and its outcome as metrics."""

import math
from collections.abc import Mapping
from typing import Any

from rllib_envs import registry
from rllib_envs.text.groups import training_arguments

ROWS = 10_000


def dataset_rows(env_class: str, episodes: int = ROWS) -> list[dict[str, object]]:
    """Rows for a trainer's dataset. Each has a `seed`, and an empty `prompt` that the env fills.

    Args:
        env_class: What `for_skyrl` returned.
        episodes: How many rows. Their seeds count from 0.
    """
    return [
        {"prompt": [{"role": "user", "content": ""}], "env_class": env_class, "seed": seed}
        for seed in range(episodes)
    ]


class Rollout:
    def __init__(self, env_id: str, env_kwargs: Mapping[str, object] | None) -> None:
        self.env = registry.make(env_id, **training_arguments(env_id, env_kwargs))
        self.total, self.is_over = 0.0, False
        self._outcome: Mapping[str, Any] = {}

    def reset(self, seed: int | None) -> tuple[str, dict[str, Any]]:
        self.total, self.is_over, self._outcome = 0.0, False, {}
        observation, info = self.env.reset(seed=None if seed is None else int(seed))
        return observation, info

    def step(self, reply: object) -> tuple[str, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(reply)
        self.total += float(reward)
        self.is_over, self._outcome = bool(terminated or truncated), info.get("outcome", {})
        return observation, float(reward), terminated, truncated, info

    def metrics(self) -> dict[str, float]:
        """An outcome that does not apply is left out, since one NaN would spoil a trainer's mean."""
        numbers = {
            name: float(value)
            for name, value in self._outcome.items()
            if value is not None and not isinstance(value, str) and not math.isnan(value)
        }
        return {"finished": float(self.is_over), **numbers}
