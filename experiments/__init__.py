"""Configs, training runs and their evaluation."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rllib_envs.callbacks.league import add_league
    from rllib_envs.experiments.algorithms.configs import add_metrics, fast_path, ppo_config
    from rllib_envs.experiments.algorithms.text_configs import text_config
    from rllib_envs.experiments.dashboard import report
    from rllib_envs.experiments.errors import EvaluationFailed, TrainingFailed
    from rllib_envs.experiments.evaluation.cross_playing import cross_play, exploitability
    from rllib_envs.experiments.evaluation.exporting import export
    from rllib_envs.experiments.evaluation.of_runs import evaluate
    from rllib_envs.experiments.evaluation.recording import record
    from rllib_envs.experiments.evaluation.tournaments import tournament
    from rllib_envs.experiments.evaluation.trained import load_policy
    from rllib_envs.experiments.released import baseline, scripted_opponent
    from rllib_envs.experiments.runs.store import best_checkpoint
    from rllib_envs.experiments.training.running import resume, train
    from rllib_envs.rllib.compat.cluster import local_ray
    from rllib_envs.rllib.fast.learner import ArrayLearner
    from rllib_envs.rllib.modules.basic import MaskedModule, OrdinalModule
    from rllib_envs.rllib.modules.text import TextModule

# Loaded on first use, so that the command line starts without Ray or torch.
_HOMES = {
    "callbacks.league": ("add_league",),
    "experiments.algorithms.configs": ("add_metrics", "fast_path", "ppo_config"),
    "experiments.algorithms.text_configs": ("text_config",),
    "experiments.dashboard": ("report",),
    "experiments.evaluation.cross_playing": ("cross_play", "exploitability"),
    "experiments.evaluation.exporting": ("export",),
    "experiments.evaluation.tournaments": ("tournament",),
    "experiments.evaluation.of_runs": ("evaluate",),
    "experiments.evaluation.recording": ("record",),
    "experiments.evaluation.trained": ("load_policy",),
    "experiments.released": ("add_duel_policies", "baseline", "scripted_opponent"),
    "experiments.errors": ("EvaluationFailed", "TrainingFailed"),
    "experiments.runs.store": ("best_checkpoint",),
    "experiments.training.running": ("resume", "train"),
    "rllib.compat.cluster": ("local_ray",),
    "rllib.fast.learner": ("ArrayLearner",),
    "rllib.modules.basic": ("MaskedModule", "OrdinalModule"),
    "rllib.modules.text": ("TextModule",),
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
    "export",
    "fast_path",
    "load_policy",
    "local_ray",
    "ppo_config",
    "record",
    "report",
    "resume",
    "scripted_opponent",
    "text_config",
    "tournament",
    "train",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return resolve_name(f"rllib_envs.{home}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
