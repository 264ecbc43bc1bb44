"""Stated limits, in a process with 2 GiB of data and two minutes of CPU: just under works, and past is refused."""

import json
import resource
import tempfile
from pathlib import Path

import gymnasium as gym
import pytest
from support import SCENARIO, python

from rllib_envs import InputError, make
from rllib_envs.adapters.episodes import transcribed
from rllib_envs.core.policy import Script
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.openenv.bridge import BridgeArguments, codecs_for
from rllib_envs.text import build_text_envs

pytestmark = pytest.mark.slow


def sparse(path, size):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)
    return path


def scenarios_and_experiments(folder):
    widest = SCENARIO | {"rounds": 50, "tick": 0.5}
    make("Negotiation-v0", task=widest).reset()
    yield "50", lambda: make("Negotiation-v0", task=widest | {"rounds": 51})
    yield "1000 ticks", lambda: make("Negotiation-v0", task=widest | {"tick": 1e-9})
    gym.make_vec("Negotiation-v0", 1 << 20).reset()
    yield "1,048,576", lambda: gym.make_vec("Negotiation-v0", 10**12)
    (path := folder / "long.toml").write_text('env = "Negotiation-v0"\n' + "#\n" * 500_000)
    load_experiment(path, {"seeds": 1000, "search.space.training.lr": list(range(10))})
    yield "1 MiB", lambda: load_experiment(sparse(folder / "huge.toml", 10**11))
    (deep := folder / "deep.toml").write_text("env = " + "[" * 100_000)
    yield "not valid TOML", lambda: load_experiment(deep)
    yield "1,000 seeds", lambda: load_experiment(path, {"seeds": 10**12})
    grids = {f"search.space.training.x{number}": list(range(10)) for number in range(30)}
    yield "10,000 trials", lambda: load_experiment(path, grids)
    yield "1,000,000", lambda: Plan(load_experiment("negotiation-single")).final(10**12)
    yield "100,000 envs", lambda: build_text_envs("NegotiationText-v0", env_num=10**6, group_n=10**6)


def files(folder):
    yield "32 MiB", lambda: make("Compression-v0", corpus=sparse(folder / "one/a.txt", 33 << 20).parent)
    yield "512 MiB", lambda: make("Compression-v0", corpus=sparse(folder / "all/a.txt", 10**11).parent)
    for number in range(20_001):
        sparse(folder / f"many/{number}.txt", 0)
    yield "20,000 files", lambda: make("Compression-v0", corpus=folder / "many")
    (essays := folder / "essays").mkdir()
    for letter in "ab":
        (essays / f"{letter}.txt").write_text(letter * (512 << 10))
    make("CompressionCode-v1", corpus=essays, split="all").reset()
    (essays / "c.txt").write_text("c" * (513 << 10))
    yield "512 KiB", lambda: make("CompressionCode-v1", corpus=essays, split="all")
    yield "512 MiB", lambda: make("Replay-v0", dataset_path=sparse(folder / "huge.csv", 10**11))


def others_envs(_):
    def spaces(action, cells):
        schemas = {
            "action": {"properties": {"a": {"type": "integer"}}},
            "observation": {"properties": {"b": {}}},
        }
        given = {
            "action_space": {"a": {"minimum": 1, "maximum": action}},
            "observation_space": {"b": {"shape": [cells]}},
        }
        return codecs_for(schemas, BridgeArguments(url="unused", **given))

    spaces(10_000, 1_000_000)
    yield "at most 10,000", lambda: spaces(10**12, 1)
    yield "too many", lambda: spaces(2, 10**12)
    endless = gym.make("MountainCar-v0").unwrapped
    yield "100,000 steps", lambda: transcribed(lambda: endless, Script(lambda _: 1), {0: 0}, None)


def replies():
    """Past its limit a reply is a scored mistake. Each kind of text is one that a parser could choke on."""
    for env_id in ("NegotiationText-v0", "CompressionCode-v1", "WebShopText-v0"):
        env = make(env_id)
        for piece in ('{"', "[", "<action>", "```", '{"a":', "search["):
            for size in (200_000, 10**8):
                env.reset()
                fields = env.step(piece * (size // len(piece)))[4]["observation"]
                error = fields.get("error") or fields["metadata"]["error"]
                assert ("200,000 characters" in error) == (size > 200_000)


def try_them_all():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    refused = []
    with tempfile.TemporaryDirectory() as folder:
        for cases in (scenarios_and_experiments, files, others_envs):
            for limit, attempt in cases(Path(folder)):
                with pytest.raises(InputError, match=limit):
                    attempt()
                refused.append(limit)
    replies()
    print(json.dumps(refused))


def test_limits_hold_under_a_cap():
    assert len(json.loads(python("import test_limits; test_limits.try_them_all()"))) == 17
