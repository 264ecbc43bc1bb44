"""What every text env shares: its space, its prompt, and the reading of a model's reply."""

from rllib_envs.text.groups import build_text_envs
from rllib_envs.text.space import UnicodeText
from rllib_envs.text.turns import FailedCall, Turn

__all__ = ["FailedCall", "Turn", "UnicodeText", "build_text_envs"]
