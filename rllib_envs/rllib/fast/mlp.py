"""PPO's default feed-forward module, run forwards and backwards without autograd.

At 64 units, recording a graph and passing dictionaries between layers cost as much as the arithmetic.
The parameters are the module's own, so checkpoints and optimisers see no difference.
"""

import itertools
from typing import Any, Self

import numpy as np
import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from torch import Tensor, nn

from rllib_envs.core.compiled import Array
from rllib_envs.rllib.fast import layers
from rllib_envs.rllib.modules.basic import MASKED_LOGIT, Basis, LastInputs, MaskedModule, OrdinalModule


class Stack:
    """Linear layers with tanh or ReLU between them, from batch x features to outputs x batch."""

    def __init__(self, modules: list[nn.Module], basis: Tensor | None) -> None:
        self._basis = None if basis is None else basis.numpy()
        parameters = [(each.weight, each.bias) for each in modules if isinstance(each, nn.Linear)]
        # Views, which follow the parameters as optimisers and `load_state_dict` change them in place.
        self._arrays = [(weight.data.numpy(), bias.data.numpy()) for weight, bias in parameters]
        kinds = (layers.TANH if isinstance(each, nn.Tanh) else layers.RELU for each in modules[1::2])
        self._activations = [*kinds, layers.LINEAR]
        self._room: list[Array] = []  # for the hidden layers' values
        self._inputs: list[Array] = []
        self._gradients = [(np.empty_like(weight), np.empty_like(bias)) for weight, bias in self._arrays]
        arrays = map(torch.from_numpy, itertools.chain(*self._gradients))
        self._tensors = list(zip(itertools.chain(*parameters), arrays, strict=True))

    @classmethod
    def of(cls, encoder: Any, head: Any) -> Self | None:
        parts = [getattr(getattr(model, "net", None), "mlp", None) for model in (encoder, head)]
        if not all(isinstance(part, nn.Sequential) for part in parts):
            return None
        modules = [each for part in parts for each in part or ()]
        basis = modules.pop().matrix if type(modules[-1]) is Basis else None
        plain = (
            len(modules) % 2 == 1
            and all(type(each) in (nn.Linear, LastInputs) and each.bias is not None for each in modules[::2])
            and all(type(each) in (nn.Tanh, nn.ReLU) for each in modules[1::2])
            and all(
                p.requires_grad and p.is_cpu and p.dtype == torch.float32 and p.is_contiguous()
                for each in modules
                for p in each.parameters()
            )
        )
        return cls(modules, basis) if plain else None

    def forward(self, observations: Array) -> Array:
        rows, sizes = len(observations), [len(bias) for _, bias in self._arrays]
        if not self._room or len(self._room[0]) < rows:
            # torch aligns its arrays for vector instructions, where NumPy does not.
            self._room = [torch.empty(rows, size, dtype=torch.float32).numpy() for size in sizes]
        *self._inputs, outputs = values = [
            np.ascontiguousarray(observations[:, -self._arrays[0][0].shape[1] :]),
            *(each[:rows] for each in self._room),
        ]
        for depth, (weight, bias) in enumerate(self._arrays):
            layers.forward(values[depth], weight, bias, self._activations[depth], values[depth + 1])
        return outputs.T.copy() if self._basis is None else np.dot(self._basis, outputs.T)

    def backward(self, gradient: Array) -> None:
        """Set each parameter's gradient, given that of the last `forward`'s output."""
        gradient = gradient.T.copy() if self._basis is None else np.dot(gradient.T, self._basis)
        for depth in reversed(range(len(self._arrays))):
            inputs, below = self._inputs.pop(), self._activations[depth - 1]  # which is LINEAR for the first
            layers.backward(gradient, inputs, self._arrays[depth][0], below, *self._gradients[depth])
            gradient = inputs
        for parameter, tensor in self._tensors:
            if parameter.grad is not tensor:
                parameter.grad = tensor


class PlainNetwork:
    def __init__(self, policy: Stack, value: Stack | None, masked: bool, head: Any) -> None:
        self.policy, self.value, self._masked = policy, value, masked
        self._spread_limit = float(head.log_std_clip_param) if head.clip_log_std else None
        self._free_spreads: Tensor | None = getattr(head, "log_std", None)  # the same for every observation
        if self._free_spreads is not None:
            self._spreads, self._spread_gradient = (
                self._free_spreads.data.numpy(),
                torch.zeros_like(head.log_std),
            )

    @classmethod
    def of(cls, module: Any) -> Self | None:
        """None unless the module is exactly what this class computes. A runner's has no value stack."""
        if type(module) not in (DefaultPPOTorchRLModule, OrdinalModule, MaskedModule):
            return None
        if not type(module.catalog).__module__.startswith("ray.rllib."):
            return None
        if "mask_at" in module.model_config:
            return None
        policy = Stack.of(getattr(module.encoder, "actor_encoder", None), module.pi)
        value = Stack.of(getattr(module.encoder, "critic_encoder", None), getattr(module, "vf", None))
        if policy is None or (value is None and not module.inference_only):
            return None
        return cls(policy, value, type(module) is MaskedModule, module.pi)

    def logits(self, observations: Array) -> Array:
        """From batch x features to options x batch. Masked options have probability 0, so no gradient."""
        logits = self.policy.forward(observations)
        if self._free_spreads is not None:
            logits = np.concatenate([logits, self._spreads[:, None].repeat(logits.shape[1], 1)])
        if self._masked:
            np.copyto(logits, MASKED_LOGIT, where=observations.T[-len(logits) :] <= 0)
        if self._spread_limit is not None:
            spreads = logits[len(logits) // 2 :]
            spreads.clip(-self._spread_limit, self._spread_limit, out=spreads)
        return logits

    def backward(self, logits: Array, gradient: Array) -> None:
        """Sets the policy's gradients, given that of the last `logits`."""
        half = len(logits) // 2
        if self._spread_limit is not None:
            gradient[half:] *= np.abs(logits[half:]) < self._spread_limit
        if self._free_spreads is not None:
            gradient[half:].sum(1, out=self._spread_gradient.numpy())
            self._free_spreads.grad, gradient = self._spread_gradient, gradient[:half]
        self.policy.backward(gradient)
