"""Configs, training runs and their evaluation."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rllib_envs.experiments.baselines import baseline
    from rllib_envs.experiments.configs import (
        add_duel_policies,
        add_league,
        add_metrics,
        fast_path,
        ppo_config,
    )
    from rllib_envs.experiments.dashboard import report
    from rllib_envs.experiments.duels import cross_play, exploitability
    from rllib_envs.experiments.evaluation import evaluate
    from rllib_envs.experiments.policies import load_policy, scripted_opponent
    from rllib_envs.experiments.recording import record
    from rllib_envs.experiments.runs import EvaluationFailed, TrainingFailed, best_checkpoint
    from rllib_envs.experiments.text_configs import text_config
    from rllib_envs.experiments.training import resume, train
    from rllib_envs.rllib.cluster import local_ray
    from rllib_envs.rllib.learner import ArrayLearner
    from rllib_envs.rllib.modules import MaskedModule, OrdinalModule
    from rllib_envs.rllib.text import TextModule

# Loaded on first use, so that the command line starts without Ray or torch.
_HOMES = {
    "experiments.baselines": ("baseline",),
    "experiments.configs": ("add_duel_policies", "add_league", "add_metrics", "fast_path", "ppo_config"),
    "experiments.dashboard": ("report",),
    "experiments.duels": ("cross_play", "exploitability"),
    "experiments.evaluation": ("evaluate",),
    "experiments.policies": ("load_policy", "scripted_opponent"),
    "experiments.recording": ("record",),
    "experiments.runs": ("EvaluationFailed", "TrainingFailed", "best_checkpoint"),
    "experiments.text_configs": ("text_config",),
    "experiments.training": ("resume", "train"),
    "rllib.cluster": ("local_ray",),
    "rllib.learner": ("ArrayLearner",),
    "rllib.modules": ("MaskedModule", "OrdinalModule"),
    "rllib.text": ("TextModule",),
}

__all__ = [
    "ArrayLearner",
    "EvaluationFailed",
    "MaskedModule",
    "OrdinalModule",
    "TextModule",
    "TrainingFailed",
    "add_duel_policies",
    "add_league",
    "add_metrics",
    "baseline",
    "best_checkpoint",
    "cross_play",
    "evaluate",
    "exploitability",
    "fast_path",
    "load_policy",
    "local_ray",
    "ppo_config",
    "record",
    "report",
    "resume",
    "scripted_opponent",
    "text_config",
    "train",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return resolve_name(f"rllib_envs.{home}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
