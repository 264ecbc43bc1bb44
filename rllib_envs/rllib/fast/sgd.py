"""One module's minibatches and gradients, on the CPU."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import SelfSupervisedLossAPI
from ray.rllib.utils.torch_utils import explained_variance
from torch import Tensor

from rllib_envs.core.compiled import Array, vectorised
from rllib_envs.rllib.fast import categorical, gaussian, loss
from rllib_envs.rllib.fast.mlp import PlainNetwork
from rllib_envs.rllib.fast.rows import as_rows, as_tensors
from rllib_envs.rllib.fast.sequences import NEXT_ROW, PADDING, sequences_of
from rllib_envs.rllib.modules.states import States

_NO_LOGITS = np.empty((0, 0), np.float32)


def has_tuned_loss(module: Any) -> bool:
    is_known = categorical.head_sizes(module) or gaussian.is_plain(module)
    return bool(is_known) and not isinstance(module, SelfSupervisedLossAPI)


def minibatch_rows(rows: int, size: int, shuffle: bool) -> Iterator[Array]:
    """Endless, and like RLlib's, a minibatch runs on from one epoch into the next."""
    order = np.empty(0, np.int64)
    while True:
        while len(order) < size:
            order = np.concatenate([order, torch.randperm(rows).numpy() if shuffle else np.arange(rows)])
        yield order[:size]
        order = order[size:]


class FusedAdam:
    """Steps an Adam optimiser's own state in compiled code, without `step`'s bookkeeping."""

    def __init__(self, optimizer: torch.optim.Adam) -> None:
        self._optimizer = optimizer
        (self._group,) = optimizer.param_groups
        self._gradients: list[Tensor | None] = []
        self._arrays: list[list[Array]] = []

    def step(self, greatest_norm: float | None = None) -> None:
        """First scales the gradients down to a global norm of `greatest_norm`, as RLlib does."""
        group, states = self._group, self._optimizer.state
        gradients = [parameter.grad for parameter in group["params"]]
        if not self._arrays or any(map(operator.is_not, gradients, self._gradients)):
            trained = [parameter for parameter in group["params"] if parameter.grad is not None]
            is_plain = all(states.get(p) and p.is_contiguous() and p.dtype == torch.float32 for p in trained)
            if group["amsgrad"] or group["weight_decay"] or not is_plain:
                if greatest_norm:
                    torch.nn.utils.clip_grad_norm_(trained, greatest_norm)
                self._optimizer.step()  # which also creates the state
                return
            parts = (
                (p, p.grad, *(states[p][key] for key in ("exp_avg", "exp_avg_sq", "step"))) for p in trained
            )
            self._arrays = [[each.detach().numpy().reshape(-1) for each in part] for part in parts]
            self._gradients = (
                gradients if all(p.grad.is_contiguous() for p in trained) else [None] * len(gradients)
            )
        rate, (beta1, beta2), eps = float(group["lr"]), group["betas"], float(group["eps"])
        share = 1.0
        if greatest_norm:
            norm = math.sqrt(sum(_sum_of_squares(arrays[1]) for arrays in self._arrays))
            share = min(greatest_norm / (norm + 1e-6), 1.0)
        for values, gradient, mean, square, count in self._arrays:
            _adam(values, gradient, mean, square, count, share, rate, float(beta1), float(beta2), eps)


