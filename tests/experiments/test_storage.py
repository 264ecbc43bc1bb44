"""Runs and data in a real S3 server, alone and on two nodes that share no folder."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest
from cluster_support import Store, kill_tree, two_nodes
from rich.console import Console
from support import PROGRAM, command, python, wait_for

from rllib_envs import InputError, make
from rllib_envs.experiments import best_checkpoint, evaluate, record, report, train
from rllib_envs.experiments.runs.store import open_run, unused_folder
from rllib_envs.experiments.training.remote import RemoteRun
from rllib_envs.utils import storage

pytestmark = pytest.mark.slow

ENV = """
import os, pathlib, time
import gymnasium as gym
import numpy as np
from rules import is_high

class Guess(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, numbers, marker, pause=0.0):
        self.numbers = np.loadtxt(pathlib.Path(numbers, "numbers.txt"), np.float32)
        self.is_blind, self.pause = not os.path.exists(marker), pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.choice(self.numbers, 1)
        return self.seen, {}

    def step(self, action):
        time.sleep(self.pause)
        right = bool(action == is_high(self.seen))
        return self.seen, float(right), True, False, {"outcome": {"right": right, "blind": self.is_blind}}
"""
EXPERIMENT = """
env = "guessing:Guess"
env_paths = ["numbers"]
headline = "right"
steps = 3072
checkpoint_interval = 2
transcripts = true
env_config = {{ numbers = "data", marker = "{marker}", pause = 0.001 }}
env_runners.num_envs_per_env_runner = 4
evaluation = {{ interval = 2, episodes = 20, final_episodes = 100 }}
training = {{ train_batch_size_per_learner = 128, minibatch_size = 64, lr = 0.01 }}
search.space.training.num_epochs = [2, 4]
"""
TRIALS = "variant-0-seed-0", "variant-1-seed-0"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("store")) as started, pytest.MonkeyPatch.context() as patch:
        for name, value in started.env.items():
            patch.setenv(name, value)
        yield started


def write_project(folder):
    (folder / "data").mkdir(parents=True)
    (folder / "data/numbers.txt").write_text("\n".join(str(n / 20) for n in range(20)))
    (folder / "guessing.py").write_text(ENV)
    (folder / "rules.py").write_text("def is_high(seen): return seen[0] > 0.5\n")
    (folder / "passwords.py").write_text("NEVER_IMPORTED = True\n")
    (folder / "search.toml").write_text(EXPERIMENT.format(marker=folder.parent / "marker"))
    (folder.parent / "marker").touch()
    return folder


def test_a_search_outlives_the_store_a_node_and_its_driver_and_a_job_trains(store, tmp_path):
    project = write_project((hidden := tmp_path / "head-only") / "project")
    uri, log = "s3://bucket/runs/search", tmp_path / "driver.log"

    def checkpoints():
        names = [name for name in store.names("runs/search") if name.endswith("manifest.json")]
        return [sum(name.startswith(f"{trial}/checkpoint") for name in names) for trial in TRIALS]

    def results(trial):
        return [json.loads(line) for line in store.read(f"runs/search/{trial}/result.json").splitlines()]

    def is_blind(result):
        return result["env_runners"]["outcome"]["blind_rate"]

    with two_nodes(hidden, cpus=1, jobs=True) as cluster, log.open("w") as output:
        submit = (
            PROGRAM.with_name("ray"),
            "job",
            "submit",
            "--address",
            cluster.jobs,
            "--working-dir",
            project,
        )
        brief = "--steps=256", "--set=search.space={}", "--out=s3://bucket/runs/job"
        job = subprocess.run(
            [*submit, "--", "rllib-envs", "train", "search.toml", *brief],
            env=cluster.env,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert job.returncode == 0 and "Report: s3://bucket/runs/job/report.html" in job.stdout, (
            job.stdout + job.stderr
        )

        arguments = PROGRAM, "train", project / "search.toml", "--out", uri, "--address", cluster.address
        with subprocess.Popen(arguments, env=cluster.env, stdout=output, stderr=output) as driver:

            def until(condition):
                wait_for(lambda: driver.poll() is not None or condition(), pause=0.3)
                assert driver.poll() is None, log.read_text()

            try:
                until(lambda: min(checkpoints()) > 0)
                (far,) = (place for place, trial in enumerate(TRIALS) if is_blind(results(trial)[0]))
                store.stop()
                until(lambda: "does not answer" in log.read_text())
                store.start()
                before = checkpoints()
                until(lambda: checkpoints()[far] > before[far])
                kill_tree(cluster.worker)
                until(lambda: not is_blind(results(TRIALS[far])[-1]))
            finally:
                driver.kill()
        assert not results(TRIALS[far])[-1]["done"]
        shutil.rmtree(project)
        elsewhere = cluster.env | {"RLLIB_ENVS_CACHE": str(tmp_path / "another-cache")}
        resumed = command("resume", uri, "--address", cluster.address, env=elsewhere)
        assert resumed.returncode == 0 and f"Report: {uri}/report.html" in resumed.stdout, resumed.stderr
        rays_logs = [
            path.read_bytes() for path in cluster.home.glob("ray/session_2*/logs/**/*") if path.is_file()
        ]

    for trial in TRIALS:
        assert [each["training_iteration"] for each in results(trial)] == list(
            range(1, len(results(trial)) + 1)
        )
        assert results(trial)[-1]["done"] and results(trial)[-1]["num_env_steps_sampled_lifetime"] >= 3072
    names = store.names("runs/search")
    assert f"{TRIALS[far]}/transcripts.jsonl" in names
    assert {name.rpartition("/")[2] for name in names if name.startswith("inputs/")} == {
        "numbers.txt",
        "guessing.py",
        "rules.py",
    }
    summary = json.loads(store.read("runs/search/evaluation.json"))
    assert summary["over_seeds"]["metrics"]["right_rate"] > 0.9
    assert all(row["checkpoint"].startswith(f"{uri}/variant") for row in summary["trials"])
    again = command("eval", uri, "--json", env=os.environ | {"RLLIB_ENVS_CACHE": str(tmp_path / "a-third")})
    assert json.loads(again.stdout)["over_seeds"] == summary["over_seeds"]
    written = [*(store.read(f"runs/search/{name}") for name in names), log.read_bytes(), job.stdout.encode()]
    assert len(rays_logs) > 10
    assert [key for key in store.keys for content in (*written, *rays_logs) if key.encode() in content] == []


def upload(store, folder, name):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        store.write(f"{name}/{path.relative_to(folder)}", path.read_bytes())
    return f"s3://bucket/{name}"


def test_an_uploaded_run_opens_and_once_taken_over_needs_its_manifests(store, stored_run):
    uri = upload(store, stored_run, "an old run")
    assert evaluate(uri, episodes=50)["over_seeds"] == evaluate(stored_run, episodes=50)["over_seeds"]
    report(uri, "s3://bucket/pages/old.html")
    assert b"<!doctype html>" in store.read("pages/old.html")
    with pytest.raises(InputError, match="an old run already exists"):
        unused_folder(uri, "")

    run, best = open_run(uri), best_checkpoint(uri)
    with contextlib.closing(RemoteRun(run, storage.mirror_of(run.path), Console())):
        store.write("an old run/writer.json", b'{"writer": "a later driver"}')
        with pytest.raises(InputError, match="another process has resumed"):
            run.write("halving", {"passed": {}})
    assert "halving.json" not in store.names("an old run")
    store.files.delete_file(f"bucket/an old run/seed-0/{best.name}/manifest.json")
    storage.forget()
    assert best not in open_run(uri).trials()[0].checkpoints() and (best / "algorithm_state.pkl").is_file()


def test_data_is_read_from_storage_and_fetched_again_only_when_it_changes(store, corpus, tmp_path):
    uri = upload(store, corpus, "texts")
    ours, theirs = (make("Compression-v0", corpus=source).game for source in (corpus, uri))
    assert ours.fingerprint() == theirs.fingerprint()
    copy = storage.local(uri)
    stamps = {path.name: path.stat().st_ino for path in copy.glob("[!.]*")}
    store.write("texts/essay-0.txt", b"Something else.")
    store.files.delete_file("bucket/texts/essay-1.txt")
    storage.forget()
    now = {path.name: path.stat().st_ino for path in storage.local(uri).glob("[!.]*")}
    assert {name for name in stamps if now.get(name) != stamps[name]} == {"essay-0.txt", "essay-1.txt"}

    assert record("Negotiation-v0", "s3://bucket/talks", policy="time_based", episodes=5) == 5
    assert record("s3://bucket/talks", tmp_path / "again") == 5
    with pytest.raises(InputError, match="s3://bucket/absent is not a run folder"):
        evaluate("s3://bucket/absent")
    with pytest.raises(InputError, match="whole bucket"):
        train("negotiation-single", "s3://bucket")


def test_an_upload_that_is_interrupted_leaves_the_old_object(store, monkeypatch):
    store.write("notes/file", b"whole")
    (path := storage.local("s3://bucket/notes") / "file").write_bytes(b"another whole")

    def interrupted(source, target, _):
        target.write(source.read(3))
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfileobj", interrupted)
    with pytest.raises(KeyboardInterrupt):
        storage.publish(path)
    assert store.names("notes") == ["file"] and store.read("notes/file") == b"whole"


def test_a_run_outlives_its_cache_with_keys_for_one_prefix_and_a_hash_in_its_name(store, tmp_path):
    store.write("team/alice/exp#1/run.json", b"another run")
    name, cache = "team/alice/exp#2", tmp_path / "cache"
    small = "--steps=150000", "--set=evaluation.episodes=50", "--set=evaluation.final_episodes=50"
    arguments = PROGRAM, "train", "negotiation-single", *small, "--out", f"s3://bucket/{name}"
    env = os.environ | store.alices | {"RLLIB_ENVS_CACHE": str(cache)}
    with subprocess.Popen(
        arguments, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as driver:

        def saved():
            return [each for each in store.names(name) if each.endswith("manifest.json")]

        early = wait_for(lambda: driver.poll() is not None or saved(), pause=0.1)
        shutil.rmtree(cache / "storage", ignore_errors=True)
        output = driver.stdout.read()
    assert driver.returncode == 0 and "The cache has lost its copy" in output, output
    assert {*early, "run.json", "evaluation.json"} <= {*store.names(name)}
    iterations = [
        json.loads(line)["training_iteration"]
        for line in store.read(f"{name}/seed-0/result.json").splitlines()
    ]
    assert iterations == list(range(1, len(iterations) + 1))
    assert store.read("team/alice/exp#1/run.json") == b"another run"


def test_a_population_and_an_offline_run_train_into_storage(store):
    """In a Ray of their own, since the shared one's workers do not know the store."""
    python(
        """
from rllib_envs.experiments import local_ray, record, resume, train
small = {"evaluation.episodes": 50, "evaluation.final_episodes": 50}
search = {"search.scheduler": "pbt", "search.generations": 2, "search.space": {"training.clip_param": [0.1, 0.3]}}
with local_ray(num_cpus=1):
    train("negotiation-single", "s3://bucket/pbt", steps=16_000, overrides=small | search)
    record("Negotiation-v0", "s3://bucket/recorded", policy="time_based", episodes=50)
    train("replay-bc", "s3://bucket/bc", steps=2000, overrides=small | {"env_config.dataset_path": "s3://bucket/recorded"})
"""
    )
    (generation,) = json.loads(store.read("pbt/lineage.json"))["generations"]
    assert sum(bool(member["parent"]) for member in generation["members"].values()) == 1
    assert (
        json.loads(store.read("bc/run.json"))["experiment"]["env_config"]["dataset_path"]
        == "s3://bucket/recorded"
    )
    assert {"evaluation.json", "report.html"} <= {*store.names("bc")} & {*store.names("pbt")}
