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

from rllib_envs.core.compiled import Array, compiled, vectorised

_LEAST_EXPONENT = np.float32(-80)  # a probability below this is 0, since tinier numbers are slow


def head_sizes(module: Any) -> list[int] | None:
    """The options of each part of an action, if the module uses RLlib's own categorical distributions."""
    space = module.action_space
    if not isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete) or len(space.shape or ()) > 1:
        return None
    if not (used := distributions_of(module)) or not all(map(_is_plain_categorical, used)):
        return None
    return [int(space.n)] if isinstance(space, gym.spaces.Discrete) else space.nvec.tolist()


def distributions_of(module: Any) -> list[type]:
    """Empty if it has none, and returns actions itself."""
    if not isinstance(module, TorchRLModule):
        return []
    try:
        return [
            getattr(module, f"get_{use}_action_dist_cls")() for use in ("exploration", "inference", "train")
        ]
    except ValueError:
        return []


def _is_plain_categorical(distribution: Any) -> bool:
    """RLlib's own, or its partial form with nothing but the sizes filled in, such as a temperature."""
    if "_merge_kwargs" in vars(distribution) and distribution.__module__.startswith("ray.rllib."):
        return distribution._merge_kwargs().keys() <= {"space", "input_lens"} and _is_plain_categorical(
            distribution.__base__
        )
    return distribution in (TorchCategorical, TorchMultiCategorical)


def without_infinities(logits: Array) -> Array:
    """A module may mask an option with minus infinity, which times its probability of 0 would be NaN."""
    return np.maximum(logits, -1e30, dtype=np.float32)


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """A confident policy has probabilities below 1e-38, and arithmetic on those halves the speed."""
    already = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)


def log_probabilities(logits: Array, heads: Array) -> tuple[Array, Array]:
    """From options x batch, to the same shape: log probabilities, and probabilities."""
    log_probs = _below_greatest(np.ascontiguousarray(logits), heads)
    probs = np.exp(np.maximum(log_probs, _LEAST_EXPONENT))
    totals = _normalise(probs, log_probs, heads)
    _subtract(log_probs, np.log(totals), heads)
    return log_probs, probs


def choose(logits: Array, heads: Array, explore: bool) -> tuple[Array, Array]:
    """Actions, batch x heads, and their log probabilities. Exploring draws from torch's generator."""
    log_probs, probs = log_probabilities(logits, heads)
    if explore:
        actions = _invert_cdf(probs, heads, torch.rand(len(heads), logits.shape[1]).numpy())
    else:
        actions = np.stack([head.argmax(0) for head in np.split(log_probs, heads.cumsum()[:-1])], axis=1)
    return actions, _log_probability(log_probs, heads, actions)


@vectorised
def _below_greatest(logits: Array, heads: Array) -> Array:
    shifted, first = logits.copy(), 0
    greatest = np.empty((len(heads), logits.shape[1]), np.float32)
    for head, size in enumerate(heads):
        most = greatest[head]
        most[:] = -np.inf
        for option in logits[first : first + size]:
            for row in range(len(most)):
                most[row] = option[row] if option[row] > most[row] else most[row]
        first += size
    _subtract(shifted, greatest, heads)
    return shifted


@compiled
def _subtract(values: Array, of_heads: Array, heads: Array) -> None:
    first = 0
    for head, size in enumerate(heads):
        amounts = of_heads[head]
        for option in range(first, first + size):
            own = values[option]
            for row in range(len(own)):
                own[row] -= amounts[row]
        first += size


@vectorised
def _normalise(weights: Array, exponents: Array, heads: Array) -> Array:
    """Makes each head's weights sum to 1, and returns what they summed to."""
    totals, first = np.zeros((len(heads), weights.shape[1]), np.float32), 0
    for head, size in enumerate(heads):
        total = totals[head]
        for option in range(first, first + size):
            own, exponent = weights[option], exponents[option]
            for row in range(len(own)):
                own[row] = np.float32(0) if exponent[row] <= _LEAST_EXPONENT else own[row]
                total[row] += own[row]
        for option in range(first, first + size):
            own = weights[option]
            for row in range(len(own)):
                own[row] /= total[row]
        first += size
    return totals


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
        for row in range(rows):  # assigning the column takes seconds to compile
            actions[row, head] = chosen[row]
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
