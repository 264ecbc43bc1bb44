"""Negotiation: between a real conversation and a trained buyer's numbers."""

from rllib_envs.tasks.negotiation.conversation import Conversation, Move, decode, encode

__all__ = ["Conversation", "Move", "decode", "encode"]
