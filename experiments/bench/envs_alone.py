"""Random play with observations and resets, and no learner. Every side draws its actions as it goes."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

_STEPS = 5000


def batched(arguments: Mapping[str, Any], size: int) -> Callable[[], int]:
    env = gym.make_vec("Negotiation-v0", size, **arguments)
    generator, choices = np.random.default_rng(0), env.single_action_space.nvec  # type: ignore[attr-defined]

    limits = np.tile(choices.astype(np.float32), (size, 1))

    def play() -> int:
        env.reset()
        steps, resetting = 0, 0
        for _ in range(200):
            actions = (generator.random(limits.shape, np.float32) * limits).astype(np.int64)
            steps += size - resetting  # a reset is not a step
            resetting = int(np.count_nonzero(env.step(actions)[2]))
        return steps

    return play


def single(arguments: Mapping[str, Any]) -> Callable[[], int]:
    env = gym.make("Negotiation-v0", **arguments)
    generator, choices = np.random.default_rng(0), env.action_space.nvec  # type: ignore[attr-defined]

    def play() -> int:
        env.reset()
        for action in generator.integers(choices, size=(_STEPS, len(choices))):
            if env.step(action)[2]:
                env.reset()
        return _STEPS

    return play


def open_spiel() -> Callable[[], int]:
    import pyspiel

    game, rng = pyspiel.load_game("bargaining"), random.Random(0)

    def play() -> int:
        steps = 0
        while steps < _STEPS:
            state = game.new_initial_state()
            while not state.is_terminal():
                if not state.is_chance_node():
                    state.observation_tensor()
                    steps += 1
                state.apply_action(rng.choice(state.legal_actions()))
        return steps

    return play
