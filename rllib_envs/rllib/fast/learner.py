"""PPO's learner, taught to take blocks. Given episodes, it is the stock learner."""

import math
from typing import Any

import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors import learner as connectors
from ray.rllib.connectors.common.frame_stacking import FrameStacking
from ray.rllib.core import ALL_MODULES
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from rllib_envs.rllib.fast import categorical
from rllib_envs.rllib.fast.blocks import Block
from rllib_envs.rllib.fast.connector import BlocksToBatch
from rllib_envs.rllib.fast.layers import threads_for
from rllib_envs.rllib.fast.sgd import FusedAdam, MinibatchSGD, has_tuned_loss
from rllib_envs.rllib.reward_scaling import ScaleRewards
from rllib_envs.utils.errors import InputError

# Blocks hold observations as the module saw them, so frames need no stacking again.
_REPLACED_CONNECTORS = {
    *(connectors.AddOneTsToEpisodesAndTruncate, connectors.AddObservationsFromEpisodesToBatch),
    *(connectors.AddColumnsFromEpisodesToTrainBatch, connectors.AddTimeDimToBatchAndZeroPad),
    *(
        connectors.AddStatesFromEpisodesToBatch,
        connectors.AgentToModuleMapping,
        connectors.BatchIndividualItems,
    ),
    *(connectors.NumpyToTensor, connectors.GeneralAdvantageEstimation, FrameStacking, ScaleRewards),
}
_Batches = dict[str, dict[str, torch.Tensor]]


