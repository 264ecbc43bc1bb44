"""Whether memory and descriptors stay flat over a long run."""

import gc
import time
from collections.abc import Callable

from rich.console import Console

from rllib_envs import registry
from rllib_envs.adapters.episodes import EnvEpisodes, Episode
from rllib_envs.core.episodes import play_episodes
from rllib_envs.core.policy import Policy, Script
from rllib_envs.experiments.configs import ppo_config
from rllib_envs.experiments.runs.trials import STEPS
from rllib_envs.rllib.compat.cluster import local_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.utils.extras import require

psutil = require("psutil", "bench")

_READINGS = 10
_TEXT_POLICIES = {
    "NegotiationText-v1": "time_based",
    "NegotiationDuelText-v1": "time_based",
    "WebShopText-v0": "named_options",
}


def _soak(console: Console, name: str, total: int, advance: Callable[[int], object]) -> None:
    process, memory, descriptors, started = psutil.Process(), [], [], time.perf_counter()
    for reading in range(1, _READINGS + 1):
        advance(total * reading // _READINGS)
        gc.collect()
        memory.append(process.memory_info().rss / 2**20)
        descriptors.append(process.num_fds())
    console.print(f"{name}: {total:,} in {time.perf_counter() - started:.0f} s")
    console.print(f"  MiB at each tenth: {' '.join(f'{size:.0f}' for size in memory)}")
    console.print(f"  descriptors: {' '.join(map(str, descriptors))}")


def _text_player(env_id: str, policy: str) -> Callable[[int], None]:
    env, played = registry.make(env_id), 0
    player = registry.spec_of(env_id).load_baselines()[policy](env)
    script = player if isinstance(player, Policy) else Script(player)

    def play_until(episodes: int) -> None:
        nonlocal played
        for number in range(played, episodes):
            play_episodes(
                EnvEpisodes(lambda: env, lambda env, seed: Episode(env, seed, seed), [number]), script
            )
        played = episodes

    return play_until


def run_benchmark(console: Console, steps: int, episodes: int) -> None:
    with ray_output_to(None), local_ray():
        algorithm = ppo_config("Negotiation-v0", {"task": "multi_issue"}, steps=steps).build_algo()

        def train_until(reached: int) -> None:
            while algorithm.train()[STEPS] < reached:
                pass

        _soak(console, "steps on the fast path", steps, train_until)
        algorithm.stop()
    for env_id, policy in _TEXT_POLICIES.items():
        _soak(console, f"episodes of {env_id}", episodes, _text_player(env_id, policy))
