"""Discrete and multi-discrete distributions with options along the first axis.

A softmax over a few options is six times faster when the batch is the contiguous axis.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchMultiCategorical
from ray.rllib.core.rl_module.torch import TorchRLModule

from rllib_envs.core.compiled import Array, compiled


def head_sizes(module: Any) -> list[int] | None:
    """The options of each part of an action, if the module uses RLlib's own categorical distributions."""
    space = module.action_space
    if not isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete) or len(space.shape or ()) > 1:
        return None
    if not isinstance(module, TorchRLModule):
        return None
    getters = (
        module.get_exploration_action_dist_cls,
        module.get_inference_action_dist_cls,
        module.get_train_action_dist_cls,
    )
    try:
        if not all(_is_plain_categorical(getter()) for getter in getters):
            return None
    except ValueError:  # it has no distribution, and returns actions itself
        return None
    return [int(space.n)] if isinstance(space, gym.spaces.Discrete) else space.nvec.tolist()


def _is_plain_categorical(distribution: Any) -> bool:
    """RLlib's own, or its partial form with nothing but the sizes filled in, such as a temperature."""
    if "_merge_kwargs" in vars(distribution) and distribution.__module__.startswith("ray.rllib."):
        return distribution._merge_kwargs().keys() <= {"space", "input_lens"} and _is_plain_categorical(
            distribution.__base__
        )
    return distribution in (TorchCategorical, TorchMultiCategorical)


def without_infinities(logits: torch.Tensor) -> torch.Tensor:
    """A module may mask an option with minus infinity, which times its probability of 0 would be NaN."""
    return logits.clamp_min(-1e30)


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """A confident policy has probabilities below 1e-38, and arithmetic on those halves the speed."""
    already = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)


def log_probabilities(logits: torch.Tensor, heads: list[int]) -> torch.Tensor:
    """From options x batch, to the same shape."""
    return torch.cat([head.log_softmax(0) for head in logits.contiguous().split_with_sizes(heads)])


@flushing_denormals()
def choose(logits: torch.Tensor, heads: list[int], explore: bool) -> tuple[Array, Array]:
    """Actions, batch x heads, and their log probabilities. Exploring draws from torch's generator."""
    log_probs = log_probabilities(logits, heads)
    if explore:
        actions = _invert_cdf(
            log_probs.exp().numpy(), np.array(heads), torch.rand(len(heads), logits.shape[1]).numpy()
        )
    else:
        actions = np.stack([head.numpy().argmax(0) for head in log_probs.split_with_sizes(heads)], axis=1)
    return actions, _log_probability(log_probs.numpy(), np.array(heads), actions)


@compiled
def _invert_cdf(probs: Array, heads: Array, draws: Array) -> Array:
    rows = probs.shape[1]
    actions = np.empty((rows, len(heads)), np.int64)
    first = 0
    for head, size in enumerate(heads):
        # The last option reached that has any probability: rounding can then never pick a masked one.
        chosen, left = np.zeros(rows, np.int32), draws[head].copy()
        for option in range(size):
            chance = probs[first + option]
            for row in range(rows):
                chosen[row] = option if (left[row] >= 0) & (chance[row] > 0) else chosen[row]
                left[row] -= chance[row]
        actions[:, head] = chosen
        first += size
    return actions


@compiled
def _log_probability(log_probs: Array, heads: Array, actions: Array) -> Array:
    total = np.zeros(len(actions), np.float32)
    first = 0
    for head, size in enumerate(heads):
        for row in range(len(actions)):
            total[row] += log_probs[first + actions[row, head], row]
        first += size
    return total
