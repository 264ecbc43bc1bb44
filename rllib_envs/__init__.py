"""Tasks for Ray RLlib. Importing this registers them with Gymnasium, and loads neither Ray nor torch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rllib_envs import _moved, registry
from rllib_envs.core.task import EnvSpec, Metric, Task
from rllib_envs.registry import make, register
from rllib_envs.utils.errors import InputError, NotApplicable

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


def __getattr__(name: str) -> Any:
    if name == "ENV_IDS":
        return tuple(registry.specs())
    for home, names in _HOMES.items():
        if name in names:
            return resolve_name(f"rllib_envs.{home}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_moved.install()
registry.specs()  # last, since plug-ins import the names above
