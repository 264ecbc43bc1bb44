import collections
import math

import numpy as np
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from rllib_support import HookCounter, Witness, small_config
from support import Countdown

from rllib_envs.callbacks import CompressionMetrics, NegotiationMetrics, OutcomeMetrics
from rllib_envs.core.outcomes import MAX_LABEL_VALUES, Tally, as_columns
from rllib_envs.experiments import add_duel_policies, add_metrics, fast_path

pytestmark = pytest.mark.usefixtures("ray_cluster")


def take_witnessed(runner):
    taken = list(getattr(runner, "witnessed", []))
    getattr(runner, "witnessed", []).clear()
    return taken


def assert_counts(metrics, outcomes):
    assert metrics["episodes"] == len(outcomes) > 0
    for name, example in outcomes[0].items():
        if isinstance(example, str):
            labelled = sum(outcome[name] == example for outcome in outcomes)
            assert metrics[f"by_{name}"][example]["episodes"] == labelled
            continue
        values = [float(outcome[name]) for outcome in outcomes if not math.isnan(outcome[name])] or [math.nan]
        mean = pytest.approx(math.fsum(values) / len(values), rel=1e-12, nan_ok=True)
        if isinstance(example, bool | np.bool_):
            assert metrics[f"{name}_rate"] == mean
        else:
            assert metrics[f"{name}_mean"] == mean
            np.testing.assert_equal(
                (metrics[f"{name}_min"], metrics[f"{name}_max"]), (min(values), max(values))
            )


@pytest.mark.parametrize("runners", [0, 2])
@pytest.mark.parametrize("fast", [False, True], ids=["stock", "fast"])
@pytest.mark.parametrize("env_id", ["Negotiation-v0", "NegotiationDuel-v0"])
def test_metrics_equal_an_independent_count(env_id, fast, runners):
    config = small_config(env_id, fast=fast).env_runners(num_env_runners=runners)
    algorithm = add_metrics(config.callbacks([Witness] if fast else [Witness, HookCounter])).build_algo()
    group, steps, episodes = algorithm.env_runner_group, 0, 0
    for mode in ["truncate_episodes"] * 4 + ["complete_episodes"] * 2:
        group.foreach_env_runner(lambda runner, mode=mode: setattr(runner.config, "batch_mode", mode))
        result = algorithm.train()
        by_runner = group.foreach_env_runner(take_witnessed, local_env_runner=not runners)
        outcomes = [outcome for taken in by_runner for outcome in taken]
        assert_counts(result["env_runners"]["negotiation"], outcomes)
        if mode == "truncate_episodes":  # with whole episodes, RLlib also counts some that it then discards
            assert result["env_runners"]["num_episodes"] == len(outcomes)
            assert not runners or len(by_runner[1]) > len(by_runner[0])
            steps += result["env_runners"]["num_env_steps_sampled"]
            episodes += len(outcomes)
            calls = group.foreach_env_runner(lambda r: r.hook_calls.copy(), local_env_runner=not runners)
    assert all(counted["created"] == 1 for counted in calls)
    if not fast:
        total = sum(calls, collections.Counter())
        assert (total["step"], total["end"]) == (steps, episodes)
        assert total["spanned"] > 0
    assert (
        all(group.foreach_env_runner(lambda runner: getattr(runner, "fallback_reason", "stock") is None))
        == fast
    )
    algorithm.stop()


@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes"])
@pytest.mark.parametrize("env_id", ["Negotiation-v0", "rllib_envs:NegotiationDuel-v0"])
def test_on_a_plain_config_with_one_env_starts_and_ends_pair_up(env_id, mode):
    config = PPOConfig().environment(env_id).env_runners(num_env_runners=0, batch_mode=mode)
    config.training(train_batch_size_per_learner=30, minibatch_size=30, num_epochs=1)
    config.callbacks([NegotiationMetrics, Witness, HookCounter])
    algorithm = (add_duel_policies(config) if "Duel" in env_id else config).build_algo()
    for _ in range(2):
        assert_counts(algorithm.train()["env_runners"]["negotiation"], take_witnessed(algorithm.env_runner))
    calls = algorithm.env_runner.hook_calls
    assert 0 <= calls["start"] - calls["end"] <= (mode == "truncate_episodes")


