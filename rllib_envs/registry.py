"""Finding the installed tasks, and building their envs."""

import functools
import importlib.metadata
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from rllib_envs.core.task import EnvSpec, Ref, Task, on_definition
from rllib_envs.utils.errors import InputError, refuse_unknown, unknown
from rllib_envs.utils.imports import import_named
from rllib_envs.utils.slim import require_full
from rllib_envs.utils.terminal import printable, warn

ENTRY_POINTS = "rllib_envs.tasks"
_BUILT_IN = (
    "rllib_envs.tasks.negotiation.task:TASK",
    "rllib_envs.tasks.sourcing.task:TASK",
    "rllib_envs.tasks.bargaining.task:TASK",
    "rllib_envs.tasks.compression.task:TASK",
    "rllib_envs.tasks.webshop.task:TASK",
    "rllib_envs.tasks.replay.task:TASK",
    "rllib_envs.openenv.task:TASK",
)
_PREFIX = "rllib_envs:"
_GYMNASIUM = "Gymnasium's registry"


class _Installed:
    """A plug-in that is broken, or claims a name that another has, is left out with a warning."""

    def __init__(self) -> None:
        plug_ins = sorted({point.value for point in importlib.metadata.entry_points(group=ENTRY_POINTS)})
        self.waiting = [*_BUILT_IN, *plug_ins]
        self.loaded: dict[Ref, Task] = {}
        self.problems: dict[Ref, str] = {}
        self.tasks: dict[str, Task] = {}
        self.specs: dict[str, EnvSpec] = {}

    def load(self) -> None:
        trying, self.waiting = self.waiting, []
        for ref in trying:
            try:
                task = import_named(ref)
                if not isinstance(task, Task):
                    raise InputError(f"it is a {type(task).__name__}, and not a rllib_envs.Task")
                self.loaded[ref] = task
            except InputError as error:
                self.waiting.append(ref) if _is_mid_import(ref) else self._refuse(ref, str(error))
        owners: dict[str, list[Ref]] = {}
        for ref, task in self.loaded.items():
            for name in _names_claimed(task):
                owners.setdefault(name, []).append(ref)
            for spec in task.envs:
                if (
                    spec.id in gym.registry
                    and getattr(gym.registry[spec.id].entry_point, "func", None) is not make
                ):
                    owners[f"id {spec.id}"].append(_GYMNASIUM)
        for name, refs in owners.items():
            for ref in refs:
                if len(refs) > 1 and ref not in (*_BUILT_IN, _GYMNASIUM):
                    other = next(each for each in refs if each != ref)
                    self._refuse(ref, f"its {name} is a duplicate of one in {other}")
        self.tasks = {task.name: task for ref, task in self.loaded.items() if ref not in self.problems}
        self.specs = {spec.id: spec for task in self.tasks.values() for spec in task.envs}
        for task in self.tasks.values():
            _register_with_gymnasium(task)

    def _refuse(self, ref: Ref, cause: str) -> None:
        if ref not in self.problems:
            self.problems[ref] = f"the plug-in {ref} is left out: {printable(cause)}"
            warn(self.problems[ref])


def _names_claimed(task: Task) -> Iterator[str]:
    yield from (f"id {spec.id}" for spec in task.envs)
    yield f"task name {task.name}"
    yield from (f"preset {name}" for name in task.preset_files())
    yield from (f"command {name}" for name in task.commands)


def _is_mid_import(ref: Ref) -> bool:
    """A plug-in that is imported first is what imports us, and has not yet defined its task."""
    package = re.split(r"[.:]", ref)[0]
    return any(
        getattr(getattr(module, "__spec__", None), "_initializing", False)
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] == package
    )


_installed = _Installed()


def _current() -> _Installed:
    if _installed.waiting:
        _installed.load()
    return _installed


def tasks() -> dict[str, Task]:
    return _current().tasks


def specs() -> dict[str, EnvSpec]:
    return _current().specs


def packages() -> set[str]:
    """The top-level packages of the installed tasks."""
    return {re.split(r"[.:]", ref)[0] for ref in _current().loaded}


def is_built_in(task: Task) -> bool:
    return any(_current().loaded.get(ref) is task for ref in _BUILT_IN)


def presets() -> dict[str, Path]:
    return {name: path for task in tasks().values() for name, path in task.preset_files().items()}


def task_of(spec: EnvSpec) -> Task:
    return tasks()[spec.task]


def find_spec(env: object) -> EnvSpec | None:
    """The spec of an id, with or without the `rllib_envs:` that makes Gymnasium import this package."""
    return specs().get(env.removeprefix(_PREFIX)) if isinstance(env, str) else None