class ArrayLearner(PPOTorchLearner):
    """Subclass this, in place of `PPOTorchLearner`, to change the loss and still learn from arrays."""

    def build(self) -> None:
        super().build()
        scaling = next((each for each in self._connectors() if isinstance(each, ScaleRewards)), None)
        self._blocks_to_batch = BlocksToBatch(
            gamma=self.config.gamma, lambda_=self.config.lambda_, device=self._device, scaling=scaling
        )

    @property
    def fallback_reason(self) -> str | None:
        """Why it needs episodes, if it does. Blocks pass through none of the learner's connectors."""
        kinds = [type(connector) for connector in self._connectors()]
        if others := [kind.__name__ for kind in kinds if kind not in _REPLACED_CONNECTORS]:
            return f"the learner's connector {others[0]} reads episodes"
        return (
            None
            if connectors.GeneralAdvantageEstimation in kinds
            else "the learner lacks RLlib's default connectors"
        )

    def _connectors(self) -> list[Any]:
        return list(getattr(self._learner_connector, "connectors", ()))

    def update(self, *arguments: Any, **keywords: Any) -> Any:
        blocks: Any = getattr(keywords.get("training_data"), "episodes", None) or keywords.get("episodes")
        if (
            not _are_blocks(blocks)
            or keywords.get("num_total_minibatches")
            or not self._can_descend_directly()
        ):
            return super().update(*arguments, **keywords)
        with threads_for(self.module):
            return self._update_directly(blocks, keywords)

    def _update_directly(self, blocks: list[Block], keywords: dict[str, Any]) -> Any:
        batches, timesteps = self._batches(blocks), keywords.get("timesteps") or {}
        if batches:
            self._weights_seq_no += 1
            self.before_gradient_based_update(timesteps=timesteps)
            epochs = keywords.get("num_epochs", 1)
            shuffle = keywords.get("shuffle_batch_per_epoch", False)
            self._descend(batches, sum(map(len, blocks)), epochs, keywords.get("minibatch_size"), shuffle)
            self.after_gradient_based_update(timesteps=timesteps)
        return self.metrics.reduce()

    def _make_batch_if_necessary(self, training_data: Any) -> Any:
        """Lets the stock `update`, with any loss, distribution or device, work from blocks."""
        if not _are_blocks(training_data.episodes):
            return super()._make_batch_if_necessary(training_data)
        batches = {
            module_id: SampleBatch(batch if type(self) is ArrayLearner else _with_loss_mask(batch))
            for module_id, batch in self._batches(training_data.episodes).items()
        }
        return MultiAgentBatch(batches, env_steps=sum(map(len, training_data.episodes)))

    def _batches(self, blocks: list[Block]) -> _Batches:
        if self.fallback_reason:
            raise InputError(f"{self.fallback_reason}; call fast_path(config) last, or leave it out")
        return self._blocks_to_batch(rl_module=self._trained_modules(), batch={}, episodes=blocks)

    def _trained_modules(self) -> dict[str, Any]:
        # A function in `policies_to_train` is given the batch, so the stock `update` has to ask it.
        asks_batch = callable(self.config.policies_to_train)
        return {
            module_id: module.unwrapped()
            for module_id, module in self.module.items()
            if isinstance(module.unwrapped(), ValueFunctionAPI)
            and (asks_batch or self.should_module_be_updated(module_id))
        }

    def _can_descend_directly(self) -> bool:
        return (
            descends_directly(self.config, type(self))
            and type(self.module) is MultiRLModule
            and self._device.type == "cpu"
            and all(map(has_tuned_loss, self._trained_modules().values()))
        )

    @categorical.flushing_denormals()
    def _descend(
        self, batches: _Batches, env_steps: int, epochs: int, minibatch_size: int | None, shuffle: bool
    ) -> None:
        # As in stock PPO, every module takes as many minibatches as the one with the most rows needs.
        most_rows = max(len(batch[Columns.ADVANTAGES]) for batch in batches.values())
        count = math.ceil(epochs * most_rows / (minibatch_size or most_rows))
        if has_peers := self.config.num_learners > 1:  # which wait for each other at every step
            torch.distributed.all_reduce(agreed := torch.tensor(count), torch.distributed.ReduceOp.MAX)
            count = int(agreed)
        for module_id, batch in batches.items():
            size = minibatch_size or (most_rows if epochs > 1 else len(batch[Columns.ADVANTAGES]))
            config, module = self.config.get_config_for_module(module_id), self.module[module_id].unwrapped()
            entropy_weight = float(self.entropy_coeff_schedulers_per_module[module_id].get_current_value())
            sgd = MinibatchSGD(
                module, config, batch, entropy_weight, float(self.curr_kl_coeffs_per_module[module_id])
            )
            minibatches = sgd.minibatches(size, shuffle)
            optimizer = FusedAdam(self.get_optimizer(module_id))
            greatest_norm = config.grad_clip if config.grad_clip_by == "global_norm" else None
            module.zero_grad()
            for remaining in reversed(range(count)):
                loss = sgd.set_gradients(next(minibatches))
                if has_peers:
                    _average_over_learners(module)
                # The gradients' norm is logged for the last minibatch only.
                if (config.grad_clip and not greatest_norm) or not remaining or not math.isfinite(loss):
                    self._tend_gradients(module_id, config)
                    optimizer.step()
                else:
                    optimizer.step(greatest_norm)
            self.metrics.log_dict(sgd.metrics() | {self.TOTAL_LOSS_KEY: loss}, key=module_id, window=1)
            self._log_module_steps(module_id, size, count)
        for suffix, reduce in (("", "sum"), ("_lifetime", "lifetime_sum")):
            key = (ALL_MODULES, f"num_env_steps_trained{suffix}")
            self.metrics.log_value(key, env_steps * count, reduce=reduce, with_throughput=True)

    def _tend_gradients(self, module_id: str, config: Any) -> None:
        """Clip, log and fix the gradients, as the stock learner does."""
        gradients = {p: p.grad for p in self.module[module_id].parameters() if p.grad is not None}
        gradients |= self.postprocess_gradients_for_module(
            module_id=module_id, config=config, module_gradients_dict=gradients
        )
        for parameter, gradient in gradients.items():
            parameter.grad = gradient if config.torch_skip_nan_gradients else gradient.nan_to_num_()

    def _log_module_steps(self, module_id: str, size: int, count: int) -> None:
        log = self.metrics.log_value
        log((module_id, "weights_seq_no"), self._weights_seq_no, window=1)
        log((module_id, "module_train_batch_size_mean"), size, reduce="mean")
        log((module_id, "num_module_steps_trained"), size * count, reduce="sum")
        log((ALL_MODULES, "num_module_steps_trained"), size * count, reduce="sum", with_throughput=True)
        for owner in (module_id, ALL_MODULES):
            log(
                (owner, "num_module_steps_trained_lifetime"),
                size * count,
                reduce="lifetime_sum",
                with_throughput=True,
            )


def descends_directly(config: Any, learner_class: type) -> bool:
    """Whether the tuned loop can take the place of RLlib's, given modules that it knows."""
    return learner_class is ArrayLearner and not (
        config.num_gpus_per_learner
        or config.torch_compile_learner
        or config._torch_grad_scaler_class
        or config._torch_lr_scheduler_classes
        or callable(config.policies_to_train)
    )


def _average_over_learners(module: Any) -> None:
    gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
    torch.distributed.all_reduce(total := torch.cat([each.ravel() for each in gradients]))
    for gradient, part in zip(
        gradients, total.split_with_sizes([each.numel() for each in gradients]), strict=True
    ):
        torch.div(part.view_as(gradient), torch.distributed.get_world_size(), out=gradient)


def _with_loss_mask(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A loss written for stock PPO may read it. No row here is padding."""
    return batch | {Columns.LOSS_MASK: torch.ones_like(batch[Columns.REWARDS], dtype=torch.bool)}


def _are_blocks(episodes: Any) -> bool:
    return bool(episodes) and isinstance(episodes[0], Block)
