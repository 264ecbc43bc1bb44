"""Getting a trial's process ready while the driver is still importing and checking."""

import importlib
import os
import time

import ray

from rllib_envs.utils.garbage import collect_less_often


def start_workers(count: int) -> None:
    """Leaves idle workers that Tune's actors can take.

    Ray gives an actor only a worker with the same runtime env that has run nothing else. So these are asked for
    as Tune would, and given up before they have started. If that comes too late, a trial only starts slower.
    """
    from ray.tune.execution.class_cache import _ActorClassCache

    placeholder = _ActorClassCache().get(type("Placeholder", (), {}))
    actors = [placeholder.remote() for _ in range(count)]
    time.sleep(0.15)
    for actor in actors:
        ray.kill(actor)


def import_rllib() -> None:
    """A setup hook, for workers that each get one CPU and no GPU."""
    collect_less_often()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Ray would set this only after torch had read it
    optimizer = importlib.import_module("torch.optim").Optimizer
    # These import torch's compiler, for a second or two, only to switch it off.
    for method in (optimizer.add_param_group, optimizer.state_dict, optimizer.load_state_dict):
        if plain := getattr(method, "__wrapped__", None):
            setattr(plain, "__dynamo_disable", plain)
    for module in ("rllib.fast.runner", "rllib.fast.learner", "rllib.modules.basic"):
        importlib.import_module(f"rllib_envs.{module}")


def import_and_compile() -> None:
    """The same, for PPO on a batched game, whose rules the driver compiles meanwhile."""
    import_rllib()
    importlib.import_module("rllib_envs.rllib.fast.kernels").compile_for_choices()
