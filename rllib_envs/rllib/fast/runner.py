"""Env runners that sample on arrays, or are the stock runner for what the fast path does not serve."""

from typing import Any, TypedDict

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rllib_envs.registry import make_vector
from rllib_envs.rllib.compat.bad_values import stop_on_bad_values
from rllib_envs.rllib.compat.seeding import separate_streams
from rllib_envs.rllib.fast import fallback
from rllib_envs.rllib.fast.blocks import Sample
from rllib_envs.rllib.fast.copies import Copies, steps_copies
from rllib_envs.rllib.fast.layers import threads_for
from rllib_envs.rllib.fast.learner import ArrayLearner
from rllib_envs.rllib.fast.many_agents import MultiAgentCopies
from rllib_envs.rllib.fast.one_agent import SingleAgentCopies
from rllib_envs.rllib.fast.rollout import Rollout
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import say_once

STRICT = "strict_fast_path"  # a key of `learner_config_dict`


class Served(TypedDict):
    """What a result has under `fast_path`."""

    served: bool  # false if anything that the fast path could have replaced is stock RLlib's
    sampling: bool
    learning: bool
    evaluation: bool
    reason: str  # why not, for the first of those three that is false


def not_served(config: Any, reason: str, part: str = "") -> None:
    if config.learner_config_dict.get(STRICT):
        raise InputError(f"the fast path does not serve this config{part}, because {reason}")
    say_once(f"using stock RLlib{part}, because {reason}.")


def fall_back_for_subclasses(*, algorithm: Any, **_: Any) -> None:
    """A hook for `on_algorithm_init` and `on_env_runners_recreated`. It also adds `fast_path` to every result."""
    config, group = algorithm.config, algorithm.env_runner_group
    if config.learner_class is ArrayLearner and config.get_default_learner_class() not in (
        PPOTorchLearner,
        ArrayLearner,
    ):
        raise InputError(
            f"ArrayLearner would replace {type(config).__name__}'s own learner; give fast_path that config"
        )
    if reason := fallback.algorithm_episodes_reason(algorithm):
        group.foreach_env_runner(
            lambda runner: runner.give_episodes(reason) if isinstance(runner, _ArraySampling) else None
        )
    if "step" not in vars(algorithm):
        step, served = algorithm.step, _served(algorithm)
        algorithm.step = lambda: step() | {"fast_path": dict(served)}


def _served(algorithm: Any) -> Served:
    def reasons(group: Any) -> tuple[str | None, str | None]:
        answers = group.foreach_env_runner(_reasons_of) if group else []
        return answers[-1] if answers else (None, None)

    config = algorithm.config
    (sampling, learning), (evaluation, _) = (
        reasons(algorithm.env_runner_group),
        reasons(algorithm.eval_env_runner_group),
    )
    # A learner that the user chose is not a fallback.
    is_chosen = not issubclass(config.learner_class, ArrayLearner)
    parts = {"": sampling, " for learning": None if is_chosen else learning, " for evaluation": evaluation}
    lacking = next((part for part, reason in parts.items() if reason), None)
    if lacking is not None:
        not_served(config, str(parts[lacking]), lacking)
    if config.clip_rewards:
        say_once("RLlib's new API stack ignores clip_rewards, and so does the fast path.")
    return Served(
        served=lacking is None,
        sampling=not sampling,
        learning=not (sampling or learning),
        evaluation=not evaluation,
        reason=sampling or learning or evaluation or "",
    )


def _reasons_of(runner: Any) -> tuple[str | None, str | None]:
    if isinstance(runner, _ArraySampling):
        return runner.fallback_reason, runner.episodes_reason
    return (
        fallback.changed_ray_reason() or "the config has an env runner of its own, or records episodes",
        None,
    )