def spec_of(env_id: str) -> EnvSpec:
    if (spec := find_spec(env_id)) is None:
        raise unknown_name("env", env_id, specs())
    return spec


def is_user_env(name: str) -> bool:
    """Whether this could be one: a Gymnasium id that no task declares, or `module:name`."""
    return (":" in name or name in gym.registry) and not name.startswith(_PREFIX) and name not in specs()


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    hints = list(_current().problems.values())
    stem, is_versioned, _ = name.rpartition("-v")
    if newer := [each for each in specs() if is_versioned and each.rpartition("-v")[0] == stem]:
        hints = [f"its rules have changed, and the version that is installed is {newer[-1]}"]
    elif not hints and re.search(r"-v\d+$", name):
        hints = [f"install its plug-in, or for a Gymnasium id that a module registers, write module:{name}"]
    return InputError(f"{unknown(kind, name, known)}" + "".join(f" ({hint})" for hint in hints))


def single_agent_text_spec(env_id: str) -> EnvSpec:
    spec = spec_of(env_id)
    if not spec.is_text or spec.multi_agent:
        choices = ", ".join(each.id for each in specs().values() if each.is_text and not each.multi_agent)
        raise InputError(f"{spec.id} is not a single-agent text env; choose from {choices}")
    return spec


def importing_id(env_id: str) -> str:
    """The form of an id that works in any process, with nothing registered or imported beforehand."""
    return _PREFIX + spec_of(env_id).id


def make(env_id: str, /, **arguments: Any) -> Any:
    """Build one env, with no wrappers. A multi-agent id gives an RLlib `MultiAgentEnv`.

    Args:
        env_id: One of `ENV_IDS`, which include those of installed plug-ins.
        **arguments: The env's arguments, and `render_mode="ansi"`. An unknown or invalid one raises `InputError`.
    """
    spec, render_mode = spec_of(env_id), arguments.pop("render_mode", None)
    if spec.env:
        env = spec.load(spec.env)(spec.parse(arguments))
    else:
        adapter = "multi_agent:TurnEnv" if spec.multi_agent else "gym_envs:GameEnv"
        env = import_named(f"rllib_envs.adapters.{adapter}")(spec.make_game(arguments, 1))
        if render_mode and spec.narrate:
            env.narrator = spec.load(spec.narrate)
    return _rendering(env, env_id, render_mode)


def make_vector(env_id: str, /, num_envs: int = 1, **arguments: Any) -> Any:
    render_mode = arguments.pop("render_mode", None)
    game = spec_of(env_id).make_game(arguments, num_envs)
    return _rendering(import_named("rllib_envs.adapters.gym_envs:GameVectorEnv")(game), env_id, render_mode)


def _rendering(env: Any, env_id: str, render_mode: str | None) -> Any:
    if render_mode and not env.metadata.get("render_modes"):
        raise InputError(f"{env_id} does not render, so render_mode has no effect")
    refuse_unknown("render_mode", [render_mode] if render_mode else [], env.metadata.get("render_modes", ()))
    if render_mode:
        env.unwrapped.render_mode = render_mode
    return env


def _create_for_rllib(env_id: str, env_config: Any) -> Any:
    # RLlib asks for the vector entry point by adding `num_envs`.
    env = (make_vector if "num_envs" in env_config else make)(env_id, **env_config)
    if spec_of(env_id).offline and getattr(env_config, "worker_index", None):
        env.shard.narrow(env_config.worker_index - 1, env_config.num_workers)
    return env


def is_our_creator(creator: object) -> bool:
    return getattr(creator, "func", None) is _create_for_rllib


def register() -> None:
    """Register every id with Tune. Tune forgets names at `ray.shutdown()`, so this can be repeated."""
    require_full("registering with Tune")
    from ray.tune import register_env

    for env_id in specs():
        register_env(env_id, functools.partial(_create_for_rllib, env_id))


def _register_with_gymnasium(task: Task) -> None:
    for spec in task.envs:
        if spec.id not in gym.registry:
            gym.register(
                spec.id,
                entry_point=functools.partial(make, spec.id),
                vector_entry_point=functools.partial(make_vector, spec.id) if spec.game else None,
                # The envs enforce the order of calls themselves, and Gymnasium's wrappers reject several agents.
                order_enforce=False,
                disable_env_checker=True,
            )


on_definition.append(lambda task: _register_with_gymnasium(task) if _installed.waiting else None)
