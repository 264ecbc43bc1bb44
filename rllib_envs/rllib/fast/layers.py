"""One linear layer and its activation, forwards and backwards, in compiled code.

Rows are multiplied a tile at a time, so that a tile is still in the nearest cache for the work that follows.
"""

import contextlib
import functools
from typing import Any

import numpy as np
import threadpoolctl
import torch

from rllib_envs.core.compiled import Array, compiled, vectorised
from rllib_envs.rllib.fast.products import IS_IN_BLOCKS, product

LINEAR, TANH, RELU = range(3)

_TILE = 48 if IS_IN_BLOCKS else 128  # rows; each call to BLAS has a cost of its own
_SMALL_LAYER = 128 * 128  # the most weights that are worth reading again for each tile
_FEW_ROWS = 8
_ONE, _ZERO, _SATURATED = np.float32(1), np.float32(0), np.float32(7.90531110763549805)
# A ratio of polynomials that is tanh to float32's precision, with the coefficients that Eigen and XLA use.
_ABOVE = np.array(
    [
        -2.76076847742355e-16,
        2.00018790482477e-13,
        -8.60467152213735e-11,
        5.12229709037114e-08,
        1.48572235717979e-05,
        6.37261928875436e-04,
        4.89352455891786e-03,
    ],
    np.float32,
)
_BELOW = np.array(
    [1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03], np.float32
)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 - Numba calls this library's BLAS, which has to be loaded to be found

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def threads_for(module: Any) -> contextlib.AbstractContextManager[Any]:
    """Holds BLAS to torch's threads, and to one for a small network, where more would wait for each other."""
    modules = module.values() if hasattr(module, "values") else [module]
    weights = (weight for each in modules for weight in getattr(each, "parameters", tuple)())
    is_small = all(weight.numel() <= _SMALL_LAYER for weight in weights)
    limiter: contextlib.AbstractContextManager[Any] = _blas().limit(
        limits=1 if is_small else torch.get_num_threads()
    )
    return limiter


@compiled
def _tanh(value: np.float32) -> np.float32:
    value = _SATURATED if value > _SATURATED else value
    value = -_SATURATED if value < -_SATURATED else value
    square, above, below = value * value, _ABOVE[0], _BELOW[0]
    for power in range(1, 7):
        above = above * square + _ABOVE[power]
    for power in range(1, 4):
        below = below * square + _BELOW[power]
    return np.float32(value * above / below)


@vectorised
def forward(inputs: Array, weight: Array, bias: Array, activation: int, outputs: Array) -> None:
    """Fills `outputs`, which like `inputs` is batch x features."""
    is_whole = weight.size > _SMALL_LAYER or len(inputs) < _FEW_ROWS  # and so not worth transposing
    transposed = weight if is_whole else np.ascontiguousarray(weight.T)
    if is_whole:
        np.dot(inputs, weight.T, outputs)
    biases = np.empty((min(_TILE, len(inputs)), len(bias)), np.float32)
    for row in range(len(biases)):
        for at in range(len(bias)):
            biases[row, at] = bias[at]
    added = biases.reshape(-1)
    for start in range(0, len(inputs), _TILE):
        if not is_whole:
            product(inputs[start : start + _TILE], transposed, outputs[start : start + _TILE])
        values = outputs[start : start + _TILE].reshape(-1)
        if activation == TANH:
            for at in range(len(values)):
                values[at] = _tanh(values[at] + added[at])
        else:
            floor = _ZERO if activation == RELU else np.float32(-np.inf)
            for at in range(len(values)):
                value = values[at] + added[at]
                values[at] = floor if value < floor else value


@vectorised
def backward(
    gradient: Array, inputs: Array, weight: Array, below: int, of_weight: Array, of_bias: Array
) -> None:
    """Fills `of_weight` and `of_bias`, given the gradient before this layer's activation.

    If `inputs` came out of an activation, `below`, they are replaced by the gradient before that one.
    """
    is_whole = weight.size > _SMALL_LAYER  # its gradient is then one product, and needs no sum over tiles
    tile = len(inputs) if is_whole else min(_TILE, len(inputs))
    is_narrow = (
        weight.shape[1] < weight.shape[0] and not is_whole
    )  # a product is faster with its longer side across
    part = of_weight if is_whole else np.empty(weight.shape[::-1] if is_narrow else weight.shape, np.float32)
    passed, added = np.empty((tile, inputs.shape[1]), np.float32), part.reshape(-1)
    sums, total = (
        np.zeros(tile * len(of_bias), np.float32),
        np.zeros(0 if is_whole else weight.size, np.float32),
    )
    for start in range(0, len(inputs), tile):
        given, seen = gradient[start : start + tile], inputs[start : start + tile]
        if is_narrow:
            product(seen.T, given, part)
        else:
            product(given.T, seen, part)
        for at in range(len(total)):
            total[at] += added[at]
        flat = given.reshape(-1)
        for at in range(len(flat)):
            sums[at] += flat[at]
        if below == LINEAR:
            continue
        values, slopes = seen.reshape(-1), product(given, weight, passed[: len(seen)]).reshape(-1)
        if below == TANH:
            for at in range(len(values)):
                values[at] = slopes[at] * (_ONE - values[at] * values[at])
        else:
            for at in range(len(values)):
                values[at] = slopes[at] if values[at] > 0 else _ZERO
    down, across = (1, len(weight)) if is_narrow else (weight.shape[1], 1)
    for row in range(0 if is_whole else len(weight)):
        for at in range(weight.shape[1]):
            of_weight[row, at] = total[row * down + at * across]
    of_bias[:] = 0
    for row in range(tile):
        of_row = sums[row * len(of_bias) : (row + 1) * len(of_bias)]
        for at in range(len(of_bias)):
            of_bias[at] += of_row[at]