@pytest.mark.parametrize("fast", [False, True])
def test_callbacks_compose_and_keep_their_own_groups(corpus, fast):
    config = small_config("Compression-v0", {"corpus": corpus}, fast=fast)
    algorithm = config.callbacks(
        [OutcomeMetrics, CompressionMetrics, NegotiationMetrics, Witness]
    ).build_algo()
    result, outcomes = algorithm.train(), take_witnessed(algorithm.env_runner)
    assert_counts(result["env_runners"]["compression"], outcomes)
    assert_counts(result["env_runners"]["outcome"], outcomes)
    assert result["score"] == result["env_runners"]["compression"]["score_mean"]
    assert not any("tallies" in key for key in result["env_runners"])


@pytest.mark.parametrize("fast", [False, True])
def test_a_users_own_outcome_is_reported_by_label(fast):
    config = PPOConfig().environment(Countdown).env_runners(num_env_runners=0, num_envs_per_env_runner=3)
    config.training(train_batch_size_per_learner=128, num_epochs=1).callbacks(Witness)
    algorithm = add_metrics(fast_path(config) if fast else config).build_algo()
    result, outcomes = algorithm.train(), take_witnessed(algorithm.env_runner)
    outcomes = [outcome | {"long": bool(outcome["long"])} for outcome in outcomes]
    assert_counts(result["env_runners"]["outcome"], outcomes)
    odd = [{"length": outcome["length"]} for outcome in outcomes if outcome["parity"] == "odd"]
    assert_counts(result["env_runners"]["outcome"]["by_parity"]["odd"], odd)
    assert result["score"] == result["env_runners"]["episode_return_mean"]


def test_every_key_and_a_score_are_there_before_any_episode_ends(corpus):
    config = small_config("Compression-v0", {"corpus": corpus}, envs=8, batch=8)
    algorithm = config.build_algo()
    first, second = algorithm.train(), algorithm.train()
    empty, full = first["env_runners"]["compression"], second["env_runners"]["compression"]
    assert (empty["episodes"], full["episodes"]) == (0, 8)
    assert (empty.keys(), empty["by_kind"].keys()) == (full.keys(), full["by_kind"].keys())
    assert math.isnan(empty["compression_ratio_mean"])
    assert first["score"] < second["score"]


def test_other_algorithms_report_the_same_metrics():
    from ray.rllib.algorithms.appo import APPOConfig

    config = (
        APPOConfig().environment("Negotiation-v0").env_runners(num_env_runners=0).learners(num_learners=0)
    )
    config.training(train_batch_size_per_learner=50).reporting(min_time_s_per_iteration=0).callbacks(Witness)
    algorithm = add_metrics(config).build_algo()
    assert_counts(algorithm.train()["env_runners"]["negotiation"], take_witnessed(algorithm.env_runner))
    algorithm.stop()


def test_tallies_weigh_runners_by_their_episodes_and_skip_what_does_not_apply():
    merged = Tally()
    for outcomes in ([{"x": 10.0, "won": math.nan}], [{"x": 0, "won": True}] * 9, [{"x": None}]):
        tally = Tally()
        tally.add(as_columns(outcomes), len(outcomes))
        merged.merge(tally.dumps())
    assert merged.metrics() == {"episodes": 11, "x_mean": 1.0, "x_min": 0.0, "x_max": 10.0, "won_rate": 1.0}


def test_a_label_with_endless_values_is_capped():
    tally = Tally()
    tally.add(as_columns([{"id": str(number)} for number in range(500)]), 500)
    labels = tally.metrics()["by_id"]
    assert (len(labels), labels["other"]["episodes"]) == (MAX_LABEL_VALUES + 1, 500 - MAX_LABEL_VALUES)
