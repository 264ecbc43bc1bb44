"""Learning on other people's envs: Hopper beside Stable-Baselines3, and a shared critic beside separate ones."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from rich import box
from rich.console import Console
from rich.table import Table

from rllib_envs.core.policy import Policy
from rllib_envs.experiments.evaluation.intervals import seeds_margin
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.rllib.compat.cluster import local_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.modules.mapped import live_policy
from rllib_envs.utils.extras import require

_HOPPER, _SPREAD = "Hopper-v5", "mpe2.simple_spread.simple_spread:parallel_env"
_ENVS, _BATCH = 4, 2048
# Stable-Baselines3's defaults, under RLlib's names.
_AS_THEIRS = {
    "normalize": True,
    "env_runners.num_envs_per_env_runner": _ENVS,
    "training": {
        **{"train_batch_size": _BATCH, "minibatch_size": 64, "num_epochs": 10, "lr": 3e-4, "lambda_": 0.95},
        **{"clip_param": 0.2, "entropy_coeff": 0.0, "vf_loss_coeff": 0.5, "grad_clip": 0.5},
    },
    "model": {"fcnet_hiddens": [64, 64], "free_log_std": True},
}
_Trained = tuple[Policy, float]  # with the CPU seconds that it took


def _plan(env: str, steps: int, episodes: int, overrides: Mapping[str, Any]) -> Plan:
    fixed = {"steps": steps, "evaluation.interval": 0, "evaluation.final_episodes": episodes}
    return Plan(load_experiment(env, {**overrides, **fixed}))


def _ours(plan: Plan, seed: int) -> _Trained:
    started, algorithm = time.process_time(), plan.algorithm.build_config().debugging(seed=seed).build_algo()
    while algorithm.train()["num_env_steps_sampled_lifetime"] < plan.experiment.steps:
        pass
    return live_policy(algorithm, plan.envs.agents), time.process_time() - started


def _stable_baselines(plan: Plan, seed: int) -> _Trained:
    started, library = time.process_time(), require("stable_baselines3", "peers")
    vectors = library.common.vec_env
    envs = vectors.VecNormalize(vectors.DummyVecEnv([lambda: gym.make(_HOPPER)] * _ENVS))
    model = library.PPO("MlpPolicy", envs, n_steps=_BATCH // _ENVS, seed=seed, device="cpu")
    model.learn(plan.experiment.steps)

    def act(observation: Any) -> Any:
        return model.predict(envs.normalize_obs(observation), deterministic=True)[0]

    return plan.envs.user_policy(act, "Stable-Baselines3"), time.process_time() - started


def _compare(
    console: Console,
    title: str,
    sides: Mapping[str, tuple[Plan, Callable[[Plan, int], _Trained]]],
    seeds: int,
) -> None:
    """Both sides are scored greedily on the same episodes, and paired by seed."""
    returns, seconds = np.zeros((2, len(sides), seeds))
    for seed in range(seeds):
        for side, (name, (plan, train)) in enumerate(sides.items()):
            with ray_output_to(None):
                policy, seconds[side, seed] = train(plan, seed)
            returns[side, seed] = np.mean(plan.envs.score(policy)[0].columns[plan.envs.spec.headline])
            console.print(f"{title}, {name}, seed {seed}: {returns[side, seed]:,.1f}")
    table = Table(title, "return", "each seed", "CPU seconds a seed", box=box.SIMPLE_HEAD)
    rows = [*zip(sides, returns, seconds, strict=True), ("difference", returns[0] - returns[1], None)]
    for name, values, spent in rows:
        mean = f"{values.mean():,.1f} ± {seeds_margin(values):,.1f}"
        table.add_row(
            name,
            mean,
            "; ".join(f"{each:,.1f}" for each in values),
            "" if spent is None else f"{spent.mean():.0f}",
        )
    console.print(table, soft_wrap=False)


def run_hopper(console: Console, seeds: int, steps: int) -> None:
    torch.set_num_threads(1)
    require("mujoco", "peers")
    plan = _plan(_HOPPER, steps, 20, _AS_THEIRS)
    with ray_output_to(None), local_ray():
        _compare(
            console, _HOPPER, {"ours": (plan, _ours), "Stable-Baselines3": (plan, _stable_baselines)}, seeds
        )


def run_critics(console: Console, seeds: int, steps: int) -> None:
    torch.set_num_threads(1)
    require("mpe2", "peers")
    plans = {
        each: _plan(_SPREAD, steps, 200, {"critic": each, "normalize": True})
        for each in ("shared", "separate")
    }
    with ray_output_to(None), local_ray():
        _compare(console, "simple_spread", {name: (plan, _ours) for name, plan in plans.items()}, seeds)
