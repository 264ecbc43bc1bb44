"""Configs, training runs and their evaluation."""

from typing import TYPE_CHECKING

from rllib_envs.utils.imports import lazy_names

if TYPE_CHECKING:
    from rllib_envs.callbacks.duel import add_duel_policies, scripted_opponent
    from rllib_envs.callbacks.league import add_league
    from rllib_envs.experiments.algorithms.configs import add_metrics, fast_path
    from rllib_envs.experiments.configs import ppo_config, text_config
    from rllib_envs.experiments.errors import EvaluationFailed, TrainingFailed
    from rllib_envs.experiments.evaluation.evaluate import baseline, evaluate
    from rllib_envs.experiments.evaluation.exporting import export, load_policy, load_seeds
    from rllib_envs.experiments.evaluation.recording import record
    from rllib_envs.experiments.evaluation.result import Evaluation
    from rllib_envs.experiments.evaluation.tournaments import tournament
    from rllib_envs.experiments.reports.page import report
    from rllib_envs.experiments.reports.played import report_played
    from rllib_envs.experiments.runs.store import best_checkpoint
    from rllib_envs.experiments.self_play import cross_play, exploitability
    from rllib_envs.experiments.training.train import resume, train
    from rllib_envs.rllib.compat.cluster import local_ray
    from rllib_envs.rllib.fast.learner import ArrayLearner
    from rllib_envs.rllib.modules.basic import MaskedModule, OrdinalModule
    from rllib_envs.rllib.modules.text import TextModule

# Loaded on first use, so that the command line starts without Ray or torch.
_HOMES = {
    "callbacks.duel": ("add_duel_policies", "scripted_opponent"),
    "callbacks.league": ("add_league",),
    "experiments.algorithms.configs": ("add_metrics", "fast_path"),
    "experiments.configs": ("ppo_config", "text_config"),
    "experiments.errors": ("EvaluationFailed", "TrainingFailed"),
    "experiments.evaluation.evaluate": ("baseline", "evaluate"),
    "experiments.evaluation.exporting": ("export", "load_policy", "load_seeds"),
    "experiments.evaluation.recording": ("record",),
    "experiments.evaluation.result": ("Evaluation",),
    "experiments.evaluation.tournaments": ("tournament",),
    "experiments.reports.page": ("report",),
    "experiments.reports.played": ("report_played",),
    "experiments.runs.store": ("best_checkpoint",),
    "experiments.self_play": ("cross_play", "exploitability"),
    "experiments.training.train": ("resume", "train"),
    "rllib.compat.cluster": ("local_ray",),
    "rllib.fast.learner": ("ArrayLearner",),
    "rllib.modules.basic": ("MaskedModule", "OrdinalModule"),
    "rllib.modules.text": ("TextModule",),
}

__all__ = [
    "ArrayLearner",
    "Evaluation",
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
    "load_seeds",
    "local_ray",
    "ppo_config",
    "record",
    "report",
    "report_played",
    "resume",
    "scripted_opponent",
    "text_config",
    "tournament",
    "train",
]

__getattr__ = lazy_names(__name__, _HOMES)
