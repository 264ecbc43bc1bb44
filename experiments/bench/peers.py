"""PPO's steps per CPU-second beside other libraries', with equal networks, batches and gradient steps."""

import itertools
import os
import statistics
from collections.abc import Callable

import gymnasium as gym
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from rich import box
from rich.console import Console
from rich.table import Table

from rllib_envs.experiments.algorithms.configs import add_metrics, fast_path
from rllib_envs.experiments.bench.speed import StockWithSameSteps, Work, readings_in_turn
from rllib_envs.rllib.compat.cluster import local_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require

ENVS, BATCH, MINIBATCH, EPOCHS, LAYERS = 256, 8192, 1024, 4, (64, 64)
_NATIVE, _PYTHON = "CartPole-v1", "Pendulum-v1"


def _rllib(env: str, is_fast: bool) -> Work:
    config = (
        PPOConfig()
        .environment(env)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS)
        .training(train_batch_size_per_learner=BATCH, minibatch_size=MINIBATCH, num_epochs=EPOCHS)
        .training(lr=3e-4, lambda_=0.95, clip_param=0.2, use_kl_loss=False, vf_clip_param=1e9)
        .rl_module(model_config={"fcnet_hiddens": list(LAYERS), "vf_share_layers": False})
    )
    if env == _NATIVE:
        config.env_runners(gym_env_vectorize_mode="vector_entry_point")
    config = fast_path(config) if is_fast else config.learners(learner_class=StockWithSameSteps)
    algorithm = add_metrics(config).build_algo()
    return lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"])


def _stable_baselines(env: str) -> Work:
    library = require("stable_baselines3", "peers")
    envs = library.common.vec_env.DummyVecEnv([lambda: gym.make(env)] * ENVS)
    sizes = {"n_steps": BATCH // ENVS, "batch_size": MINIBATCH, "n_epochs": EPOCHS}
    model = library.PPO("MlpPolicy", envs, policy_kwargs={"net_arch": list(LAYERS)}, device="cpu", **sizes)

    def work() -> int:
        before = model.num_timesteps
        return int(model.learn(BATCH, reset_num_timesteps=False).num_timesteps - before)

    return work


def _rejax(env: str) -> Work:
    jax = require("jax", "peers")
    algorithm = require("rejax", "peers").PPO.create(
        env=env,
        num_envs=ENVS,
        num_steps=BATCH // ENVS,
        num_minibatches=BATCH // MINIBATCH,
        num_epochs=EPOCHS,
        agent_kwargs={"hidden_layer_sizes": LAYERS, "activation": "tanh"},
    )
    state, iterate = algorithm.init_state(jax.random.PRNGKey(0)), jax.jit(algorithm.train_iteration)

    def work() -> int:
        nonlocal state
        before, state = int(state.global_step), jax.block_until_ready(iterate(state))
        return int(state.global_step) - before

    return work


def _env_alone(env: str) -> Work:
    envs = gym.make_vec(env, ENVS, "vector_entry_point" if env == _NATIVE else "sync")
    envs.reset(seed=0)
    actions = envs.action_space.sample()

    def work() -> int:
        envs.step(actions)
        return ENVS

    return work


def run_benchmark(console: Console, rounds: int) -> None:
    torch.set_num_threads(1)
    os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false", "NPROC": "1"}
    sides: dict[str, Callable[[str], Work]] = {
        "ours": lambda env: _rllib(env, is_fast=True),
        "rejax": _rejax,
        "Stable-Baselines3": _stable_baselines,
        "stock RLlib": lambda env: _rllib(env, is_fast=False),
        "the env alone": _env_alone,
    }
    with ray_output_to(None), local_ray():
        built = {}
        for env, name in itertools.product((_NATIVE, _PYTHON), sides):
            try:
                if (env, name) != (_PYTHON, "rejax"):  # it plays only envs that are written in JAX
                    built[env, name] = sides[name](env)
            except InputError as absence:
                console.print(f"{name} is left out on {env}: {absence}")
        readings = readings_in_turn(built, rounds, console)
    table = Table(
        "env", "side", "steps per CPU-second", "slowest to fastest", "ours to it", box=box.SIMPLE_HEAD
    )
    for (env, name), values in readings.items():
        ratio = statistics.median(a / b for a, b in zip(readings[env, "ours"], values, strict=True))
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        table.add_row(env, name, f"{statistics.median(values):,.0f}", spread, f"{ratio:.2f}x")
    console.print(table, soft_wrap=False)
