"""RLlib's modules for DQN, SAC, IQL and CQL, with a mask or a greedy action that they lack."""

import math
from typing import Any

import gymnasium as gym
import torch
from ray.rllib.algorithms.cql.torch.default_cql_torch_rl_module import DefaultCQLTorchRLModule
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.iql.torch.default_iql_torch_rl_module import DefaultIQLTorchRLModule
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.core.columns import Columns


class QModule(DefaultDQNTorchRLModule):
    pass


class MaskedQModule(QModule):
    """For flat observations that end with a mask. RLlib neither picks nor explores a value of minus infinity."""

    def _qf_forward_helper(self, batch: dict[str, Any], encoder: Any, head: Any) -> Any:
        output = super()._qf_forward_helper(batch, encoder, head)
        allowed = batch[Columns.OBS][..., -self.action_space.n :] > 0
        return output | {QF_PREDS: torch.where(allowed, output[QF_PREDS], -math.inf)}


class SoftModule(DefaultSACTorchRLModule):
    """RLlib's greedy action is the Gaussian's mean before it is squashed, which the policy never plays."""

    def _forward_exploration(self, batch: dict[str, Any], **_: Any) -> Any:
        return super()._forward_inference(batch)

    def _forward_inference(self, batch: dict[str, Any], **_: Any) -> Any:
        output = super()._forward_inference(batch)
        if isinstance(self.action_space, gym.spaces.Box):
            output[Columns.ACTIONS] = output[Columns.ACTION_DIST_INPUTS].chunk(2, -1)[0].tanh()
        return output


class IQLModule(SoftModule, DefaultIQLTorchRLModule):
    pass


class CQLModule(SoftModule, DefaultCQLTorchRLModule):
    action_space: Any

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> Any:
        """RLlib draws its random actions from the env's bounds, though the critic sees them on [-1, 1]."""
        own, self.action_space = self.action_space, gym.spaces.Box(-1, 1, self.action_space.shape)
        try:
            return super()._forward_train(batch)
        finally:
            self.action_space = own
