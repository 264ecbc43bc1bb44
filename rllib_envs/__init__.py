"""Tasks for Ray RLlib. Importing this registers them with Gymnasium, and loads neither Ray nor torch."""

import importlib.util
from typing import TYPE_CHECKING, Any

from rllib_envs import registry
from rllib_envs.core.task import EnvSpec, Metric, Protocol, Task
from rllib_envs.registry import make, register
from rllib_envs.utils.errors import InputError, NotApplicable
from rllib_envs.utils.imports import lazy_names
from rllib_envs.utils.slim import check_install

if TYPE_CHECKING:
    from rllib_envs.core.charts import Chart, ChartData, Series
    from rllib_envs.core.fields import Field
    from rllib_envs.core.game import Game, TurnGame, random_player
    from rllib_envs.core.policy import Batch, Policy
    from rllib_envs.core.settings import Section, Settings
    from rllib_envs.text.env import TextEnv

    ENV_IDS: tuple[str, ...]

# Loaded on first use, since Numba and pydantic are slow to import.
_HOMES = {
    "core.charts": ("Chart", "ChartData", "Series"),
    "core.fields": ("Field",),
    "core.game": ("Game", "TurnGame", "random_player"),
    "core.policy": ("Batch", "Policy"),
    "core.settings": ("Section", "Settings"),
    "text.env": ("TextEnv",),
    "trainers.verifiers": ("VerifiersEnv", "VerifiersTaskset"),
}

__all__ = [
    "ENV_IDS",
    "Batch",
    "Chart",
    "ChartData",
    "EnvSpec",
    "Field",
    "Game",
    "InputError",
    "Metric",
    "NotApplicable",
    "Policy",
    "Protocol",
    "Section",
    "Series",
    "Settings",
    "Task",
    "TextEnv",
    "TurnGame",
    "make",
    "random_player",
    "register",
]
if importlib.util.find_spec("verifiers"):  # it looks for a taskset among a top-level package's names
    __all__ += _HOMES["trainers.verifiers"]


def __getattr__(name: str) -> Any:
    return tuple(registry.specs()) if name == "ENV_IDS" else lazy_names(__name__, _HOMES)(name)


check_install()
registry.specs()  # last, since plug-ins import the names above
