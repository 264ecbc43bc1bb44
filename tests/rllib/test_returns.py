"""A return is the sum of what the env paid, on every path. Each env here keeps its own accounts."""

import dataclasses

import generated_envs
import gymnasium as gym
import numpy as np
import pytest
from generated_envs import ACCOUNTS, Crowd, Orders, Solo
from pettingzoo.classic.tictactoe import tictactoe
from ray.rllib.algorithms.ppo import PPOConfig
from support import Countdown
from typer.testing import CliRunner

from rllib_envs import InputError, registry
from rllib_envs.experiments import add_metrics, baseline, cli, fast_path, load_policy, ppo_config, train
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.tasks.negotiation.games import Duel


def accounts():
    """The mean return and mark of the episodes that have ended since the last call."""
    ended, ACCOUNTS[:] = list(ACCOUNTS), []
    returns, marks = zip(
        *((sum(paid.values()), float(outcome["mark"])) for paid, outcome in ended), strict=True
    )
    return pytest.approx((len(ended), np.mean(returns), np.mean(marks)), abs=1e-5)


def sampled(config, steps=120):
    """What one iteration reports. The window holds every episode, so RLlib's mean is over all of them."""
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=3).evaluation(evaluation_interval=None)
    config.training(train_batch_size_per_learner=steps, minibatch_size=steps, num_epochs=1).debugging(seed=0)
    algorithm = config.reporting(metrics_num_episodes_for_smoothing=10_000).build_algo()
    ACCOUNTS.clear()
    try:
        return algorithm.train()["env_runners"]
    finally:
        algorithm.stop()


def by_hand(env, rules):
    config = PPOConfig().environment(env, env_config={"rules": rules}, disable_env_checking=True)
    if env is Crowd:
        config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    return config


PATHS = {
    "stock": lambda env, rules: add_metrics(by_hand(env, rules)),
    "fast": lambda env, rules: add_metrics(fast_path(by_hand(env, rules))),
    "experiment": lambda env, rules: ppo_config(f"generated_envs:{env.__name__}", {"rules": rules}),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("env", [Solo, Crowd])
def test_training_reports_what_generated_envs_paid(ray_cluster, env, path):
    for rules in range(8):
        results = sampled(PATHS[path](env, rules))
        reported = (
            results["outcome"]["episodes"],
            results["episode_return_mean"],
            results["outcome"]["mark_mean"],
        )
        assert reported == accounts(), rules


@pytest.mark.parametrize("env", ["Solo", "Crowd"])
def test_eval_reports_what_generated_envs_paid(env):
    for rules in range(25):
        arguments = {"episodes": 12, "overrides": {"env_config.rules": rules, "headline": "episode_return"}}
        metrics = baseline(f"generated_envs:{env}", "random", **arguments)["trials"][0]["metrics"]
        del ACCOUNTS[:-12]  # which are of the trial episodes that found out what kind of env it is
        assert (metrics["episodes"], metrics["episode_return_mean"], metrics["mark_mean"]) == accounts(), (
            rules
        )


class Interrupted(Countdown):
    """Pays 1 for a whole episode, and half of its episodes fail before that."""

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return (
            observation,
            float(terminated),
            terminated,
            truncated,
            {"env_failure": "lost"} if truncated else {},
        )


@pytest.mark.parametrize("path", ["stock", "fast"])
def test_an_episode_that_the_env_failed_in_is_left_out_of_the_mean(ray_cluster, path):
    assert sampled(PATHS[path](Interrupted, 0))["episode_return_mean"] == 1


class Tipping(Duel):
    """Pays both sides 1 at every step, and nothing else."""

    def step(self, actions):
        was_done = self.slots["done"].copy()
        super().step(actions)
        self.rewards[:] = ~was_done[:, None]


@pytest.mark.parametrize("fast", [True, False])
def test_a_turn_game_that_pays_before_the_end_is_paid_on_both_paths(ray_cluster, monkeypatch, fast):
    spec = registry.spec_of("NegotiationDuel-v0")
    monkeypatch.setitem(registry.specs(), spec.id, dataclasses.replace(spec, game=Tipping))
    results = sampled(ppo_config(spec.id, fast=fast), 300)
    assert results["episode_return_mean"] == pytest.approx(2 * results["episode_len_mean"])
    assert results["episode_len_mean"] > 1.5


def generous_noughts():
    """Each move pays the mover 1."""

    class Generous(tictactoe.raw_env):
        def step(self, action):
            mover = self.agent_selection
            super().step(action)
            self.rewards = {agent: float(agent == mover) for agent in self.agents}

    return Generous()


def test_a_turn_based_game_that_is_cut_keeps_every_reward(ray_cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(generated_envs, "generous_noughts", generous_noughts, raising=False)
    cut = {"max_episode_steps": 4, "evaluation.episodes": 2, "evaluation.final_episodes": 2}
    metrics = baseline(
        "generated_envs:generous_noughts", "random", episodes=3, overrides={"max_episode_steps": 4}
    )
    assert [metrics["trials"][0]["metrics"][f"player_{n}_return_mean"] for n in (1, 2)] == [2, 2]
    train(
        "pettingzoo.classic.tictactoe.tictactoe:env", tmp_path / "run", steps=200, overrides=cut, quiet=True
    )


def test_actions_keep_to_a_space_with_one_bound(ray_cluster, tmp_path):
    small = {"evaluation.episodes": 2, "evaluation.final_episodes": 2}
    policy = load_policy(
        train("generated_envs:Orders", tmp_path / "run", steps=200, overrides=small, quiet=True), explore=True
    )
    assert all(action in Orders().action_space for action in policy(np.ones((50, 3))))


class Cornered(Countdown):
    action_space = gym.spaces.MultiDiscrete([2, 3])

    def __init__(self, config=None):
        pass

    def action_masks(self):
        return np.array([1, 1, 1, 1, 1] if self.left > 1 else [1, 1, 0, 0, 0])


def test_a_mask_that_allows_nothing_is_named(monkeypatch):
    monkeypatch.setattr(generated_envs, "Cornered", Cornered, raising=False)
    with pytest.raises(InputError, match="the action mask allows nothing"):
        baseline("generated_envs:Cornered", "random", episodes=2)


class Fragile(Countdown):
    steps = 0

    def step(self, action):
        Fragile.steps += 1
        return super().step(action) if Fragile.steps != 200 else 1 / 0


def test_an_env_that_raises_once_is_told_with_its_cause_and_seed(monkeypatch):
    monkeypatch.setattr(generated_envs, "Fragile", Fragile, raising=False)
    done = CliRunner().invoke(
        cli.app, ["eval", "generated_envs:Fragile", "--policy", "random", "--episodes", "100"]
    )
    assert isinstance(done.exception, EvaluationFailed) and "99 fresh episodes" in done.stdout
    assert all(part in str(done.exception) for part in ("1 episode is left out", "ZeroDivisionError", "seed"))
