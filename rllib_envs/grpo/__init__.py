"""GRPO, an RLlib algorithm that trains a Hugging Face language model in a text env."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rllib_envs.grpo.algorithm import GRPO
    from rllib_envs.grpo.config import GRPOConfig
    from rllib_envs.grpo.learner import GRPOLearner

# Loaded on first use, so that evaluating a model needs no Ray.
_MODULES = {"GRPO": "algorithm", "GRPOConfig": "config", "GRPOLearner": "learner"}

__all__ = ["GRPO", "GRPOConfig", "GRPOLearner"]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
