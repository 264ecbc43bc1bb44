import math

import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from rllib_support import HookCounter, Witness, small_config
from support import SCENARIO, Countdown

from rllib_envs.experiments import add_metrics, fast_path

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.mark.parametrize("path", ["stock", "fast", "fallback"])
def test_512_envs_recover_the_mean_episode_length(path):
    config = PPOConfig().environment(Countdown).env_runners(num_env_runners=0, num_envs_per_env_runner=512)
    config.evaluation(evaluation_interval=1, evaluation_duration=150).debugging(seed=0)
    add_metrics(config if path == "stock" else fast_path(config))
    if path == "fallback":
        config.callbacks([*config.callbacks_class, Witness, HookCounter])
    metrics = config.build_algo().evaluate()["env_runners"]["outcome"]
    assert metrics["episodes"] == 150
    assert metrics["length_mean"] == pytest.approx(4.5, abs=3 * 2.29 / math.sqrt(150))


@pytest.mark.parametrize("fast", [False, True])
def test_evaluation_is_greedy_fresh_and_there_from_iteration_one(fast):
    algorithm = small_config(fast=fast).evaluation(evaluation_interval=3, evaluation_duration=10).build_algo()
    assert algorithm.eval_env_runner.config.explore is False
    results = [algorithm.train() for _ in range(4)]
    metrics = [result["evaluation"]["env_runners"]["negotiation"] for result in results]
    assert [(f["evaluated_at"], f["episodes"]) for f in metrics] == [(1, 10), (1, 10), (3, 10), (3, 10)]
    assert [result["score"] for result in results] == [f["grade_mean"] for f in metrics]
    again = [algorithm.evaluate()["env_runners"]["negotiation"] for _ in range(2)]
    assert [(f["evaluated_at"], f["episodes"]) for f in again] == [(4, 10), (4, 10)]
    assert len({f["bound_mean"] for f in [metrics[0], metrics[2], *again]}) == 4


def test_an_evaluation_scenario_inherits_nothing_from_the_training_one():
    config = small_config(env_config={"task": SCENARIO})
    other = {key: value for key, value in SCENARIO.items() if key != "name"} | {"generosity": 0.3}
    config.evaluation(evaluation_config={"env_config": {"task": other}})
    assert config.get_evaluation_config_object().env_config["task"] == other


def test_compression_is_evaluated_on_validation_files(corpus):
    config = small_config("Compression-v0", {"corpus": corpus}).get_evaluation_config_object()
    assert config.env_config == {"corpus": str(corpus), "split": "validation"}
