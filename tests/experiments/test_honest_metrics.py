"""No metric is better than the episodes allow, and none leaves an episode out unsaid."""

import json
import math
import shutil
from unittest import mock

import numpy as np
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from rich.console import Console
from support import STORED, Unsound, names_pickled_in, results_of

from rllib_envs import InputError, make
from rllib_envs.adapters.datasets.shards import split_of
from rllib_envs.callbacks import OutcomeMetrics
from rllib_envs.experiments import (
    TrainingFailed,
    add_metrics,
    baseline,
    best_checkpoint,
    fast_path,
    ppo_config,
    record,
    train,
)
from rllib_envs.experiments.evaluation.printing import print_evaluation
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.training import tuning
from rllib_envs.rllib.compat.tune_trials import PlannedTrials

UNSOUND = "support:Unsound"


def printed(summary):
    console = Console(width=160, record=True, quiet=False)
    print_evaluation(console, summary)
    return console.export_text()


def test_twenty_episodes_without_a_deal_are_not_a_sure_zero(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mute.py").write_text("def act(turns): return [''] * len(turns)")
    summary = baseline("NegotiationText-v0", "mute:act", episodes=20)
    assert summary["trials"][0]["intervals"]["grade_mean"] == pytest.approx((0, 0.168), abs=1e-3)
    assert "0.000 [0.000, 0.168]" in printed(summary) and "episodes that have one: deal price" in printed(
        summary
    )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("reward", "gave nan in a reward"),
        ("observation", "gave inf in an observation"),
        ("outcome", r"\['length'\] is infinite"),
        ("key", "declares 'long', and .* lacks it; it has 'lnog'"),
        ("kind", "declares 'long' as a boolean"),
        ("silence", "declares 'length'"),
    ],
)
def test_an_unsound_env_is_named_wherever_it_is_played(ray_cluster, fault, cause):
    with pytest.raises(InputError, match=cause):
        baseline(UNSOUND, "random", overrides={"env_config.fault": fault})
    for path in (fast_path, lambda config: config):
        config = PPOConfig().environment(Unsound, env_config={"fault": fault}, disable_env_checking=True)
        config.env_runners(num_env_runners=0).training(train_batch_size_per_learner=1000, num_epochs=1)
        with pytest.raises(InputError, match=cause):
            add_metrics(path(config.debugging(seed=0))).build_algo().train()


@pytest.mark.parametrize("algorithm", ["PPO", "APPO"])
def test_nan_on_a_remote_runner_fails_the_trial(ray_cluster, tmp_path, algorithm):
    overrides = {"env_config.fault": "late reward", "env_runners.num_env_runners": 1, "algorithm": algorithm}
    with pytest.raises(TrainingFailed, match="gave nan in a reward"):
        train(UNSOUND, tmp_path, overrides=overrides | {"evaluation.episodes": 2}, quiet=True)


def test_a_policy_that_has_diverged_is_named(ray_cluster):
    algorithm = ppo_config("Negotiation-v0").build_algo()
    next(algorithm.get_module().parameters()).data.fill_(math.nan)
    with pytest.raises(InputError, match="diverged"):
        algorithm.train()


def test_a_misspelt_headline_is_refused(ray_cluster):
    config = (
        PPOConfig()
        .environment(Unsound)
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=128)
    )
    with pytest.raises(InputError, match="unknown headline 'lnog'; did you mean 'long'"):
        config.callbacks(lambda: OutcomeMetrics(headline="lnog")).build_algo().train()


def test_a_headline_that_some_episodes_lack_says_so():
    summary = baseline(UNSOUND, "random", overrides={"env_config.fault": "absent", "headline": "length"})
    count = summary["trials"][0]["counts"]["length_mean"]
    assert count < 200 and f"({count} of 200 episodes)" in printed(summary)


def test_no_goal_repeats_until_all_are_played(tmp_path):
    baseline(
        "WebShopText-v0",
        "first_result",
        episodes=503,
        transcripts=tmp_path / "log",
        overrides={"env_config.max_steps": 1, "env_config.split_by": "goal"},
    )
    env, lines = make("WebShopText-v0"), results_of(tmp_path, "log")
    assert all(
        env.goals[line["episode"] % 500].instruction in line["steps"][0]["observation"] for line in lines
    )


