"""Files that the first release wrote. They are never written again, and every later release opens them."""

import json
import shutil

import numpy as np
import pytest
from ray.rllib.algorithms.algorithm import Algorithm
from support import STORED, results_of

from rllib_envs import make
from rllib_envs.experiments import baseline, best_checkpoint, evaluate, load_policy, report, resume
from rllib_envs.experiments.loading import load_experiment


def test_the_run_gives_the_metrics_that_it_gave(stored_run):
    (then,), (now,) = (
        json.loads((stored_run / "evaluation.json").read_text())["trials"],
        evaluate(stored_run)["trials"],
    )
    for name in ("grade_mean", "deal_price_mean", "deal_rate", "episodes"):
        assert now["metrics"][name] == pytest.approx(then["metrics"][name], rel=0.01)


def test_the_checkpoint_loads_and_trains_on(stored_run, ray_cluster):
    checkpoint = stored_run / "seed-0/checkpoint_000000"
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
