"""Steps per CPU-second of every side, measured in turn so that a busy host slows them all alike."""

import collections
import functools
import importlib.util
import math
import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, TypeVar

import gymnasium as gym
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from rich import box
from rich.console import Console
from rich.table import Table

from rllib_envs.experiments.bench import envs_alone
from rllib_envs.experiments.bench.plain_ppo import PlainPPO
from rllib_envs.experiments.configs import ppo_config
from rllib_envs.rllib.compat.cluster import local_ray
from rllib_envs.rllib.compat.noise import ray_output_to

Work = Callable[[], int]  # does some steps and returns how many
_Name = TypeVar("_Name")

TASK, MARKET = {"task": "multi_issue"}, {"suppliers": 5}
ENVS, BATCH = 512, 6144
TRAINING = {
    "minibatch_size": 1024,
    "num_epochs": 4,
    "lr": 3e-3,
    "gamma": 1.0,
    "lambda_": 0.95,
    "clip_param": 0.2,
    "entropy_coeff": 0.05,
    "use_kl_loss": False,
    "grad_clip": None,
}
_SECONDS_PER_READING = 1.0
_RATIOS = [
    ("fast", "stock", 5),
    ("duel, fast", "duel, stock", 12),
    ("market, fast", "market, stock", 20),
    ("fast", "plain torch loop", 0.85),
    ("env, batch of 1,024", "OpenSpiel bargaining", 20),
    ("env, one at a time", "OpenSpiel bargaining", 0.5),
    ("fast", "stock at its best", None),
    ("fast, 10x envs and batch", "fast", None),
]


class StockWithSameSteps(PPOTorchLearner):
    """Stock PPO counts its padding rows toward minibatches. This takes as many as the real steps need."""

    def update(self, *arguments: Any, **keywords: Any) -> Any:
        rows = collections.Counter[Any]()
        for episode in keywords["training_data"].episodes:
            for own in getattr(episode, "agent_episodes", {None: episode}).values():
                rows[own.module_id] += len(own)
        count = math.ceil(keywords["num_epochs"] * max(rows.values()) / keywords["minibatch_size"])
        return super().update(*arguments, **keywords | {"num_total_minibatches": count})


def _rllib(env_id: str, *, fast: bool, best_stock: bool = False, scale: int = 1) -> Work:
    config = (
        ppo_config(env_id, MARKET if env_id.startswith("Sourcing") else TASK, fast=fast)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS * scale)
        .training(train_batch_size_per_learner=BATCH * scale, **TRAINING)
        # RLlib's default module, which is the plain loop's network. The presets' has fewer outputs.
        .rl_module(rl_module_spec=RLModuleSpec(), model_config={"fcnet_hiddens": [64, 64]})
        .evaluation(evaluation_interval=None)
    )
    if not fast:
        config.learners(learner_class=StockWithSameSteps)
    if best_stock:
        config.env_runners(gym_env_vectorize_mode="vector_entry_point", episodes_to_numpy=False)
        config.environment(normalize_actions=False, clip_actions=False)
    algorithm = config.build_algo()
    return lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"])


def _plain() -> Work:
    env = gym.make_vec("Negotiation-v0", ENVS, task=TASK["task"])
    return PlainPPO(env, TRAINING | {"train_batch_size_per_learner": BATCH}).train


def _sides(scale: bool) -> dict[str, Callable[[], Work]]:
    single, duel = (
        functools.partial(_rllib, "Negotiation-v0"),
        functools.partial(_rllib, "NegotiationDuel-v0"),
    )
    sides: dict[str, Callable[[], Work]] = {
        "fast": lambda: single(fast=True),
        "plain torch loop": _plain,
        "stock": lambda: single(fast=False),
        "stock at its best": lambda: single(fast=False, best_stock=True),
        "duel, fast": lambda: duel(fast=True),
        "duel, stock": lambda: duel(fast=False),
        "market, fast": lambda: _rllib("SourcingMarket-v0", fast=True),
        "market, stock": lambda: _rllib("SourcingMarket-v0", fast=False),
        "env, batch of 1,024": lambda: envs_alone.batched(TASK, 1024),
        "env, one at a time": lambda: envs_alone.single(TASK),
    }
    if importlib.util.find_spec("pyspiel"):
        sides["OpenSpiel bargaining"] = envs_alone.open_spiel
    if scale:
        sides["fast, 10x envs and batch"] = lambda: single(fast=True, scale=10)
    return sides


def _reading(work: Work) -> float:
    steps, started = 0, time.process_time()
    while (spent := time.process_time() - started) < _SECONDS_PER_READING:
        steps += work()
    return steps / spent


def readings_in_turn(sides: dict[_Name, Work], rounds: int, console: Console) -> dict[_Name, list[float]]:
    for work in [*sides.values()] * 2:
        work()  # compiles and warms up
    readings: dict[_Name, list[float]] = {name: [] for name in sides}
    for done in range(rounds):
        for name, work in sides.items():
            readings[name].append(_reading(work))
        console.print(f"round {done + 1} of {rounds}")
    return readings


def _peak_mib(work: Work) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def run_benchmark(console: Console, rounds: int, scale: bool) -> None:
    torch.set_num_threads(1)
    console.print(f"Building every side, then measuring each {rounds} time(s) in turn")
    with ray_output_to(None), local_ray():
        sides = {name: build() for name, build in _sides(scale).items()}
        readings = readings_in_turn(sides, rounds, console)
        peaks = {name: _peak_mib(work) for name, work in sides.items()}

    speeds = Table("side", "steps per CPU-second", "slowest to fastest", "peak MiB", box=box.SIMPLE_HEAD)
    for name, values in readings.items():
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        speeds.add_row(name, f"{statistics.median(values):,.0f}", spread, f"{peaks[name]:.1f}")
    ratios = Table("measure", "against", "ratio", "floor", box=box.SIMPLE_HEAD)
    for ours, theirs, floor in _RATIOS:
        if ours in readings and theirs in readings:
            ratio = statistics.median(a / b for a, b in zip(readings[ours], readings[theirs], strict=True))
            ratios.add_row(ours, theirs, f"{ratio:.2f}x", f"{floor}x" if floor else "")
    console.print(speeds, ratios, soft_wrap=False)
    console.print("Peak memory is what Python and NumPy allocate during one call.")
    if "OpenSpiel bargaining" not in sides:
        console.print(
            "For the comparison with OpenSpiel, in your copy of rllib-envs, run: pip install '.[bench]'"
        )