def test_a_stored_evaluation_goes_on_with_the_goals_that_it_drew(tmp_path):
    first, second = (STORED / "shop-transcripts.jsonl").read_text().splitlines(keepends=True)
    (log := tmp_path / "log").write_text(first)
    baseline(
        "WebShopText-v0",
        "first_result",
        episodes=2,
        transcripts=log,
        overrides={"env_config.split_by": "goal"},
    )
    assert results_of(tmp_path, "log") == [
        json.loads(first),
        json.loads(second)
        | {"version": 2, "evaluation": mock.ANY, "labels": mock.ANY, "cut_off": 0, "planned": 2},
    ]


@pytest.mark.parametrize("env_config", [{}, {"sampling": "uniform"}, {"split_by": "goal"}])
def test_validation_never_meets_training_goals(tmp_path, env_config):
    (path := tmp_path / "mine.toml").write_text('env = "WebShop-v0"')
    for arguments in (
        load_experiment(path, {"env_config": env_config}).env_config,
        ppo_config("WebShop-v0", env_config).env_config,
    ):
        game = make("WebShop-v0", **arguments).game
        trained, validated = (
            set(game._goals.split(s, game._arguments.division)) for s in ("train", "validation")
        )
        assert validated and not trained & validated
    assert load_experiment(path).env_config == load_experiment("WebShop-v0").env_config


def test_agents_of_one_episode_share_a_split(shared_data):
    path = shared_data / "offline/openrl/simple_spread.pkl"
    dataset = Plan(load_experiment("replay-bc", {"env_config.dataset_path": path})).envs.dataset
    splits = [set(split_of(dataset, split) // 3) for split in ("train", "validation", "test")]
    assert all(splits) and sum(map(len, splits)) == len(set.union(*splits)) == dataset.size // 3


def test_only_evaluated_weights_are_ranked(stored_run, tmp_path):
    trial = shutil.copytree(stored_run / "seed-0", tmp_path / "seed-0")
    rows = results_of(trial)
    for row in rows[3:]:  # as if the last evaluation was at the first checkpoint
        row["score"], row["evaluation"]["env_runners"]["negotiation"]["evaluated_at"] = 0.9, 4
    (trial / "result.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert best_checkpoint(trial).name == "checkpoint_000000"


def test_asha_stops_a_variants_seeds_together_on_scores_of_their_own(
    ray_cluster, tmp_path, capsys, monkeypatch
):
    (path := tmp_path / "mine.toml").write_text(
        """env = "Negotiation-v0"
        steps = 24_000
        seeds = 2
        training = { train_batch_size = 1024, minibatch_size = 512 }
        evaluation = { interval = 100, episodes = 300, final_episodes = 300 }
        search = { scheduler = "asha", space.training.lr = [1e-2, 1e-9] }"""
    )
    # One at a time, since the first variant to reach a rung always passes it.
    monkeypatch.setattr(tuning, "PlannedTrials", lambda plans, _: PlannedTrials(plans, one_at_a_time=True))
    run = train(path, tmp_path / "run")
    summary = json.loads((run / "evaluation.json").read_text())
    stops = [variant["stopped_at"] for variant in summary["variants"]]
    assert any(stops) and f"(stopped at {next(filter(None, stops)):,}" in " ".join(
        capsys.readouterr().out.split()
    )
    pickled = {name for path in run.rglob("*.pkl") for name in names_pickled_in(path.read_bytes())}
    assert pickled <= set((STORED.parent / "public-names.txt").read_text().splitlines())
    for variant, stop in enumerate(stops):
        for seed in range(2):
            last = results_of(run / f"variant-{variant}-seed-{seed}")[-1]
            assert 0 <= last["num_env_steps_sampled_lifetime"] - (stop or 24_000) < 2000
            assert (
                last["evaluation"]["env_runners"]["negotiation"]["evaluated_at"] == last["training_iteration"]
            )


@pytest.mark.slow
def test_the_random_policy_follows_the_seed_and_the_episode(tmp_path):
    def first_actions(seed):
        record("negotiation-multi", tmp_path / str(seed), policy="random", episodes=200, seed=seed)
        dataset = make("Replay-v0", dataset_path=tmp_path / str(seed)).shard.dataset
        return np.array([track.actions[0] for (track,) in dataset.read(range(200))])

    ones, twos = first_actions(1), first_actions(2)
    assert (ones == twos).all(axis=1).mean() < 0.05 and np.bincount(ones[:, 0]).min() > 30
    for env_id in ("NegotiationText-v0", "NegotiationDuelText-v0"):
        log = tmp_path / env_id
        baseline(env_id, "random", episodes=7, transcripts=log, batch=3)
        continued = baseline(env_id, "random", episodes=20, transcripts=log)
        assert json.dumps(continued) == json.dumps(baseline(env_id, "random", episodes=20))
