"""The league, the curriculum and transcripts, on real algorithms."""

import collections
import functools
import json
import types

import numpy as np
import pytest
from ray.rllib.algorithms.algorithm import Algorithm
from rllib_support import small_config, weights

from rllib_envs.callbacks import Curriculum, Transcripts
from rllib_envs.callbacks.league import _most_redundant
from rllib_envs.experiments import add_league, add_metrics
from rllib_envs.tasks.negotiation.matchmaking import Matchmaker

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_an_episode_has_at_most_one_frozen_side_and_each_is_met_as_often():
    matchmaker, met = Matchmaker(opponents=3, self_play=0.4), collections.Counter()
    for number in np.random.default_rng(0).integers(2**62, size=20_000):
        episode = types.SimpleNamespace(id_=f"{number:032x}")
        modules = [matchmaker(agent, episode) for agent in ("buyer", "supplier")]
        assert {"buyer", "supplier"} & set(modules)
        met[matchmaker.outcome_labels(modules)["opponent"]] += 1 / 20_000
    assert met == pytest.approx(dict.fromkeys(matchmaker.frozen_modules(), 0.1) | {"self": 0.4}, abs=0.01)


def test_the_league_goes_on_spanning_the_run():
    ages = [0] * 5
    for now in range(1, 101):
        for slot in _most_redundant(ages, now):
            ages[slot] = now
    assert max(ages) == 100 and np.diff([0, *sorted(ages)]).max() < 40


@pytest.mark.parametrize(("fast", "runners"), [(True, 1), (False, 0)])
def test_frozen_copies_are_met_counted_and_restored(fast, runners, tmp_path):
    config = small_config("NegotiationDuel-v0", fast=fast, batch=256).env_runners(num_env_runners=runners)
    config.evaluation(evaluation_interval=9, evaluation_duration=10)
    algorithm = add_league(config, opponents=2, interval=400).build_algo()
    results = [algorithm.train() for _ in range(2)]
    frozen = weights(algorithm.get_module("buyer"))
    results.append(algorithm.train())
    copies = algorithm.env_runner_group.foreach_env_runner(lambda runner: weights(runner.module["buyer_1"]))
    assert all(np.array_equal(copy, frozen) for copy in copies)
    assert not np.array_equal(weights(algorithm.get_module("buyer")), frozen)
    for result in results:
        metrics = result["env_runners"]["negotiation"]
        counts = {name: each["episodes"] for name, each in metrics["by_opponent"].items()}
        assert counts.keys() == {"self", "simulated", "buyer_0", "buyer_1", "supplier_0", "supplier_1"}
        assert sum(counts.values()) == metrics["episodes"] > counts["self"]
    assert set(results[0]["evaluation"]["env_runners"]["num_module_steps_sampled"]) == {"buyer", "supplier"}

    algorithm.save_to_path(tmp_path)
    algorithm.stop()
    if not runners:
        restored = Algorithm.from_checkpoint(str(tmp_path))
        np.testing.assert_array_equal(weights(restored.get_module("buyer_0")), frozen)
        assert restored.train()["league"] == results[-1]["league"] != results[0]["league"]


@pytest.mark.parametrize("fast", [True, False])
def test_the_curriculum_moves_at_its_marks_and_transcripts_keep_the_best(fast, tmp_path):
    config = small_config(env_config={"task": "adversarial", "shared_spaces": True}, fast=fast, batch=256)
    log = tmp_path / "kept.jsonl"
    config.callbacks(
        [functools.partial(Curriculum, grades=[0.0, 0.99]), functools.partial(Transcripts, log, 1)]
    )
    algorithm = add_metrics(config.evaluation(evaluation_interval=1, evaluation_duration=5)).build_algo()

    def tasks_played(results):
        by_task = results["env_runners"]["negotiation"]["by_task"]
        assert len(by_task) == 3
        return [task for task, metrics in by_task.items() if metrics["episodes"]]

    start = algorithm.get_state()
    results = [algorithm.train() for _ in range(3)]
    assert list(map(tasks_played, results)) == [["single_issue"], ["multi_issue"], ["multi_issue"]]
    assert tasks_played(results[-1]["evaluation"]) == ["adversarial"]
    assert (getattr(algorithm.env_runner, "fallback_reason", "stock") is None) == fast
    kept = [json.loads(line) for line in log.read_text().splitlines()]
    assert [each["kept_as"] for each in kept] == ["sample"] * 3 + ["best"] * 3
    assert kept[3]["return"] == kept[3]["outcome"]["grade"] == max(each["return"] for each in kept)
    assert kept[3]["steps"][0]["observation"].startswith("Round 1 of ")
    algorithm.set_state(start)
    assert tasks_played(algorithm.train()) == ["single_issue"]


def test_a_curriculum_moves_on_from_a_mark_that_is_never_reached():
    config = small_config(env_config={"task": "adversarial", "shared_spaces": True}, batch=256)
    config.callbacks(functools.partial(Curriculum, grades=[0.99, 0.99], patience=500))
    algorithm = add_metrics(config).build_algo()
    assert [algorithm.train()["curriculum"]["stage"] for _ in range(6)] == [0, 0, 1, 1, 2, 2]
