"""What the process that trials are forked from does, while the driver is still importing and checking."""

import importlib
import os

from rllib_envs.utils.garbage import collect_less_often


def import_rllib() -> None:
    """This suits workers that each get one CPU and no GPU."""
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
