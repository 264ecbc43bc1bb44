import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from rllib_support import small_config

from rllib_envs.experiments.bench import envs_alone, speed
from rllib_envs.experiments.bench.plain_ppo import PlainPPO


def test_the_plain_loop_really_learns():
    torch.manual_seed(0)
    env = gym.make_vec("Negotiation-v0", 256, task="multi_issue")
    loop = PlainPPO(env, speed.TRAINING | {"train_batch_size_per_learner": 2048})
    grades = []
    for _ in range(25):
        assert 2048 <= loop.train() < 2048 + 256
        grades.append(np.mean(env.game.outcomes["grade"]))
    assert grades[-1] > grades[0] + 0.05


def test_env_sides_count_steps_and_not_resets():
    assert 0.6 < envs_alone.batched(speed.TASK, 64)() / (200 * 64) < 0.9
    assert envs_alone.open_spiel()() >= envs_alone.single(speed.TASK)() > 0


@pytest.mark.parametrize("env_id", ["Negotiation-v0", "NegotiationDuel-v0"])
def test_both_paths_take_the_same_gradient_steps_for_the_same_real_steps(ray_cluster, env_id):
    for fast in (True, False):
        config = small_config(env_id, fast=fast, batch=128).training(minibatch_size=16, num_epochs=3)
        result = (
            (config if fast else config.learners(learner_class=speed.StockWithSameSteps)).build_algo().train()
        )
        steps = (
            max(
                learner.get("num_module_steps_trained", 0)
                for name, learner in result["learners"].items()
                if name != "__all_modules__"
            )
            / 16
        )
        # The buyer moves first, so it has half of a duel's steps or a little more.
        real = result["env_runners"]["num_env_steps_sampled"] * (
            np.array([0.45, 0.7]) if "Duel" in env_id else np.ones(2)
        )
        assert math.ceil(3 * real[0] / 16) <= steps <= math.ceil(3 * real[1] / 16)
