"""One module's minibatches and gradients, for categorical actions on the CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.utils.torch_utils import explained_variance
from torch import Tensor

from rllib_envs.core.compiled import Array
from rllib_envs.rllib.fast import categorical, loss
from rllib_envs.rllib.fast.mlp import PlainNetwork


def minibatch_rows(rows: int, size: int, shuffle: bool) -> Iterator[Array]:
    """Endless, and like RLlib's, a minibatch runs on from one epoch into the next."""
    order = np.empty(0, np.int64)
    while True:
        while len(order) < size:
            order = np.concatenate([order, torch.randperm(rows).numpy() if shuffle else np.arange(rows)])
        yield order[:size]
        order = order[size:]


class FusedAdam:
    """Steps an Adam optimiser's own state with torch's fused kernel, without `step`'s bookkeeping."""

    def __init__(self, optimizer: torch.optim.Adam) -> None:
        self._optimizer = optimizer
        (self._group,) = optimizer.param_groups
        self._state: dict[str, list[Tensor]] = {}
        self._counts: list[Array] = []

    def step(self) -> None:
        group, states = self._group, self._optimizer.state
        trained = [parameter for parameter in group["params"] if parameter.grad is not None]
        if len(trained) != len(self._state.get("step", ())):
            if group["amsgrad"] or not trained or not all(states.get(parameter) for parameter in trained):
                self._optimizer.step()  # which also creates the state
                return
            self._state = {
                key: [states[p][key] for p in trained] for key in ("exp_avg", "exp_avg_sq", "step")
            }
            self._counts = [count.numpy() for count in self._state["step"]]
        for count in self._counts:
            count += 1
        with torch.no_grad():
            torch._fused_adam_(
                trained,
                [parameter.grad for parameter in trained],
                self._state["exp_avg"],
                self._state["exp_avg_sq"],
                [],
                self._state["step"],
                lr=float(group["lr"]),
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )


class MinibatchSGD:
    def __init__(
        self, module: Any, config: Any, batch: dict[str, Tensor], entropy_weight: float, kl_weight: float
    ) -> None:
        self._module, self._config = module, config
        self._entropy_weight, self._kl_weight = entropy_weight, kl_weight
        self._heads = categorical.head_sizes(module) or []
        self._head_array = np.array(self._heads)
        self._network = PlainNetwork.of(module)
        unused = {Columns.REWARDS} | (set() if config.use_kl_loss else {Columns.ACTION_DIST_INPUTS})
        self._columns = {
            name: column.numpy() for name, column in batch.items() if not self._network or name not in unused
        }
        self._metrics: dict[str, float] = {}
        self._fit = (np.empty(0), np.empty(0))

    def set_gradients(self, rows: Array) -> float:
        """Sets `grad` on the module's parameters and returns the loss."""
        minibatch = {name: column.take(rows, axis=0) for name, column in self._columns.items()}
        if self._network and self._network.value:
            observations = torch.from_numpy(minibatch[Columns.OBS])
            self._network.policy.backward(
                self._policy_gradient(self._network.logits(observations), minibatch)
            )
            if self._config.use_critic:
                values = self._network.value.forward(observations)[0]
                self._network.value.backward(self._value_gradient(values, minibatch)[None])
        else:
            self._set_gradients_by_autograd(minibatch)
        metrics = self._metrics
        return float(
            metrics["policy_loss"]
            + self._config.vf_loss_coeff * metrics.get("vf_loss", 0.0)
            - self._entropy_weight * metrics["entropy"]
            + self._kl_weight * metrics.get("mean_kl_loss", 0.0)
        )

    def metrics(self) -> dict[str, float]:
        """The last minibatch's, under stock PPO's names."""
        absent = dict.fromkeys(("vf_loss", "vf_loss_unclipped", "vf_explained_var", "mean_kl_loss"), 0.0)
        if self._config.use_critic:
            absent["vf_explained_var"] = float(explained_variance(*map(torch.from_numpy, self._fit)))
        return absent | self._metrics

    def _set_gradients_by_autograd(self, minibatch: dict[str, Array]) -> None:
        tensors = {name: torch.from_numpy(column) for name, column in minibatch.items()}
        output = self._module.forward_train(tensors)
        logits = output[Columns.ACTION_DIST_INPUTS]
        outputs, gradients = (
            [logits],
            [self._policy_gradient(categorical.without_infinities(logits.detach()).T, minibatch).T],
        )
        if self._config.use_critic:
            outputs.append(self._module.compute_values(tensors, embeddings=output.get(Columns.EMBEDDINGS)))
            gradients.append(self._value_gradient(outputs[1].detach(), minibatch))
        self._module.zero_grad()
        trainable = [index for index, tensor in enumerate(outputs) if tensor.requires_grad]
        torch.autograd.backward([outputs[i] for i in trainable], [gradients[i] for i in trainable])

    def _policy_gradient(self, logits: Tensor, minibatch: dict[str, Array]) -> Tensor:
        log_probs = categorical.log_probabilities(logits, self._heads)
        probs, rows = log_probs.exp(), logits.shape[1]
        gradient, self._metrics["policy_loss"], self._metrics["entropy"] = loss.policy_gradient(
            log_probs.numpy(),
            probs.numpy(),
            self._head_array,
            minibatch[Columns.ACTIONS].reshape(rows, -1),
            minibatch[Columns.ACTION_LOGP],
            minibatch[Columns.ADVANTAGES],
            float(self._config.clip_param),
            self._entropy_weight,
        )
        if not self._config.use_kl_loss:
            return torch.from_numpy(gradient)
        old_log_probs = categorical.log_probabilities(
            categorical.without_infinities(torch.from_numpy(minibatch[Columns.ACTION_DIST_INPUTS])).T,
            self._heads,
        )
        old_probs = old_log_probs.exp()
        self._metrics["mean_kl_loss"] = float((old_probs * (old_log_probs - log_probs)).sum()) / rows
        return torch.from_numpy(gradient).add_(probs - old_probs, alpha=self._kl_weight / rows)

    def _value_gradient(self, values: Tensor, minibatch: dict[str, Array]) -> Tensor:
        self._fit = targets, predicted = minibatch[Columns.VALUE_TARGETS], values.contiguous().numpy()
        gradient, self._metrics["vf_loss"], self._metrics["vf_loss_unclipped"] = loss.value_gradient(
            predicted, targets, float(self._config.vf_clip_param), float(self._config.vf_loss_coeff)
        )
        return torch.from_numpy(gradient)
