"""Turning a batch of observations into actions, as RLlib's default connectors would."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces.space_utils import (
    get_base_struct_from_space,
    unbatch,
    unsquash_action,
)

from rllib_envs.adapters.space_maps import inside
from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch
from rllib_envs.rllib.compat.filters import scaling_of
from rllib_envs.rllib.fast import categorical, gaussian
from rllib_envs.rllib.fast.mlp import PlainNetwork
from rllib_envs.rllib.fast.rows import as_tensors
from rllib_envs.rllib.modules.states import Memory, States
from rllib_envs.utils.finite import NotFinite, require_finite

_AFTER_ANY_SCHEDULE = 2**62  # DQN explores by the number of steps so far


class Actor:
    """`config` has the `normalize_actions` and `clip_actions` that it is trained with, if not RLlib's defaults."""

    def __init__(
        self, module: Any, device: torch.device | None = None, config: Mapping[str, Any] | None = None
    ) -> None:
        self.module, space = module, module.action_space
        self.is_normalised: bool = (config or {}).get("normalize_actions", True)
        is_choice = isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
        self._is_clipped = not is_choice and (self.is_normalised or (config or {}).get("clip_actions"))
        self._is_plain_box = (
            isinstance(space, gym.spaces.Box) and space.low.dtype.kind == "f" and space.is_bounded()
        )
        self._device = device
        self._heads = categorical.head_sizes(module)
        self._head_array = np.array(self._heads or ())
        self._is_gaussian = gaussian.is_plain(module)
        self._network = PlainNetwork.of(module) if self._heads or self._is_gaussian else None
        self.states = States(module) if module.is_stateful() else None

    def __call__(
        self, observations: Array, explore: bool, timestep: int = 0, state: Array | None = None
    ) -> dict[str, Array]:
        """The module's outputs, which always include `actions`. A recurrent one takes and gives rows of state."""
        outputs = self._outputs(observations, explore, timestep, state)
        for name in outputs.keys() & {Columns.ACTIONS, Columns.ACTION_LOGP}:
            try:
                require_finite(outputs[name], "the policy", name)
            except NotFinite as error:
                raise NotFinite(
                    f"{error}; its training has diverged, every action is masked, or an observation is NaN"
                ) from None
        return outputs

    def for_env(self, actions: Any) -> Any:
        """Scales them as RLlib does, and also clips them where the space is bounded on one side."""
        space = self.module.action_space
        if not self._is_clipped:
            return actions
        if self._is_plain_box:
            scaled = (
                space.low + (actions + 1.0) * (space.high - space.low) / 2.0
                if self.is_normalised
                else actions
            )
            return np.minimum(np.maximum(scaled, space.low), space.high)
        return inside(
            space,
            unsquash_action(actions, get_base_struct_from_space(space)) if self.is_normalised else actions,
        )

    def _outputs(
        self, observations: Array, explore: bool, timestep: int, state: Array | None
    ) -> dict[str, Array]:
        if self._network:
            logits = self._network.logits(np.asarray(observations, np.float32))
            return gaussian.choose(logits, explore) if self._is_gaussian else self._choose(logits, explore)
        inputs = as_tensors(observations, self._device)
        module, batch = self.module, {Columns.OBS: inputs}
        if self.states:
            batch = self.states.inputs(inputs[:, None], torch.as_tensor(state, device=self._device))
        output = module.forward_exploration(batch, t=timestep) if explore else module.forward_inference(batch)
        if self.states:
            output = self.states.after_one_step(output) | {Columns.STATE_IN: state}
        if Columns.ACTIONS not in output:
            logits = output[Columns.ACTION_DIST_INPUTS]
            if self._heads:
                output = self._choose(logits.detach().float().cpu().numpy().T, explore) | output
            else:
                output = self._draw(logits, explore) | output
        return dict(convert_to_numpy(output))

    def _choose(self, logits: Array, explore: bool) -> dict[str, Array]:
        actions, log_probs = categorical.choose(logits, self._head_array, explore)
        return {
            Columns.ACTIONS: actions.reshape(len(actions), *self.module.action_space.shape),
            Columns.ACTION_LOGP: log_probs,
            Columns.ACTION_DIST_INPUTS: logits.T,
        }

    def _draw(self, logits: torch.Tensor, explore: bool) -> dict[str, Any]:
        module = self.module
        kind = module.get_exploration_action_dist_cls() if explore else module.get_inference_action_dist_cls()
        distribution = kind.from_logits(logits)
        actions = (distribution if explore else distribution.to_deterministic()).sample()
        return {Columns.ACTIONS: actions, Columns.ACTION_LOGP: distribution.logp(actions)}


class ModulePolicy:
    """A trained module as a `Policy`, on the observations and actions that it was trained on.

    `config` is as for `Actor`. `connectors` are the filters that it was trained behind, which know it as `agent`.
    """

    def __init__(
        self,
        module: Any,
        explore: bool,
        config: Mapping[str, Any] | None = None,
        connectors: Sequence[Any] = (),
        agent: Any = None,
    ) -> None:
        self.connectors, self.agent = connectors, agent
        self._scalings = [scaling_of(each, agent) for each in connectors]
        self.observation_space, self.action_space = module.observation_space, module.action_space
        self._actor, self._explore = Actor(module, config=config), explore
        self.module, self._memory = module, Memory()

    def reset(self, slots: Array) -> None:
        self._memory.forget(slots)

    def act(self, batch: Batch) -> Any:
        state, observations = None, np.array(batch.observations, np.float32)
        for mean, deviation, limit in self._scalings:
            observations = np.clip((observations - mean) / deviation, -limit, limit).astype(np.float32)
        if states := self._actor.states:
            kept = self._memory.recall(batch.slots, batch.agents)
            state = np.stack([states.initial if row is None else row for row in kept])
        outputs = self._actor(observations, self._explore, _AFTER_ANY_SCHEDULE, state)
        if states:
            self._memory.keep(batch.slots, batch.agents, outputs[Columns.STATE_OUT])
        batch.note(self._log_probs(outputs) if self._explore else 0.0)
        actions = self._actor.for_env(outputs[Columns.ACTIONS])
        return actions if isinstance(actions, np.ndarray) else unbatch(actions)

    def _log_probs(self, outputs: Mapping[str, Array]) -> Any:
        """A density is over the env's own actions, before they are clipped."""
        space, log_probs = self.action_space, outputs.get(Columns.ACTION_LOGP, np.nan)
        if isinstance(space, gym.spaces.Box) and space.is_bounded() and self._actor.is_normalised:
            return log_probs - np.log((space.high - space.low) / 2).sum()
        return log_probs
