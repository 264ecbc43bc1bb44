"""Faster products with a frozen matrix on a CPU.

For float32, torch calls MKL, which leaves AVX-512 unused on AMD's processors. Its other library, oneDNN, does not.
"""

from typing import Any

import torch

_SMALLEST = 1 << 16  # weights of a matrix; below that, the call costs more than it saves


def _product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.weight = weight
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _product(gradient, ctx.weight.T), None, None


class FrozenLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.requires_grad:
            return _product(input, self.weight, self.bias)
        output: torch.Tensor = _Product.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return output


def use_onednn(model: Any) -> None:
    """Changes the model's large linear layers, whose weights must be frozen, where that is faster."""
    if model.device.type != "cpu" or model.dtype != torch.float32:
        return
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or not hasattr(
        torch.ops.mkldnn, "_linear_pointwise"
    ):
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.numel() >= _SMALLEST:
            module.__class__ = FrozenLinear
            if module is not model.get_output_embeddings():  # whose rows are looked up too
                module.weight.data = module.weight.data.T.contiguous().T  # which suits a few rows of inputs
