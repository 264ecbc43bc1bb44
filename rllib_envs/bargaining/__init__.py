"""Bargaining: a trained policy, or a baseline, as a negotiator in NegMAS."""

from typing import TYPE_CHECKING

from rllib_envs.tasks.bargaining.players import negotiator
from rllib_envs.utils.imports import lazy_names

if TYPE_CHECKING:
    from rllib_envs.tasks.bargaining.bridge import PolicyNegotiator

__all__ = ["PolicyNegotiator", "negotiator"]

__getattr__ = lazy_names(__name__, {"tasks.bargaining.bridge": ("PolicyNegotiator",)})
