import gymnasium as gym
import numpy as np
import torch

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
