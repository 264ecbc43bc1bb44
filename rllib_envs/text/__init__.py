"""What every text env shares: its space, its prompt, and the reading of a model's reply."""

from rllib_envs.text.env import prompt
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.groups import build_text_envs
from rllib_envs.text.numeric_form import NumericForm
from rllib_envs.text.person import Person
from rllib_envs.text.replies import json_action
from rllib_envs.text.served import Served
from rllib_envs.text.space import UnicodeText
from rllib_envs.text.turns import FailedCall, Turn

__all__ = [
    "FailedCall",
    "InvalidReply",
    "NumericForm",
    "Person",
    "Served",
    "Turn",
    "UnicodeText",
    "build_text_envs",
    "json_action",
    "prompt",
]
