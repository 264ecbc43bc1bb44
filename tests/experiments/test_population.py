"""Population-based training, and making a run longer."""

import json
import pickle
import signal

import numpy as np
import pytest
from support import results_of, stopped

from rllib_envs import InputError
from rllib_envs.experiments import evaluate, resume, train
from rllib_envs.experiments.reports.data import page_data
from rllib_envs.experiments.runs.checkpoints import weight_files
from rllib_envs.experiments.runs.store import open_run

pytestmark = pytest.mark.usefixtures("ray_cluster")

STEPS = "num_env_steps_sampled_lifetime"
# Member 0 cannot learn, so it loses the first generation, and only inheriting can raise its score.
POPULATION = """
env = "Negotiation-v0"
steps = 90_000
evaluation = { episodes = 300, final_episodes = 500, interval = 2 }

[search]
scheduler = "pbt"
generations = 3
space.training.lr = [0.0, 6e-3]
"""


def weights_in(checkpoint):
    state = pickle.loads(weight_files(checkpoint)["default_policy"].read_bytes())
    return np.concatenate([np.ravel(state[name]) for name in sorted(state)])


def test_a_killed_population_resumes_with_its_lineage_whole(tmp_path):
    (path := tmp_path / "pbt.toml").write_text(POPULATION)
    run, loser, winner = tmp_path / "run", "variant-0-seed-0", "variant-1-seed-0"
    stopped(["train", path, "--out", run], (run / "lineage.json").exists, signal.SIGKILL)
    (first,) = open_run(run).lineage()
    assert [member["parent"] for member in first["members"].values()] == [winner, None]
    resume(run, quiet=True)
    before, second = open_run(run).lineage()
    assert before == first and 30_000 <= first["steps"] < 60_000 <= second["steps"] < 90_000

    own, donor = (first["members"][name] for name in (loser, winner))
    later = weights_in(run / loser / second["members"][loser]["checkpoint"])
    distances = [
        np.abs(later - weights_in(run / name / each["checkpoint"])).sum()
        for name, each in first["members"].items()
    ]
    assert distances[1] < distances[0] and second["members"][loser]["score"] > own["score"] + 0.1
    assert donor["score"] > own["score"] + 0.1
    for name in (loser, winner):
        results = results_of(run / name)
        assert [result["training_iteration"] for result in results] == list(range(1, len(results) + 1))
        assert [result["done"] for result in results] == [False] * (len(results) - 1) + [True]
        for generation in (first, second):
            member = generation["members"][name]
            rate = results[member["iteration"]]["learners"]["default_policy"][
                "default_optimizer_learning_rate"
            ]
            assert rate == pytest.approx(member["settings"]["training.lr"])

    summary = evaluate(run)
    assert (summary["over_seeds"]["seeds"], summary["population"]) == (1, 2) and "variants" not in summary
    (shown,) = page_data([run])["runs"]
    assert [(row["generation"], row["parent"]) for row in shown["lineage"][:4]] == [
        (1, None),
        (1, None),
        (2, winner),
        (2, None),
    ]
    assert [bool(group["final"]) for group in shown["groups"]] == [True, False, False]


def test_a_finished_run_is_made_longer(tmp_path):
    overrides = {"evaluation.episodes": 100, "evaluation.final_episodes": 200}
    run = train("negotiation-single", tmp_path / "run", steps=10_000, overrides=overrides, quiet=True)
    before = results_of(run / "seed-0")
    with pytest.raises(InputError, match="at least 10,000"):
        resume(run, steps=5000, quiet=True)
    resume(run, steps=40_000, quiet=True)
    after = results_of(run / "seed-0")
    assert [each["timestamp"] for each in after[: len(before)]] == [each["timestamp"] for each in before]
    assert [each[STEPS] >= 40_000 for each in after] == [each["done"] for each in after] and after[-1]["done"]
    resumed = after[len(before)]
    rate = resumed["learners"]["default_policy"]["default_optimizer_learning_rate"]
    assert rate == pytest.approx(6e-3 * (1 - resumed[STEPS] / 40_000), rel=0.02)
    assert (
        json.loads((run / "evaluation.json").read_text())["trials"][0]["checkpoint"]
        == evaluate(run)["trials"][0]["checkpoint"]
    )
