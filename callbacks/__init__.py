"""RLlib callbacks: exact metrics for each task's outcomes, transcripts, a curriculum and a league."""

from rllib_envs.callbacks.bargaining import BargainingMetrics
from rllib_envs.callbacks.compression import CompressionMetrics
from rllib_envs.callbacks.curriculum import Curriculum
from rllib_envs.callbacks.league import League
from rllib_envs.callbacks.negotiation import NegotiationMetrics
from rllib_envs.callbacks.outcome import OutcomeMetrics
from rllib_envs.callbacks.replay import ReplayMetrics
from rllib_envs.callbacks.sourcing import SourcingMetrics
from rllib_envs.callbacks.transcripts import Transcripts
from rllib_envs.callbacks.webshop import WebShopMetrics

__all__ = [
    "BargainingMetrics",
    "CompressionMetrics",
    "Curriculum",
    "League",
    "NegotiationMetrics",
    "OutcomeMetrics",
    "ReplayMetrics",
    "SourcingMetrics",
    "Transcripts",
    "WebShopMetrics",
]