@vectorised
def _sum_of_squares(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value * value
    return total


@vectorised
def _adam(
    values: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    count: Array,
    share: float,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    count[0] += 1
    step, scale = np.float32(rate / (1 - beta1 ** count[0])), np.float32((1 - beta2 ** count[0]) ** -0.5)
    first, second, floor = np.float32(1 - beta1), np.float32(1 - beta2), np.float32(eps)
    for at in range(len(values)):
        slope = gradient[at] * np.float32(share)
        mean[at] += first * (slope - mean[at])
        square[at] += second * (slope * slope - square[at])
        values[at] -= step * mean[at] / (np.sqrt(square[at]) * scale + floor)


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
        arrays = tree.map_structure(Tensor.numpy, batch)
        self._columns = {
            name: column for name, column in arrays.items() if not self._network or name not in unused
        }
        if isinstance(arrays[Columns.OBS], dict):
            self._columns[Columns.OBS] = as_rows(arrays[Columns.OBS])
        self._metrics: dict[str, float] = {}
        self._fit = (np.empty(0), np.empty(0))
        self._states = States(module) if module.is_stateful() else None
        if self._states:
            self._starts = self._columns.pop(Columns.STATE_IN)
            self._sequences = sequences_of(self._columns.pop(NEXT_ROW), module.model_config["max_seq_len"])

    def minibatches(self, size: int, shuffle: bool) -> Iterator[Array]:
        """Of rows or, for a recurrent module, of as many whole sequences as hold `size` rows on average."""
        rows = len(self._columns[Columns.OBS])
        if not self._states:
            return minibatch_rows(rows, size, shuffle)
        count = len(self._sequences)
        return (
            self._sequences[each] for each in minibatch_rows(count, max(size * count // rows, 1), shuffle)
        )

    def set_gradients(self, rows: Array) -> float:
        """Sets `grad` on the module's parameters and returns the loss."""
        real = rows[rows != PADDING] if self._states else rows
        minibatch = {name: column.take(real, axis=0) for name, column in self._columns.items()}
        if self._network and self._network.value:
            observations = np.asarray(minibatch[Columns.OBS], np.float32)
            logits = self._network.logits(observations)
            self._network.backward(logits, self._policy_gradient(logits, minibatch))
            if self._config.use_critic:
                values = self._network.value.forward(observations)[0]
                self._network.value.backward(self._value_gradient(values, minibatch)[None])
        else:
            self._set_gradients_by_autograd(minibatch, rows)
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

    def _set_gradients_by_autograd(self, minibatch: dict[str, Array], rows: Array) -> None:
        tensors: dict[str, Any] = {name: as_tensors(column) for name, column in minibatch.items()}
        real: Any = slice(None)
        if self._states:  # padding comes last in a sequence, so whatever it holds changes nothing before it
            seen, state = self._columns[Columns.OBS][rows], self._starts[rows[:, 0]]
            tensors = self._states.inputs(torch.from_numpy(seen), torch.from_numpy(state))
            real = torch.from_numpy(rows != PADDING)
        output = self._module.forward_train(tensors)
        logits = output[Columns.ACTION_DIST_INPUTS][real]
        finite = categorical.without_infinities(logits.detach().numpy()).T
        outputs, gradients = [logits], [self._policy_gradient(finite, minibatch).T]
        if self._config.use_critic:
            outputs.append(
                self._module.compute_values(tensors, embeddings=output.get(Columns.EMBEDDINGS))[real]
            )
            gradients.append(self._value_gradient(outputs[1].detach().numpy(), minibatch))
        self._module.zero_grad()
        trainable = [index for index, tensor in enumerate(outputs) if tensor.requires_grad]
        torch.autograd.backward(
            [outputs[i] for i in trainable], [torch.from_numpy(gradients[i]) for i in trainable]
        )

    def _policy_gradient(self, logits: Array, minibatch: dict[str, Array]) -> Array:
        return (self._categorical_gradient if self._heads else self._gaussian_gradient)(logits, minibatch)

    def _gaussian_gradient(self, logits: Array, minibatch: dict[str, Array]) -> Array:
        metrics = self._metrics
        gradient, metrics["policy_loss"], metrics["entropy"], metrics["mean_kl_loss"] = (
            loss.gaussian_gradient(
                np.ascontiguousarray(logits),
                minibatch[Columns.ACTION_DIST_INPUTS] if self._config.use_kl_loss else _NO_LOGITS,
                minibatch[Columns.ACTIONS],
                minibatch[Columns.ACTION_LOGP],
                minibatch[Columns.ADVANTAGES],
                float(self._config.clip_param),
                self._entropy_weight,
                self._kl_weight,
            )
        )
        return gradient

    def _categorical_gradient(self, logits: Array, minibatch: dict[str, Array]) -> Array:
        (log_probs, probs), rows = categorical.log_probabilities(logits, self._head_array), logits.shape[1]
        gradient, self._metrics["policy_loss"], self._metrics["entropy"] = loss.policy_gradient(
            log_probs,
            probs,
            self._head_array,
            minibatch[Columns.ACTIONS].reshape(rows, -1),
            minibatch[Columns.ACTION_LOGP],
            minibatch[Columns.ADVANTAGES],
            float(self._config.clip_param),
            self._entropy_weight,
        )
        if self._config.use_kl_loss:
            old_logits = categorical.without_infinities(minibatch[Columns.ACTION_DIST_INPUTS]).T
            old_log_probs, old_probs = categorical.log_probabilities(old_logits, self._head_array)
            self._metrics["mean_kl_loss"] = float((old_probs * (old_log_probs - log_probs)).sum()) / rows
            gradient += (probs - old_probs) * (self._kl_weight / rows)
        return gradient

    def _value_gradient(self, values: Array, minibatch: dict[str, Array]) -> Array:
        self._fit = targets, predicted = minibatch[Columns.VALUE_TARGETS], np.ascontiguousarray(values)
        gradient, self._metrics["vf_loss"], self._metrics["vf_loss_unclipped"] = loss.value_gradient(
            predicted, targets, float(self._config.vf_clip_param), float(self._config.vf_loss_coeff)
        )
        return gradient
