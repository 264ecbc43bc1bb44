"""`GRPO`: play groups of episodes, score each turn against its group, and update the adapter."""

import collections
import itertools
import secrets
import statistics
from collections.abc import Callable, Sequence
from typing import TypeVar

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import ALL_MODULES, DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    ENV_RUNNER_SAMPLING_TIMER,
    LEARNER_RESULTS,
    LEARNER_UPDATE_TIMER,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
    NUM_ENV_STEPS_TRAINED_LIFETIME,
    TIMERS,
)

from rllib_envs.core.streams import SEEDS, derive_seed
from rllib_envs.grpo import whitening
from rllib_envs.grpo.advantages import set_advantages
from rllib_envs.grpo.config import GRPOConfig
from rllib_envs.grpo.episodes import TRAJECTORIES
from rllib_envs.grpo.learner import GRPOLearner
from rllib_envs.grpo.runner import GroupRunner, Start
from rllib_envs.grpo.samples import Sample
from rllib_envs.grpo.settings import value_at
from rllib_envs.grpo.workers import on_learners, on_runners
from rllib_envs.rllib.compat.restoring import sync_after_restores
from rllib_envs.utils.errors import InputError

T = TypeVar("T")

# Every iteration reports them all, since a CSV file keeps only the columns of its first row.
_METRICS = (
    "total_loss",
    "policy_loss",
    "kl",
    "form_loss",
    "clipped_rate",
    "gradient_norm",
    "entropy",
    "tied_groups_rate",
)


class GRPO(Algorithm):
    """Group Relative Policy Optimization of a language model's LoRA adapter. Build it from a `GRPOConfig`."""

    # Tune's checkpoints name every method here and the types in its signature, so none can be renamed or moved.

    @classmethod
    def get_default_config(cls) -> GRPOConfig:
        return GRPOConfig()

    def setup(self, config: GRPOConfig) -> None:
        super().setup(config)
        self.learner_group.set_weights(self.learner_group.get_weights())  # each learner drew other weights
        self._seed = secrets.randbits(62) if self.config.seed is None else self.config.seed
        for runner in (self.env_runner, self.eval_env_runner):
            if runner is not None and self.config.num_learners:
                runner.remote_learners = self.learner_group
        sync_after_restores(algorithm=self)

    def training_step(self) -> None:
        settings, steps = self.config.training_settings(), self._steps()
        if not steps and self.config.model_settings().whitened_directions:
            self._whiten()
        if not self.iteration and settings.warm_start:
            samples = self._demonstrations(settings.warm_start, settings.warm_start_episodes)
            if not samples:
                raise InputError(f"training.warm_start: {settings.warm_start} gave no valid reply to imitate")
            if (longest := max(len(sample.tokens) for sample in samples)) > settings.max_tokens:
                raise InputError(
                    f"training.warm_start: {settings.warm_start} gave a reply of {longest} tokens, which the model "
                    f"could never finish; raise training.max_tokens from {settings.max_tokens}"
                )
            return self._report(self._on_learners(lambda learner: learner.imitate(samples, 0)), samples, 0)
        with self.metrics.log_time((TIMERS, ENV_RUNNER_SAMPLING_TIMER)):
            groups = self._groups("episodes", settings.groups, settings.group_size)
            episodes = self._on_runners(lambda runner, starts: runner.sample_from(starts), groups)
        trajectories = [each for episode in episodes for each in episode.custom_data[TRAJECTORIES]]
        metrics = {"tied_groups_rate": set_advantages(trajectories, settings)}
        samples = [sample for trajectory in trajectories for sample in trajectory.samples]
        if log_probs := [each for sample in samples for each in sample.log_probs]:
            metrics["entropy"] = -statistics.fmean(log_probs)
        with self.metrics.log_time((TIMERS, LEARNER_UPDATE_TIMER)):
            self._report(
                [metrics, *self._on_learners(lambda learner: learner.learn(samples, steps))],
                samples,
                steps,
            )

    def _steps(self) -> int:
        return int(self.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0))

    def _groups(self, purpose: str, count: int, size: int) -> list[list[Start]]:
        """The starts follow from the seed and the steps so far, so a resumed run plays what an unbroken one would."""
        first = derive_seed(self._seed, purpose, self._steps())
        return [
            [(first + group * size + member, derive_seed(first, group) % SEEDS) for member in range(size)]
            for group in range(count)
        ]

    def _whiten(self) -> None:
        """Every learner takes the first one's directions. Weights from another run have theirs already."""
        if self._on_learners(lambda learner: bool(learner.language_module.model.whitened_rows.any()))[0]:
            return
        samples = self._demonstrations(None, whitening.EPISODES)
        self._on_learners(lambda learner: learner.whiten(samples))
        self.learner_group.set_weights(self.learner_group.get_weights())

    def _demonstrations(self, teacher: str | None, episodes: int) -> list[Sample]:
        groups = self._groups(f"demonstrations of {teacher is None}", episodes, 1)
        return self._on_runners(lambda runner, starts: runner.demonstrations(teacher, starts), groups)

    def _on_runners(
        self, job: Callable[[GroupRunner, list[Start]], list[T]], groups: Sequence[list[Start]]
    ) -> list[T]:
        return on_runners(self, job, groups)

    def _on_learners(self, job: Callable[[GRPOLearner], T]) -> list[T]:
        return on_learners(self.learner_group, job)

    def _report(self, parts: Sequence[dict[str, float]], samples: Sequence[Sample], steps: int) -> None:
        totals = collections.defaultdict[str, float](float, dict.fromkeys(_METRICS, 0.0))
        for name, value in itertools.chain.from_iterable(part.items() for part in parts):
            totals[name] += value
        settings = self.config.training_settings()
        totals["default_optimizer_learning_rate"] = value_at(settings.lr, steps)
        totals["curr_entropy_coeff"] = value_at(settings.entropy_coeff, steps)
        self.metrics.log_dict(dict(totals), key=(LEARNER_RESULTS, DEFAULT_MODULE_ID), window=1)
        trained = (LEARNER_RESULTS, ALL_MODULES, NUM_ENV_STEPS_TRAINED_LIFETIME)
        self.metrics.log_value(trained, len(samples), reduce="lifetime_sum")
        # So that `get_module` and `evaluate` have the new weights.
        if self.env_runner is not None:
            self.env_runner.module.set_state(self.learner_group.get_weights()[DEFAULT_MODULE_ID])
