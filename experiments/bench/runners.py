"""PPO's throughput with remote runners, and the costs that decide where more of them stop helping."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from ray import cloudpickle
from rich import box
from rich.console import Console
from rich.table import Table

from rllib_envs.experiments.bench.speed import ENVS, TASK, TRAINING
from rllib_envs.experiments.configs import ppo_config
from rllib_envs.rllib.compat.cluster import local_ray
from rllib_envs.rllib.compat.noise import ray_output_to

BATCH, _ITERATIONS = 49_152, 10


def _timing(owner: Any, name: str, seconds: list[float]) -> None:
    method: Callable[..., Any] = getattr(owner, name)

    def timed(*arguments: Any, **keywords: Any) -> Any:
        started = time.perf_counter()
        result = method(*arguments, **keywords)
        seconds.append(time.perf_counter() - started)
        return result

    setattr(owner, name, timed)


def _row(runners: int) -> list[str]:
    algorithm = (
        ppo_config("Negotiation-v0", TASK)
        .env_runners(num_env_runners=runners, num_envs_per_env_runner=ENVS)
        .training(train_batch_size_per_learner=BATCH, **TRAINING)
        .evaluation(evaluation_interval=None)
        .build_algo()
    )
    algorithm.train()
    group, learning, sending, whole, steps = algorithm.env_runner_group, list[float](), list[float](), [], 0
    _timing(algorithm.learner_group, "update", learning)
    _timing(group, "sync_weights", sending)
    for _ in range(_ITERATIONS):
        started = time.perf_counter()
        steps += algorithm.train()["env_runners"]["num_env_steps_sampled"]
        whole.append(time.perf_counter() - started)
    sizes = group.foreach_env_runner(
        lambda own: len(cloudpickle.dumps(own.sample())), local_env_runner=not runners
    )
    weights = len(cloudpickle.dumps(algorithm.env_runner.get_state(components="rl_module")))
    algorithm.stop()
    learnt, sent, spent = map(statistics.fmean, (learning, sending, whole))
    return [
        str(runners),
        f"{steps / sum(whole):,.0f}",
        *(f"{1000 * seconds:,.1f}" for seconds in (spent - learnt - sent, learnt, sent)),
        f"{sum(sizes):,}",
        f"{weights:,}",
    ]


def run_benchmark(console: Console) -> None:
    torch.set_num_threads(1)
    headings = (
        "sampling and the rest, ms",
        "learning, ms",
        "sending weights, ms",
        "bytes of samples",
        "bytes of weights",
    )
    table = Table("remote runners", "steps per second", *headings, box=box.SIMPLE_HEAD)
    with ray_output_to(None), local_ray():
        for runners in (0, 1, 2):
            table.add_row(*_row(runners))
    console.print(table, f"Times and bytes are for one iteration of {BATCH:,} steps.", soft_wrap=False)
