"""Files that releases wrote. They are never written again, and every later release opens them.

In the two archives, the paths of the machine that wrote them have been replaced by others of the same length.
"""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ray.rllib.algorithms.algorithm import Algorithm
from ray.tune import Tuner
from support import PROGRAM, STORED, private_mounts, results_of

from rllib_envs import make
from rllib_envs.experiments import baseline, best_checkpoint, evaluate, load_policy, report, resume
from rllib_envs.experiments.evaluation.evaluate import upgrade_folder
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.reports.data import page_data
from rllib_envs.experiments.runs.trials import Trial


def test_the_run_gives_the_metrics_that_it_gave(stored_run):
    (then,), (now,) = (
        json.loads((stored_run / "evaluation.json").read_text())["trials"],
        evaluate(stored_run)["trials"],
    )
    for name in ("grade_mean", "deal_price_mean", "deal_rate", "episodes"):
        assert now["metrics"][name] == pytest.approx(then["metrics"][name], rel=0.01)


def test_the_checkpoint_loads_and_trains_on(stored_run, ray_cluster, tmp_path):
    upgrade_folder(
        checkpoint := shutil.copytree(stored_run / "seed-0/checkpoint_000000", tmp_path / "checkpoint")
    )
    algorithm = Algorithm.from_checkpoint(str(checkpoint))
    restored = algorithm.get_module().get_state(inference_only=True)
    saved = load_policy(checkpoint).network.module.get_state(inference_only=True)
    np.testing.assert_equal(restored, saved)
    assert algorithm.train()["training_iteration"] == 5


def test_the_run_resumes_where_it_has_been_moved_to(stored_run, ray_cluster, tmp_path):
    run = shutil.copytree(stored_run, tmp_path / "moved")
    shutil.rmtree(run / "seed-0/checkpoint_000001")
    resume(run, quiet=True)
    before, after = results_of(stored_run / "seed-0"), results_of(run / "seed-0")
    assert [row["score"] for row in after[:4]] == [row["score"] for row in before[:4]]
    assert after[4]["iterations_since_restore"] == 1 and after[-1]["done"]
    assert best_checkpoint(run).is_relative_to(run)


def test_the_dataset_replays_the_episodes_that_were_recorded():
    env = make("Replay-v0", dataset_path=STORED / "dataset")
    returns = []
    for _ in range(5):
        info = env.reset()[1]
        while "outcome" not in info:
            info = env.step(np.zeros(4, int))[4]
        returns.append(round(info["outcome"]["recorded_return"], 4))
    assert sorted(returns) == [0.2771, 0.2782, 0.3481, 0.3901, 0.391]
    assert env.shard.dataset.recorded_in["env_config"]["task"]["name"] == "multi_issue"


def test_the_experiment_file_and_its_scenario_load():
    experiment = load_experiment(STORED / "experiment.toml")
    assert (experiment.env_config["task"]["name"], experiment.env_config["task"]["rounds"]) == ("laptops", 12)
    assert (experiment.seeds, experiment.search.variants, experiment.stop.minutes) == ([0, 1, 2], 8, 5)
    assert experiment.schedule(experiment.training["lr"]) == [[0, 0.005], [400_000, 0.0]]


def test_the_transcripts_are_gone_on_from_and_reported(tmp_path):
    log = shutil.copy(STORED / "transcripts.jsonl", tmp_path)
    summary = baseline("NegotiationText-v0", "accept", episodes=3, transcripts=log)
    assert [line["episode"] for line in results_of(tmp_path, "transcripts.jsonl")] == [0, 1, 2]
    (resumed,), (fresh,) = summary["trials"], baseline("NegotiationText-v0", "accept", episodes=3)["trials"]
    released = [name for name in fresh["metrics"] if not name.startswith(("net_price", "by_"))]
    assert [resumed["metrics"][name] for name in released] == [fresh["metrics"][name] for name in released]
    assert resumed["counts"] == {"net_price_mean": 1}  # the stored episodes lack it, and the table says so
    assert "You are the buyer" in report(log, tmp_path / "out.html").read_text()


RUNS = [
    *(
        (release, name)
        for release in ("22921fd", "14f46be")
        for name in ("single", "league", "search", "guess", "bc")
    ),
    *(("14f46be", name) for name in ("wrapped", "pbt", "grpo")),
]


