"""Gymnasium's wrappers, with the arguments that a user would give them."""

import numpy as np
from gymnasium import wrappers


def rescaled(env):
    return wrappers.RescaleAction(wrappers.RescaleObservation(env, np.float32(0), np.float32(5)), 0.0, 1.0)


def skipping(env):
    return wrappers.MaxAndSkipObservation(env, 2)
