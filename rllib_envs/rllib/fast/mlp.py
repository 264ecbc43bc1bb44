"""PPO's default feed-forward module, run forwards and backwards without autograd.

At 64 units, recording a graph and passing dictionaries between layers cost as much as the arithmetic.
The parameters are the module's own, so checkpoints and optimisers see no difference.
"""

from typing import Any, Self

import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from torch import Tensor, nn

from rllib_envs.rllib.modules.basic import MASKED_LOGIT, Basis, MaskedModule, OrdinalModule

_tanh_backward = torch.ops.aten.tanh_backward.grad_input


class Stack:
    """Linear layers with tanh or ReLU between them, from batch x features to outputs x batch."""

    def __init__(self, layers: list[nn.Module], basis: Tensor | None) -> None:
        self._basis = basis
        self._parameters = [(layer.weight, layer.bias) for layer in layers if isinstance(layer, nn.Linear)]
        # Views, which follow the parameters as optimisers and `load_state_dict` change them in place.
        self._hidden = [(weight.data.T, bias.data) for weight, bias in self._parameters[:-1]]
        self._last = self._parameters[-1][0].data, self._parameters[-1][1].data[:, None]
        self._is_tanh = [isinstance(layer, nn.Tanh) for layer in layers[1::2]]
        self._inputs: list[Tensor] = []

    @classmethod
    def of(cls, encoder: Any, head: Any) -> Self | None:
        parts = [getattr(getattr(model, "net", None), "mlp", None) for model in (encoder, head)]
        if not all(isinstance(part, nn.Sequential) for part in parts):
            return None
        layers = [layer for part in parts for layer in part or ()]
        basis = layers.pop().matrix if type(layers[-1]) is Basis else None
        plain = (
            len(layers) % 2 == 1
            and all(type(layer) is nn.Linear and layer.bias is not None for layer in layers[::2])
            and all(type(layer) in (nn.Tanh, nn.ReLU) for layer in layers[1::2])
            and all(p.requires_grad and p.is_cpu for layer in layers for p in layer.parameters())
        )
        return cls(layers, basis) if plain else None

    def forward(self, values: Tensor) -> Tensor:
        self._inputs = [values]
        for (weight, bias), is_tanh in zip(self._hidden, self._is_tanh, strict=True):
            values = torch.mm(values, weight).add_(bias)
            self._inputs.append(values.tanh_() if is_tanh else values.relu_())
        outputs = torch.mm(self._last[0], values.T).add_(self._last[1])
        return outputs if self._basis is None else torch.mm(self._basis, outputs)

    def backward(self, gradient: Tensor) -> None:
        """Set each parameter's gradient, given that of the last `forward`'s output."""
        gradient = (gradient if self._basis is None else torch.mm(self._basis.T, gradient)).T
        for depth in reversed(range(len(self._parameters))):
            (weight, bias), inputs = self._parameters[depth], self._inputs.pop()
            weight.grad, bias.grad = torch.mm(gradient.T, inputs), gradient.sum(0)
            if depth:
                gradient = torch.mm(gradient, weight.data)
                if self._is_tanh[depth - 1]:
                    _tanh_backward(gradient, inputs, grad_input=gradient)
                else:
                    gradient.mul_(inputs > 0)


class PlainNetwork:
    def __init__(self, policy: Stack, value: Stack | None, masked: bool) -> None:
        self.policy, self.value, self._masked = policy, value, masked

    @classmethod
    def of(cls, module: Any) -> Self | None:
        """None unless the module is exactly what this class computes. A runner's has no value stack."""
        if type(module) not in (DefaultPPOTorchRLModule, OrdinalModule, MaskedModule):
            return None
        if not type(module.catalog).__module__.startswith("ray.rllib."):
            return None
        policy = Stack.of(getattr(module.encoder, "actor_encoder", None), module.pi)
        value = Stack.of(getattr(module.encoder, "critic_encoder", None), getattr(module, "vf", None))
        if policy is None or (value is None and not module.inference_only):
            return None
        return cls(policy, value, type(module) is MaskedModule)

    def logits(self, observations: Tensor) -> Tensor:
        """From batch x features to options x batch. Masked options have probability 0, so no gradient."""
        logits = self.policy.forward(observations)
        if self._masked:
            logits.masked_fill_(observations.T[-len(logits) :] <= 0, MASKED_LOGIT)
        return logits
