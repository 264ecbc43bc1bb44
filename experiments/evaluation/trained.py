"""Policies from checkpoints and scripts."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from rllib_envs.core.compiled import Array
from rllib_envs.experiments.runs.checkpoints import MODULES_IN_CHECKPOINT, module_names, require_undamaged
from rllib_envs.experiments.runs.store import best_checkpoint, is_run, trials_in
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.rllib.modules.basic import ScriptedModule
from rllib_envs.tasks.negotiation.baselines import time_based_side
from rllib_envs.tasks.negotiation.games import Duel, TaskArguments
from rllib_envs.utils.errors import InputError, unknown


def load_policy(
    run: Source,
    *,
    agent: str | None = None,
    checkpoint: Source | None = None,
    seed: int | None = None,
    explore: bool = False,
) -> ModulePolicy:
    """A trained policy, greedy unless `explore` is set. This starts no Ray.

    `run` is a run folder or a checkpoint. `checkpoint` is a path, or a name within the run; by default
    it is the best one, of `seed` if that is given. Checkpoints are pickles: load only those you trust.
    """
    found = _find_checkpoint(Path(run).expanduser(), checkpoint, seed)
    require_undamaged(found)
    modules, names = found / MODULES_IN_CHECKPOINT, module_names(found)
    if agent is None and len(names) > 1:
        raise InputError(f"this checkpoint has several policies; pass agent= one of {', '.join(names)}")
    if agent == "buyer" and names == [DEFAULT_MODULE_ID]:
        agent = None  # a buyer has the same spaces in both games
    if agent is not None and agent not in names:
        raise unknown("agent", agent, names)
    with ray_output_to(None):  # RLlib warns about its own use of a deprecated class
        module = RLModule.from_checkpoint((modules / (agent or names[0])).resolve())
    if module.is_stateful():
        raise InputError(
            "this policy is recurrent; load it with RLModule.from_checkpoint and carry its state"
        )
    return ModulePolicy(module, explore)


def _find_checkpoint(run: Path, checkpoint: Source | None, seed: int | None) -> Path:
    if checkpoint is None:
        is_checkpoint = (run / MODULES_IN_CHECKPOINT).is_dir() and not is_run(run)
        return run if is_checkpoint else best_checkpoint(run, seed)
    trials = [trial.path for trial in trials_in(run) if seed in (None, trial.seed)]
    places = {(folder / checkpoint).resolve() for folder in (Path(), run, *trials)}
    found = [place for place in places if (place / MODULES_IN_CHECKPOINT).is_dir()]
    if len(found) != 1:
        raise InputError(
            f"{len(found)} checkpoints in {run} match {str(checkpoint)!r}; give its path, or seed="
        )
    return found[0]


def scripted_opponent(agent: str, env_config: Mapping[str, Any] | None = None) -> RLModuleSpec:
    """The duel's `time_based` buyer or supplier as a module. Leave it out of `policies_to_train`."""
    game = Duel(TaskArguments.parse(env_config or {}, "env_config"), 1)
    if agent not in game.agents:
        raise unknown("agent", agent, game.agents)
    return scripted_module(functools.partial(time_based_side, game, game.agents.index(agent)))


def scripted_module(script: Callable[[Array], Array]) -> RLModuleSpec:
    return RLModuleSpec(module_class=ScriptedModule, model_config={"script": script})
