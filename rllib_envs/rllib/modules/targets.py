"""Our modules with the lagging copy of the policy that APPO learns against."""

import copy
import functools
from typing import Any

from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS, TargetNetworkAPI
from torch import nn

from rllib_envs.rllib.modules.basic import MaskedModule, OrdinalModule
from rllib_envs.rllib.modules.candidates import CandidateModule


class _WithTarget(TargetNetworkAPI):
    def make_target_networks(self) -> None:
        self._old = nn.ModuleDict({name: make_target_network(part) for name, part in self.named_children()})

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(getattr(self, name), old) for name, old in self._old.items()]

    def forward_target(self, batch: dict[str, Any]) -> dict[str, Any]:
        lagging = copy.copy(self)
        lagging._modules = dict(self._old.items())
        return {TARGET_NETWORK_ACTION_DIST_INPUTS: lagging._forward_train(batch)[Columns.ACTION_DIST_INPUTS]}


class OrdinalModuleWithTarget(OrdinalModule, _WithTarget):
    pass


class MaskedModuleWithTarget(MaskedModule, _WithTarget):
    pass


class CandidateModuleWithTarget(CandidateModule, _WithTarget):
    pass


@functools.cache
def with_target(module: type) -> type:
    """The three above have names, since checkpoints name them. Any other is pickled whole."""
    if issubclass(module, TargetNetworkAPI):
        return module
    named = (OrdinalModuleWithTarget, MaskedModuleWithTarget, CandidateModuleWithTarget)
    found = [each for each in named if each.__bases__[0] is module]
    return found[0] if found else type(module)(f"{module.__name__}WithTarget", (module, _WithTarget), {})
