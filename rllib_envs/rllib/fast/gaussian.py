"""Box actions under RLlib's diagonal Gaussian, with the means and then the log spreads along the first axis."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchDiagGaussian

from rllib_envs.core.compiled import Array
from rllib_envs.rllib.fast.categorical import distributions_of

HALF_LOG_TAU = 0.5 * math.log(math.tau)


def is_plain(module: Any) -> bool:
    space = module.action_space
    return (
        isinstance(space, gym.spaces.Box)
        and len(space.shape) == 1
        and set(distributions_of(module)) == {TorchDiagGaussian}
    )


def choose(logits: Array, explore: bool) -> dict[str, Array]:
    """Exploring draws from torch's generator."""
    means, log_spreads = logits[: len(logits) // 2], logits[len(logits) // 2 :]
    noise = torch.randn(means.shape).numpy() if explore else np.zeros_like(means)
    return {
        Columns.ACTIONS: (means + noise * np.exp(log_spreads)).T.copy(),
        Columns.ACTION_LOGP: (-0.5 * noise**2 - log_spreads - HALF_LOG_TAU).sum(0),
        Columns.ACTION_DIST_INPUTS: logits.T,
    }
