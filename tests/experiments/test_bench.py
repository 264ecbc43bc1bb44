import math
import types

import gymnasium as gym
import numpy as np
import pytest
import torch
from rllib_support import small_config

from rllib_envs.experiments.bench import envs_alone, speed
from rllib_envs.experiments.bench.plain_ppo import PlainPPO
from rllib_envs.tasks.negotiation.games import Negotiation


@pytest.mark.slow
def test_the_plain_loop_really_learns():
    torch.manual_seed(0)
    env = gym.make_vec("Negotiation-v0", 256, task="multi_issue")
    loop = PlainPPO(env, speed.TRAINING | {"train_batch_size_per_learner": 2048})
    grades = []
    for _ in range(25):
        assert 2048 <= loop.train() < 2048 + 256
        grades.append(np.mean(env.game.outcomes["grade"]))
    assert grades[-1] > grades[0] + 0.05


def test_the_batched_side_counts_moves_and_not_resets(monkeypatch):
    moves, step = [], Negotiation.step
    monkeypatch.setattr(
        Negotiation, "step", lambda game, a: moves.append((~game.slots["done"]).sum()) or step(game, a)
    )
    assert envs_alone.batched(speed.TASK, 64)() == sum(moves) < 0.9 * 64 * len(moves)
    moves.clear()
    assert envs_alone.single(speed.TASK)() == sum(moves) == len(moves)


def test_open_spiels_side_counts_moves_and_not_chance(monkeypatch):
    pyspiel = pytest.importorskip("pyspiel")
    game, states = pyspiel.load_game("bargaining"), []
    watched = types.SimpleNamespace(
        new_initial_state=lambda: states.append(game.new_initial_state()) or states[-1]
    )
    monkeypatch.setattr(pyspiel, "load_game", lambda _: watched)
    counted = envs_alone.open_spiel()()
    players = [move.player for state in states for move in state.full_history()]
    assert counted == sum(player >= 0 for player in players) < len(players)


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
