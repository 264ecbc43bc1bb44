"""Faster products with a frozen matrix and its adapter on a CPU.

For float32, torch calls MKL, which leaves AVX-512 unused on AMD's processors. Its other library, oneDNN, does not.
"""

import functools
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


class _AdaptedProduct(torch.autograd.Function):
    """LoRA's term is added in place. peft makes three more tensors of the output's size, and autograd as many."""

    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, down: torch.Tensor, up: torch.Tensor, base: FrozenLinear, scale: float
    ) -> torch.Tensor:
        narrow = _product(inputs, down).mul_(scale)
        ctx.save_for_backward(inputs, narrow, down, up)
        ctx.weight, ctx.scale = base.weight, scale
        return _product(inputs, base.weight, base.bias).addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, narrow, down, up = ctx.saved_tensors
        gradient = gradient.contiguous()
        of_narrow = _product(gradient, up.T).mul_(ctx.scale)
        of_down, of_up = _product(of_narrow.T, inputs.T), _product(narrow.T, gradient.T).T
        if not ctx.needs_input_grad[0]:
            return None, of_down, of_up, None, None
        return _product(gradient, ctx.weight.T).addmm_(of_narrow, down), of_down, of_up, None, None


def _through_adapter(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    if layer.disable_adapters:
        return FrozenLinear.forward(layer.base_layer, inputs)
    down, up, scale = layer.lora_A["default"].weight, layer.lora_B["default"].weight, layer.scaling["default"]
    rows = inputs.flatten(0, -2).contiguous()
    outputs: torch.Tensor = _AdaptedProduct.apply(rows, down, up, layer.base_layer, scale)  # type: ignore[no-untyped-call]
    return outputs.view(*inputs.shape[:-1], -1)


def fuse_adapters(model: torch.nn.Module) -> None:
    """Changes the plain LoRA layers, without dropout, that wrap a `FrozenLinear`."""
    for layer in model.modules():
        if isinstance(getattr(layer, "base_layer", None), FrozenLinear):
            layer.forward = functools.partial(_through_adapter, layer)
