"""The compiled arithmetic against torch's, at sizes that do and do not fill a tile."""

import itertools

import numpy as np
import pytest
import threadpoolctl
import torch
from torch import nn

from rllib_envs.rllib.fast import categorical, layers, products
from rllib_envs.rllib.fast.mlp import Stack


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (63, 7), (130, 64), (70, 200)])
def test_a_stack_gives_autograds_outputs_and_gradients(activation, rows, width):
    torch.manual_seed(0)
    modules = [nn.Linear(3, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, 2)]
    network, inputs, slopes = nn.Sequential(*modules), 5 * torch.randn(rows, 3), torch.randn(rows, 2)
    (expected := network(inputs)).backward(slopes)
    gradients, stack = [parameter.grad for parameter in network.parameters()], Stack(modules, None)
    np.testing.assert_allclose(stack.forward(inputs.numpy()).T, expected.detach(), atol=1e-5)
    stack.backward(slopes.numpy().T)
    for parameter, gradient in zip(network.parameters(), gradients, strict=True):
        assert parameter.grad is not gradient
        torch.testing.assert_close(parameter.grad, gradient, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_in_blocks_is_numpys_and_writes_nothing_else(is_transposed):
    generator = np.random.default_rng(0)
    for rows, depth, width in itertools.product((1, 2, 5, 6, 13), (0, 1, 7), (16, 48)):
        left, right = (
            generator.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, width))
        )
        left, room = (
            np.asfortranarray(left) if is_transposed else left,
            np.full((rows + 2, width), 9, np.float32),
        )
        addresses = right.ctypes.data, room[1:].ctypes.data
        products._in_blocks(left.ctypes.data, *left.strides, *addresses, rows, depth, width)
        np.testing.assert_allclose(room[1:-1], left @ right, atol=1e-5)
        assert (room[[0, -1]] == 9).all()


def test_tanh_is_exact_to_rounding_and_passes_nan_on():
    values = np.float32([*np.linspace(-12, 12, 9999), 1e-20, 1e30, np.nan])[:, None]
    outputs, one, zero = np.empty_like(values), np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    layers.forward(values, one, zero, layers.TANH, outputs)
    np.testing.assert_allclose(outputs, np.tanh(values), rtol=1e-6)


def test_masked_options_have_no_probability():
    logits = np.float32([[0, -np.inf, 900], [-1e9, 3, 899], [1, 2, -5], [1, 0, -1e9]])
    log_probs, probs = categorical.log_probabilities(logits, np.array([2, 2]))
    expected = torch.from_numpy(logits).unflatten(0, (2, 2)).log_softmax(1).flatten(0, 1)
    np.testing.assert_allclose(log_probs, expected, atol=1e-6)
    np.testing.assert_allclose(probs, expected.exp(), rtol=1e-6)


def test_only_a_small_network_holds_blas_to_one_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)

    def threads_within(width):
        with layers.threads_for(torch.nn.Linear(width, width)):
            return {
                each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"
            }

    assert threads_within(64) == {1}
    with threadpoolctl.threadpool_limits(2, "blas"):
        assert (threads_within(64), threads_within(256)) == ({1}, {2})
