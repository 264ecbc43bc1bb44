"""Env runners that sample blocks of arrays, or are the stock runner when a config needs episodes."""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rllib_envs.core.compiled import Array
from rllib_envs.core.outcomes import as_columns
from rllib_envs.registry import make_vector, spec_of
from rllib_envs.rllib.compat.bad_values import stop_on_bad_values
from rllib_envs.rllib.compat.seeding import separate_streams
from rllib_envs.rllib.fast.blocks import Block
from rllib_envs.rllib.fast.fallback import (
    algorithm_fallback_reason,
    batched_spec,
    config_fallback_reason,
    runner_fallback_reason,
)
from rllib_envs.rllib.fast.layers import threads_for
from rllib_envs.rllib.fast.learner import ArrayLearner
from rllib_envs.rllib.fast.rollout import Rollout, Sample
from rllib_envs.utils.errors import InputError


@functools.cache
def say_once(reason: str) -> None:
    logging.getLogger("rllib_envs").warning("rllib-envs: using stock RLlib, because %s.", reason)


def fall_back_for_subclasses(*, algorithm: Any, **_: Any) -> None:
    """A hook for `on_algorithm_init` and `on_env_runners_recreated`."""
    config = algorithm.config
    if config.learner_class is ArrayLearner and config.get_default_learner_class() not in (
        PPOTorchLearner,
        ArrayLearner,
    ):
        raise InputError(
            f"ArrayLearner would replace {type(config).__name__}'s own learner; give fast_path that config"
        )
    if not config_fallback_reason(config) and (reason := algorithm_fallback_reason(algorithm)):
        say_once(reason)
        algorithm.env_runner_group.foreach_env_runner(lambda runner: runner.fall_back(reason))


class _ArraySampling:
    """`fallback_reason` is None while sampling on arrays, and otherwise says why not."""

    config: Any
    metrics: Any
    env: Any
    module: Any
    _callbacks: list[Any]
    _needs_initial_reset: bool
    _rollout: Rollout | None = None

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        if config.output:
            raise InputError("offline_data(output=...) needs RLlib's recording runner; use fast=False")
        self.fallback_reason = config_fallback_reason(config)
        self._building = True
        super().__init__(config=self._unbiased(config), **kwargs)  # type: ignore[call-arg]
        self._building = False
        planned_arrays = not self.fallback_reason
        self.fallback_reason = self.fallback_reason or runner_fallback_reason(self)
        if self.env is not None and planned_arrays:
            self._finish_env()
        if self.fallback_reason and (not kwargs.get("worker_index") or not config.create_local_env_runner):
            say_once(self.fallback_reason)
        separate_streams(env_runner=self)
        stop_on_bad_values(self)

    def fall_back(self, reason: str) -> None:
        if not self.fallback_reason:
            self.fallback_reason = reason
            if self.env is not None:
                self._replace_env_with_stock()

    def _unbiased(self, config: Any) -> Any:
        """The stock runner keeps the first episodes to end, which is fair only with one env."""
        if self.fallback_reason and config.in_evaluation and config.evaluation_duration_unit == "episodes":
            return config.copy(copy_frozen=False).env_runners(num_envs_per_env_runner=1)
        return config

    def _finish_env(self) -> None:
        """Called once it is known whether the env that was built for arrays will get them."""
        raise NotImplementedError

    def _replace_env_with_stock(self) -> None:
        self.config = self._unbiased(self.config)
        self.make_env()  # type: ignore[attr-defined]

    def _sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool,
        random_actions: bool = False,
        force_reset: bool = False,
    ) -> list[Any]:
        if self.fallback_reason:
            episodes: list[Any] = super()._sample(  # type: ignore[misc]
                num_timesteps=num_timesteps,
                num_episodes=num_episodes,
                explore=explore,
                random_actions=random_actions,
                force_reset=force_reset,
            )
            return episodes
        # A fixed quota for each env, since the first episodes to end are the short ones.
        count = self.config.num_envs_per_env_runner
        quota = (
            np.full(count, 2**62)
            if num_episodes is None
            else (num_episodes + np.arange(count)[::-1]) // count
        )
        blocks: list[Block] = []
        while not blocks or (self._rollout and self._rollout.has_failed):
            rollout = self._rollout
            if (
                rollout is None
                or rollout.has_failed
                or self._needs_initial_reset
                or force_reset
                or num_episodes is not None
            ):
                rollout = self._rollout = Rollout(self)
            self._needs_initial_reset = num_episodes is not None
            steps = None if num_timesteps is None else num_timesteps - sum(map(len, blocks))
            with threads_for(self.module):
                sample = rollout.play(steps, quota, explore, random_actions)
            blocks.append(self._report(sample))
        return blocks

    def _report(self, sample: Sample) -> Block:
        self._log_steps(sample)
        if len(sample.returns):
            self._log_episodes(sample)
        if labels_of := getattr(self.config.policy_mapping_fn, "outcome_labels", None):
            sample.outcomes |= _labels(sample, labels_of)
        for callback in self._callbacks:
            if sample.outcome_count and hasattr(callback, "on_outcomes"):
                callback.on_outcomes(outcomes=sample.outcomes, episodes=sample.outcome_count, env_runner=self)
        return sample.block

    def _log_steps(self, sample: Sample) -> None:
        log = self.metrics.log_value
        for suffix, reduce in (("", "sum"), ("_lifetime", "lifetime_sum")):
            log(
                f"num_env_steps_sampled{suffix}",
                sample.block.steps,
                reduce=reduce,
                with_throughput=bool(suffix),
            )
            log(f"num_episodes{suffix}", len(sample.returns), reduce=reduce)
            for owner, steps in (("agent", sample.agent_steps), ("module", sample.module_steps)):
                for name, count in steps.items():
                    log((f"num_{owner}_steps_sampled{suffix}", name), count, reduce=reduce)

    def _log_episodes(self, sample: Sample) -> None:
        """Stock's keys, over all of the sample's episodes and not just the last hundred."""
        config = self.config
        window = max(1, math.ceil(config.metrics_num_episodes_for_smoothing / (config.num_env_runners or 1)))
        log = functools.partial(self.metrics.log_value, window=window)
        for name, values in (("len", sample.lengths.sum(axis=1)), ("return", sample.returns.sum(axis=1))):
            for reduce in ("mean", "min", "max"):
                log(f"episode_{name}_{reduce}", getattr(values, reduce)().item(), reduce=reduce)
        log("episode_duration_sec_mean", float(sample.seconds.mean()))
        agent_key, module_key = (
            ("agent_episode_returns_mean", "module_episode_returns_mean")
            if config.is_multi_agent
            else ("agent_episode_return_mean", "module_episode_return_mean")
        )
        for index, agent in enumerate(sample.agent_steps):
            log((agent_key, agent), float(sample.returns[:, index].mean()))
            if config.is_multi_agent:
                log(("agent_steps", agent), float(sample.lengths[:, index].mean()))
        for number, module_id in enumerate(sample.module_steps):
            played = sample.modules == number
            if episodes := np.count_nonzero(played.any(axis=1)):
                log((module_key, module_id), float(sample.returns[played].sum() / episodes))