@pytest.fixture
def copy_of(released, tmp_path, monkeypatch):
    def copy(release, name):
        monkeypatch.chdir(released(release))  # where the language model is
        return shutil.copytree(released(release) / name, tmp_path / name)

    return copy


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_run_of_either_release_opens_unchanged_and_gives_what_it_gave(
    release, name, released, copy_of, tmp_path
):
    run, then = copy_of(release, name), json.loads((released(release) / f"{name}.json").read_text())
    before, now = contents_of(run), evaluate(run, trust=name in ("guess", "wrapped"))
    for old, new in zip(then["trials"], now["trials"], strict=True):
        if Path(old["checkpoint"]).name == Path(new["checkpoint"]).name:
            assert new["metrics"][now["headline"]] == pytest.approx(
                old["metrics"][then["headline"]], rel=0.01
            )
        else:  # an env with no outcome was always given its last checkpoint
            assert name in ("search", "guess", "wrapped")
    assert "minus" in report(run, tmp_path / "table.md").read_text()
    assert page_data([run])["runs"][0]["details"]["episodes"].keys() == {"best", "median", "worst"}
    assert contents_of(run) == before


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_run_of_either_release_resumes(release, name, copy_of, ray_cluster):
    run = copy_of(release, name)
    trial = sorted(run.glob("*seed-0"))[-1]
    before = results_of(trial)
    resume(
        run,
        steps=before[-1]["num_env_steps_sampled_lifetime"] + 1,
        quiet=True,
        trust=name in ("guess", "wrapped"),
    )
    after = results_of(trial)
    assert after[len(before)]["iterations_since_restore"] == 1 and after[-1]["done"]
    assert [row["score"] for row in after[: len(before)]] == [row["score"] for row in before]


@pytest.mark.parametrize("release", ["22921fd", "14f46be"])
def test_recordings_and_transcripts_of_either_release_open(release, released, tmp_path):
    assert make("Replay-v0", dataset_path=released(release) / "recording").shard.dataset.size == 60
    log, then = (
        shutil.copy(released(release) / "transcripts.jsonl", tmp_path),
        released(release) / "text.json",
    )
    grade = json.loads(then.read_text())["trials"][0]["metrics"]["grade_mean"]
    assert page_data([Path(log)])["runs"][0]["groups"][0]["final"]["metrics"]["grade_mean"] == grade
    baseline("NegotiationText-v0", "time_based", episodes=4, transcripts=log)
    assert sorted(line["episode"] for line in results_of(tmp_path, "transcripts.jsonl")) == [0, 1, 2, 3]
    assert page_data([Path(log)])["runs"][0]["evaluation"]["episodes"] == 4


def test_a_released_export_and_adapter_play_as_their_runs_do(released, monkeypatch):
    monkeypatch.chdir(folder := released("14f46be"))
    vector = json.loads((folder / "export/policy.json").read_text())["test_vectors"][0]
    assert (
        load_policy("single")(np.array(vector["inputs"]["observation"])).tolist()
        == vector["outputs"]["action"]
    )
    then = json.loads((folder / "grpo.json").read_text())
    now = baseline("grpo", "hf:adapter", episodes=then["episodes"])
    assert now["trials"][0]["metrics"]["grade_mean"] == pytest.approx(
        then["trials"][0]["metrics"]["grade_mean"]
    )


def test_an_upgrade_that_is_killed_at_any_write_loses_nothing(copy_of, monkeypatch):
    run = copy_of("14f46be", "single")
    before, expected = contents_of(run), evaluate(run, episodes=20)
    writes = []

    def die_later_each_time(source, target, replace=os.replace):
        writes.append(target)
        if len(writes) == kills + 2:
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", die_later_each_time)
    for kills in range(100):  # noqa: B007, since the function above reads it
        writes.clear()
        with contextlib.suppress(KeyboardInterrupt):
            upgrade_folder(run)
            break
        assert len(Trial(run / "seed-0").checkpoints()) == 4
        assert evaluate(run, episodes=20)["over_seeds"]["metrics"] == expected["over_seeds"]["metrics"]
    assert kills > 3 and json.loads((run / "run.json").read_text())["version"] == 2
    for path, content in before.items():
        assert content in (
            path.read_bytes(),
            contents_of(run / "set-aside").get(run / "set-aside/format-1" / path.relative_to(run)),
        )


@pytest.mark.slow
def test_a_read_only_run_opens(copy_of, tmp_path):
    run = copy_of("22921fd", "single")
    script = f"mount --bind -o ro {run} {run} && ! touch {run}/x && {PROGRAM} eval {run} --episodes 5"
    script += f" && {PROGRAM} report {run} --out {tmp_path}/page.html"
    done = subprocess.run([*private_mounts(), "sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "5 fresh episodes" in done.stdout, done.stderr


def test_tune_restores_an_upgraded_run(copy_of, ray_cluster):
    upgrade_folder(run := copy_of("14f46be", "single"))
    (result,) = Tuner.restore(str(run), "PPO").get_results()
    assert Algorithm.from_checkpoint(result.checkpoint.path).iteration == result.metrics["training_iteration"]
