"""Configs, training runs and their evaluation."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rllib_envs.experiments.configs import add_duel_policies, add_metrics, fast_path, ppo_config
    from rllib_envs.experiments.evaluation import baseline, evaluate
    from rllib_envs.experiments.policies import load_policy, scripted_opponent
    from rllib_envs.experiments.recording import record
    from rllib_envs.experiments.runs import best_checkpoint
    from rllib_envs.experiments.text_configs import text_config
    from rllib_envs.experiments.training import train
    from rllib_envs.rllib.cluster import local_ray
    from rllib_envs.rllib.learner import ArrayLearner
    from rllib_envs.rllib.modules import MaskedModule, OrdinalModule
    from rllib_envs.rllib.text import TextModule

# Loaded on first use, so that the command line starts without Ray or torch.
_HOMES = {
    "experiments.configs": ("add_duel_policies", "add_metrics", "fast_path", "ppo_config"),
    "experiments.evaluation": ("baseline", "evaluate"),
    "experiments.policies": ("load_policy", "scripted_opponent"),
    "experiments.recording": ("record",),
    "experiments.runs": ("best_checkpoint",),
    "experiments.text_configs": ("text_config",),
    "experiments.training": ("train",),
    "rllib.text": ("TextModule",),
    "rllib.cluster": ("local_ray",),
    "rllib.learner": ("ArrayLearner",),
    "rllib.modules": ("MaskedModule", "OrdinalModule"),
}

__all__ = [
    "ArrayLearner",
    "MaskedModule",
    "OrdinalModule",
    "TextModule",
    "add_duel_policies",
    "add_metrics",
    "baseline",
    "best_checkpoint",
    "evaluate",
    "fast_path",
    "load_policy",
    "local_ray",
    "ppo_config",
    "record",
    "scripted_opponent",
    "text_config",
    "train",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return resolve_name(f"rllib_envs.{home}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
