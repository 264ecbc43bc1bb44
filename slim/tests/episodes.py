"""Episodes played on the env alone, which each trainer's must equal. As a program, it prints their digests."""

import hashlib
import json
import re
from pathlib import Path

from rllib_envs import make, registry

ROOT = Path(__file__).parents[2]
# Each env, with what the adapters add to its arguments, and a baseline that takes several turns.
ENVS = {
    "NegotiationText-v1": ({}, "time_based"),
    "WebShopText-v0": (
        {"observation_mode": "prompt", "max_steps": 15, "split_by": "product", "sampling": "product"},
        "named_options",
    ),
    "SourcingText-v0": ({}, "equilibrium"),
}


def played(env_id, seed):
    """Each observation with its reply and reward, and the outcome. The first reply is invalid on odd seeds."""
    arguments, baseline = ENVS[env_id]
    env = make(env_id, **arguments)
    player, turns = registry.spec_of(env_id).load_baselines()[baseline](env), []
    (observation, _), done = env.reset(seed=seed), False
    while not done:
        reply = "Hm." if seed % 2 and not turns else f"<think>Let me see.</think>{player(env)}"
        following, reward, terminated, truncated, info = env.step(reply)
        turns.append((observation, reply, reward))
        observation, done = following, terminated or truncated
    return turns, info["outcome"]


def metrics_of(outcome):
    return {"finished": 1} | {
        name: float(v) for name, v in outcome.items() if not isinstance(v, str) and v == v
    }


def snippet(heading):
    """The first block of code under this heading of the manual's page."""
    page = (ROOT / "docs/trainers.md").read_text()
    return re.search(rf"\n## {heading}\n.*?```\w+\n(.*?)```", page, re.DOTALL)[1]


def digests():
    """Numbers are rounded, since NumPy's and Numba's versions may differ in a sum's last bit."""
    texts = {env_id: json.dumps([played(env_id, seed) for seed in range(50)]) for env_id in ENVS}
    rounded = {key: json.loads(text, parse_float=lambda x: round(float(x), 9)) for key, text in texts.items()}
    return {key: hashlib.sha256(repr(value).encode()).hexdigest() for key, value in rounded.items()}


if __name__ == "__main__":
    print(json.dumps(digests()))
