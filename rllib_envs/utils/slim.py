"""What `rllib-envs-slim` leaves to the full package. Both distributions install the same files."""

import functools
import importlib.metadata
import sys

from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import warn

FULL, SLIM = "rllib-envs", "rllib-envs-slim"

# Every other module keeps to Python 3.10, NumPy 1.26 and the libraries in slim/pyproject.toml.
FULL_ONLY = (
    *("callbacks", "experiments", "grpo", "rllib", "testing"),
    *("adapters.datasets", "adapters.multi_agent", "adapters.space_maps", "adapters.wrappers"),
    *("adapters.user_agents", "adapters.user_env"),
    *("openenv.bridge", "openenv.connections", "openenv.encodings", "openenv.guard", "openenv.schemas"),
    *("openenv.served", "openenv.serving", "openenv.sessions", "openenv.tools"),
    *("tasks.negotiation.advise", "tasks.negotiation.duel_text_env", "tasks.sourcing.market_text_env"),
    *("bargaining", "tasks.bargaining.anac", "tasks.bargaining.bridge", "tasks.bargaining.players"),
    *("tasks.replay.env", "tasks.replay.multi_agent_env"),
)


class NeedsFullPackage(InputError, ImportError):
    """The slim distribution was asked for something that it cannot do."""


@functools.cache
def _installed() -> set[str]:
    return {name for name in (FULL, SLIM) if any(True for _ in importlib.metadata.distributions(name=name))}


def require_full(what: str) -> None:
    if _installed() == {SLIM}:
        raise NeedsFullPackage(f"{what} needs the full package, {FULL}, in place of {SLIM}")


def is_full_only(module: str) -> bool:
    return f"{module}.".startswith(tuple(f"rllib_envs.{name}." for name in FULL_ONLY))


class _FullOnlyFinder:
    """A trainer's own Ray may be installed, so these modules would otherwise load and then misbehave."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if is_full_only(name):
            require_full(name)


def check_install() -> None:
    if _installed() == {SLIM}:
        sys.meta_path.insert(0, _FullOnlyFinder())
    elif _installed() == {FULL, SLIM}:
        warn(
            f"{FULL} and {SLIM} are both installed, so one hides the other's files, and uninstalling one breaks "
            f"the other. Run `pip uninstall {FULL} {SLIM}`, and install one of them."
        )
