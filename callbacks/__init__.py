"""RLlib callbacks that report each task's outcomes exactly."""

from rllib_envs.callbacks.compression import CompressionMetrics
from rllib_envs.callbacks.negotiation import NegotiationMetrics
from rllib_envs.callbacks.outcome import OutcomeMetrics
from rllib_envs.callbacks.replay import ReplayMetrics
from rllib_envs.callbacks.webshop import WebShopMetrics

__all__ = ["CompressionMetrics", "NegotiationMetrics", "OutcomeMetrics", "ReplayMetrics", "WebShopMetrics"]
