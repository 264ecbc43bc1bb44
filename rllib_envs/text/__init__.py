"""What every text env shares: its space, its prompt, and the reading of a model's reply."""

from rllib_envs.text.space import UnicodeText
from rllib_envs.text.turns import Turn

__all__ = ["Turn", "UnicodeText"]