class _ArraySampling:
    """`fallback_reason` says why it is the stock runner, and `episodes_reason` why it gives episodes and not blocks."""

    config: Any
    metrics: Any
    env: Any
    module: Any
    _callbacks: list[Any]
    _needs_initial_reset: bool
    _copies: type[Copies]
    _rollout: Rollout | Copies | None = None

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        if config.output:
            raise InputError("offline_data(output=...) needs RLlib's recording runner; use fast=False")
        if config.is_multi_agent != isinstance(self, MultiAgentEnvRunner):
            raise InputError("call fast_path(config) after config.multi_agent(...)")
        self.fallback_reason = fallback.config_fallback_reason(config)
        self.episodes_reason = fallback.config_episodes_reason(config)
        self._is_batch, self._samples = False, list[Sample]()
        super().__init__(config=self._unbiased(config), **kwargs)  # type: ignore[call-arg]
        if not self.fallback_reason and (reason := fallback.runner_fallback_reason(self)):
            self.fallback_reason, built_for = reason, self.config
            self.config = self._unbiased(built_for)
            if self._is_batch or (self.config is not built_for and self.env is not None):
                self.make_env()
        elif not self.fallback_reason and (reason := fallback.module_episodes_reason(self)):
            self.give_episodes(reason)
        separate_streams(env_runner=self)
        stop_on_bad_values(self)

    def give_episodes(self, reason: str) -> None:
        if not self.episodes_reason:
            self.episodes_reason, self._rollout = reason, None
            if self._is_batch:
                self.make_env()

    def make_env(self) -> None:
        raise NotImplementedError

    def _may_be_batched(self, agents: Any = ()) -> bool:
        is_read = self.fallback_reason or self.episodes_reason
        return not (is_read or fallback.needs_copies(self.config, self._callbacks, agents))

    def _unbiased(self, config: Any) -> Any:
        """The first episodes to end are the short ones, and the last the long ones, so an evaluation drops neither."""
        if not config.in_evaluation or config.evaluation_duration == "auto":
            return config
        window = config.evaluation_duration * (config.num_env_runners or 1)
        if config.metrics_num_episodes_for_smoothing < window:
            config = config.copy(copy_frozen=False).reporting(metrics_num_episodes_for_smoothing=window)
        if (
            self.fallback_reason and config.evaluation_duration_unit == "episodes"
        ):  # the stock runner has no quota
            config = config.copy(copy_frozen=False).env_runners(num_envs_per_env_runner=1)
        return config

    def sample(self, **options: Any) -> list[Any]:
        self._samples = []
        episodes: list[Any] = super().sample(**options)  # type: ignore[misc]
        if self.fallback_reason:
            return episodes
        blocks = [sample.block() for sample in self._samples]
        self._samples = []
        return [chunk.built() for chunk in episodes] if self.episodes_reason else blocks

    def _sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool,
        random_actions: bool = False,
        force_reset: bool = False,
    ) -> list[Any]:
        """Gives what `on_sample_end` is to see. `sample` then puts blocks in its place."""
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
        count, samples = self.config.num_envs_per_env_runner, self._samples
        quota = (
            np.full(count, 2**62)
            if num_episodes is None
            else (num_episodes + np.arange(count)[::-1]) // count
        )
        while not samples or (self._rollout and self._rollout.has_failed):
            is_stale = self._needs_initial_reset or force_reset or num_episodes is not None
            if self._rollout is None or self._rollout.has_failed or is_stale:
                self._rollout = (Rollout if self._is_batch else self._copies)(self, explore)
            self._needs_initial_reset = num_episodes is not None
            steps = None if num_timesteps is None else num_timesteps - sum(sample.steps for sample in samples)
            with threads_for(self.module):
                samples.append(self._rollout.play(steps, quota, explore, random_actions))
            self._report(samples[-1])
        return [chunk for sample in samples for chunk in sample.chunks]

    def _report(self, sample: Sample) -> None:
        log = self.metrics.log_value
        for suffix, reduce in (("", "sum"), ("_lifetime", "lifetime_sum")):
            log(f"num_env_steps_sampled{suffix}", sample.steps, reduce=reduce, with_throughput=bool(suffix))
            log(f"num_episodes{suffix}", sample.episodes, reduce=reduce)
            for owner, steps in (("agent", sample.agent_steps), ("module", sample.module_steps)):
                for name, count in steps.items():
                    log((f"num_{owner}_steps_sampled{suffix}", name), count, reduce=reduce)
        for callback in self._callbacks if sample.outcome_count else ():
            # One that has an `on_episode_end` of its own gathers the outcomes there.
            if hasattr(callback, "on_outcomes") and not _gathers_outcomes(callback):
                callback.on_outcomes(outcomes=sample.outcomes, episodes=sample.outcome_count, env_runner=self)


def _gathers_outcomes(callback: Any) -> bool:
    inherited = (vars(owner).get("on_episode_end") for owner in type(callback).__mro__)
    is_ours = any(hasattr(method, "served_by_on_outcomes") for method in inherited)
    return is_ours and fallback.reads_episodes(callback, "on_episode_end")


class ArrayEnvRunner(_ArraySampling, SingleAgentEnvRunner):
    _copies = SingleAgentCopies

    def make_env(self) -> None:
        config, mode, may_be_batched = self.config, self.config.gym_env_vectorize_mode, self._may_be_batched()
        try:  # only while it is built, so that the config keeps the user's choice
            is_game = may_be_batched and fallback.batched_spec(config)
            config.gym_env_vectorize_mode = "vector_entry_point" if is_game else mode
            SingleAgentEnvRunner.make_env(self)
        finally:
            config.gym_env_vectorize_mode = mode
        if (autoreset := self.env.metadata.get("autoreset_mode")) not in (
            None,
            gym.vector.AutoresetMode.NEXT_STEP,
        ):
            raise InputError(f"RLlib needs a vector env with next-step autoreset, not {autoreset}")
        self._is_batch = may_be_batched and not steps_copies(self.env)
        if self._is_batch:
            # RLlib's wrapper splits infos into a dictionary per env. It is kept, or it would close the env.
            self._wrapper, self.env = self.env, self.env.env


class MultiAgentArrayEnvRunner(_ArraySampling, MultiAgentEnvRunner):
    _copies = MultiAgentCopies

    def make_env(self) -> None:
        config, spec = self.config, fallback.batched_spec(self.config)
        agents = spec.make_game(config.env_config, 1).agents if spec and spec.multi_agent else ()
        self._is_batch = bool(agents) and self._may_be_batched(agents)
        if not spec or not self._is_batch:
            return MultiAgentEnvRunner.make_env(self)  # type: ignore[no-any-return]
        self.num_envs = config.num_envs_per_env_runner
        self.env = make_vector(spec.id, self.num_envs, **config.env_config)
        # RLlib looks up each agent's spaces in these.
        for name in ("single_observation_space", "single_action_space"):
            setattr(self.env, name, gym.spaces.Dict(dict.fromkeys(agents, getattr(self.env, name))))
        self._needs_initial_reset = True
        context = EnvContext(config.env_config, self.worker_index, num_workers=config.num_env_runners)
        about = {"env_runner": self, "metrics_logger": self.metrics, "env": self.env, "env_context": context}
        make_callback(
            "on_environment_created", self._callbacks, config.callbacks_on_environment_created, kwargs=about
        )
