"""Helpers that need neither Ray nor torch."""

import contextlib
import io
import itertools
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from rllib_envs import registry

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored/v1"
PROGRAM = Path(sys.executable).with_name("rllib-envs")

SCENARIO = {
    "name": "laptops",
    "rounds": 12,
    "target": 900,
    "budget": 1300,
    "worst": 1400,
    "tick": 10,
    "opening": [1250, 1400],
    "floor": [950, 1100],
    "generosity": 0.6,
    "reject_factor": 0.9,
    "hardening_factor": 0.5,
    "hours": {"weight": [0.1, 0.4], "cost": [0.1, 0.6]},
}

_WORDS = "the of and a to in buyer price offer supplier market trade value quote round deal cost time small"


def write_corpus(folder):
    """Six prose files, two tables and two logs, from arithmetic alone so that they never change."""
    state, words = 1, _WORDS.split()

    def draw(limit):
        nonlocal state
        state = state * 48271 % 2147483647
        return state % limit

    for number in range(6):
        lines = [
            " ".join(words[draw(1 + draw(len(words)))] for _ in range(11)) for _ in range(30 + 5 * number)
        ]
        (folder / f"essay-{number}.txt").write_text(".\n".join(map(str.capitalize, lines)))
    for number in range(2):
        rows = [f"{1000 + row},{words[draw(4)]},{draw(100)}" for row in range(200)]
        (folder / f"table-{number}.csv").write_text("\n".join(rows))
        events = [
            f"12:{row // 60:02}:{row % 60:02} INFO {words[draw(9)]} took {draw(50)} ms" for row in range(90)
        ]
        (folder / f"server-{number}.log").write_text("\n".join(events))
    return folder


def python(code, **options):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def command(*arguments, **options):
    return subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )


def install(requirement, site):
    """Installs into this folder, and returns the options with which a subprocess finds it there."""
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *flags, requirement], check=True, capture_output=True
    )
    return finding(site)


def finding(site):
    return {"env": os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{ROOT / 'tests'}"}}


def episode(env, actions, seed=0):
    """Plays a single-agent env until it ends, repeating the last action, and returns the outcome."""
    env.reset(seed=seed)
    for action in itertools.chain(actions, itertools.repeat(actions[-1])):
        _, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return info["outcome"]


class Countdown(gym.Env):
    """A user's env. Episodes last 1 to 8 steps, 4.5 on average, and the even ones end by truncation."""

    observation_space = gym.spaces.Box(-9, 9, (3,))

    def __init__(self, config=None):
        continuous = (config or {}).get("continuous")
        self.action_space = gym.spaces.Box(1, 4, (2,)) if continuous else gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.left = int(self.np_random.integers(1, 9))
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.left -= 1
        over, even = self.left == 0, self.length % 2 == 0
        outcome = {"length": float(self.length), "long": self.length > 4, "parity": "even" if even else "odd"}
        return (
            self._observe(),
            float(np.sum(action)),
            over and not even,
            over and even,
            {"outcome": outcome} if over else {},
        )

    def _observe(self):
        return np.array([self.left, self.length, self.np_random.random()], np.float32)


class Unsound(Countdown):
    """Has this `fault` in about one episode in ten."""

    outcome_schema = {"length": float, "long": bool}  # noqa: RUF012

    def __init__(self, config=None):
        super().__init__()
        self.fault, self.episodes = (config or {}).get("fault"), 0

    def step(self, action):
        seen, reward, terminated, truncated, info = super().step(action)
        self.episodes += terminated
        if terminated and self.length == 3:
            outcome = info["outcome"]
            seen[2] = np.inf if self.fault == "observation" else seen[2]
            reward = (
                np.nan
                if self.fault == "reward" or (self.fault == "late reward" and self.episodes > 20)
                else reward
            )
            outcome |= {
                "outcome": {"length": np.inf},
                "absent": {"length": np.nan},
                "kind": {"long": "no"},
            }.get(self.fault, {})
            if self.fault == "key":
                outcome["lnog"] = outcome.pop("long")
            info = {} if self.fault == "silence" else info
        return seen, reward, terminated, truncated, info


class CountdownBatch(gym.vector.SyncVectorEnv):
    """A user's own VectorEnv class, which reuses its observation buffer."""

    def __init__(self, config):
        super().__init__([Countdown] * config["num_envs"], copy=False)


@contextlib.contextmanager
def serving(*arguments, **options):
    """Runs a server that prints its URL, and yields that."""
    with subprocess.Popen(list(map(str, arguments)), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def wait_for(condition, seconds=240, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


def stopped(arguments, when, how):
    """Returns the exit status and the output."""
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen([PROGRAM, *map(str, arguments)], **options) as process:
        wait_for(lambda: process.poll() is not None or when())
        os.killpg(process.pid, how)
        return process.wait(100), process.stdout.read()


def names_pickled_in(content):
    """Our classes and functions that a pickle names, which therefore cannot move."""
    names = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("rllib_envs"):
                names.add(f"pickled {module}:{name}")
            return super().find_class(module, name)

    Listing(io.BytesIO(content)).load()
    return names


def missing(reason):
    """Skips the test, except where everything is meant to be present."""
    (pytest.fail if os.environ.get("RLLIB_ENVS_REQUIRE_TEST_DATA") else pytest.skip)(reason)


def private_mounts():
    """A prefix that gives a command mounts of its own, which end with it."""
    prefix = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        missing("this needs unshare, with user namespaces")
    return prefix


def results_of(trial, name="result.json"):
    path = trial / name
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def experiment_keys():
    from rllib_envs.experiments.spec.experiment import Experiment

    return [*Experiment.model_fields, *(name for task in registry.tasks().values() for name in task.sections)]


PUMPS = {
    "version": 2,
    "name": "pumps",
    "currency": "EUR",
    "persona": "cooperative",
    "rounds": 8,
    "target": 11.5,
    "budget": 14.2,
    "worst": 15.0,
    "tick": 0.05,
    "opening": [13.8, 15.0],
    "floor": [11.8, 12.8],
    "issues": [
        {"name": "delivery_weeks", "values": [12, 10, 8, 6, 4], "worth": [0.4, 1.2], "cost": [0.2, 1.5]},
        {"name": "incoterm", "values": ["EXW", "FCA", "DAP"], "worth": [0.3, 0.3], "cost": [0.1, 0.6]},
    ],
}