def _labels(sample: Sample, labels_of: Callable[[Array], dict[str, str]]) -> dict[str, Array]:
    """What a `policy_mapping_fn` says of each episode, from the modules that played it."""
    names = np.array(list(sample.module_steps), object)
    pairings, rows = np.unique(sample.modules, axis=0, return_inverse=True)
    labels = as_columns([labels_of(names[pairing]) for pairing in pairings])
    return {name: values[rows.ravel()] for name, values in labels.items()}


class ArrayEnvRunner(_ArraySampling, SingleAgentEnvRunner):
    def make_env(self) -> None:
        config, mode = self.config, self.config.gym_env_vectorize_mode
        self._is_batched = not self.fallback_reason and batched_spec(config) is not None
        try:  # only while it is built, so that stock RLlib gets the copies that the user chose
            config.gym_env_vectorize_mode = "vector_entry_point" if self._is_batched else mode
            super().make_env()
        finally:
            config.gym_env_vectorize_mode = mode
        if not self._building and not self.fallback_reason:
            self._finish_env()

    def _finish_env(self) -> None:
        mode = self.env.metadata.get("autoreset_mode")
        if mode not in (None, gym.vector.AutoresetMode.NEXT_STEP):
            raise InputError(f"RLlib needs a vector env with next-step autoreset, not {mode}")
        if not self.fallback_reason:
            # RLlib's wrapper splits infos into a dictionary per env. It is kept, or it would close the env.
            self._wrapper, self.env = self.env, self.env.env
        elif self._is_batched or self._unbiased(self.config) is not self.config:
            self._replace_env_with_stock()


class MultiAgentArrayEnvRunner(_ArraySampling, MultiAgentEnvRunner):
    def make_env(self) -> None:
        if self.fallback_reason:
            super().make_env()
            return
        self.num_envs = self.config.num_envs_per_env_runner
        self.env = make_vector(spec_of(self.config.env).id, self.num_envs, **self.config.env_config)
        # RLlib looks up each agent's spaces in these.
        for name in ("single_observation_space", "single_action_space"):
            per_agent = dict.fromkeys(self.env.possible_agents, getattr(self.env, name))
            setattr(self.env, name, gym.spaces.Dict(per_agent))
        self._needs_initial_reset = True
        if not self._building:
            self._finish_env()

    def _finish_env(self) -> None:
        if self.fallback_reason:
            self._replace_env_with_stock()
            return
        context = EnvContext(
            self.config.env_config, self.worker_index, num_workers=self.config.num_env_runners
        )
        make_callback(
            "on_environment_created",
            callbacks_objects=self._callbacks,
            callbacks_functions=self.config.callbacks_on_environment_created,
            kwargs={
                "env_runner": self,
                "metrics_logger": self.metrics,
                "env": self.env,
                "env_context": context,
            },
        )
