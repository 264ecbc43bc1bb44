"""Configs that RLlib's users already have, with and without `fast_path`. None of the envs is ours."""

import functools
import statistics
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole
from ray.tune import register_env
from rich import box
from rich.console import Console
from rich.table import Table

from rllib_envs.experiments.algorithms.configs import fast_path
from rllib_envs.experiments.bench.speed import Work, readings_in_turn
from rllib_envs.rllib.compat.cluster import local_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.utils.extras import require

_ENVS, _SPREAD = 16, "simple_spread"


def _small(env: Any, batch: int = 2048, **arguments: Any) -> PPOConfig:
    return (
        PPOConfig()
        .environment(env, env_config=arguments)
        .env_runners(num_envs_per_env_runner=_ENVS)
        .training(train_batch_size_per_learner=batch, minibatch_size=256, num_epochs=4)
        .rl_module(model_config={"fcnet_hiddens": [64, 64]})
    )


def _log_length(*, episode: Any, metrics_logger: Any, **_: Any) -> None:
    metrics_logger.log_value("steps_survived", len(episode), reduce="mean")


def _two_carts() -> PPOConfig:
    return _small(MultiAgentCartPole, 1024, num_agents=2).multi_agent(
        policies={"p0", "p1"}, policy_mapping_fn=lambda agent, *_, **__: f"p{agent}"
    )


def _spread_env() -> Any:
    return require("mpe2.simple_spread.simple_spread", "peers").parallel_env()


def _spread() -> PPOConfig:
    register_env(_SPREAD, lambda _: ParallelPettingZooEnv(_spread_env()))
    return _small(_SPREAD, 800).multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")


def _env_alone(make: Callable[[], Any]) -> Work:
    """The same action each step, so that drawing one is not counted."""
    env = make()
    seen = env.reset(seed=0)[0]
    if is_single := isinstance(env.action_space, gym.Space):
        action = env.action_space.sample()
    else:
        action = {agent: env.action_space(agent).sample() for agent in seen}

    def work() -> int:
        for _ in range(100):
            _, _, terminated, truncated, _ = env.step(action)
            if (terminated or truncated) if is_single else not env.agents:
                env.reset()
        return 100

    return work


# Each config, with the env alone where that is what limits it.
CONFIGS: dict[str, tuple[Callable[[], PPOConfig], Callable[[], Any] | None]] = {
    "CartPole, RLlib's defaults": (
        lambda: PPOConfig().environment("CartPole-v1").training(train_batch_size_per_learner=1000),
        None,
    ),
    "CartPole, 16 envs": (lambda: _small("CartPole-v1"), functools.partial(gym.make, "CartPole-v1")),
    "the same with on_episode_end": (
        lambda: _small("CartPole-v1").callbacks(on_episode_end=_log_length),
        None,
    ),
    "Pendulum with MeanStdFilter": (
        lambda: _small("Pendulum-v1").env_runners(env_to_module_connector=lambda *_: MeanStdFilter()),
        functools.partial(gym.make, "Pendulum-v1"),
    ),
    "MultiAgentCartPole, two policies": (_two_carts, None),
    "simple_spread, a shared policy": (_spread, _spread_env),
}


def training(config: PPOConfig) -> Work:
    algorithm = config.env_runners(num_env_runners=0).debugging(seed=0).build_algo()
    return lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"])


def run_benchmark(console: Console, rounds: int) -> None:
    torch.set_num_threads(1)
    _spread_env()  # refuses now if its library is missing
    with ray_output_to(None), local_ray():
        sides = {}
        for name, (config, env) in CONFIGS.items():
            sides[name, "ours"] = training(fast_path(config(), strict=True))
            sides[name, "stock"] = training(config())
            sides |= {(name, "env"): _env_alone(env)} if env else {}
        readings = readings_in_turn(sides, rounds, console)

    def ratios(name: str, side: str) -> list[float]:
        return [a / b for a, b in zip(readings[name, "ours"], readings[name, side], strict=True)]

    headings = "config", "stock", "ours", "ratio", "least to most", "share of the env's own rate"
    table = Table(*headings, box=box.SIMPLE_HEAD)
    for name in CONFIGS:
        speeds = (f"{statistics.median(readings[name, side]):,.0f}" for side in ("stock", "ours"))
        to_stock = ratios(name, "stock")
        share = f"{statistics.median(ratios(name, 'env')):.0%}" if (name, "env") in readings else ""
        spread = f"{min(to_stock):.1f} to {max(to_stock):.1f}"
        table.add_row(name, *speeds, f"{statistics.median(to_stock):.1f}x", spread, share)
    console.print(table, "Speeds are env steps per CPU-second, on one thread.", soft_wrap=False)
