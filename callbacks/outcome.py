"""Exact metrics from `info["outcome"]`.

RLlib averages runners' means without weighting them, and smooths over iterations. So each runner sends
counts and sums instead, as one item per sample, and they are divided here on the algorithm's side.
"""

import copy
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.utils import force_list

from rllib_envs.core.outcomes import (
    NO_SCORE,
    Columns,
    Tally,
    as_columns,
    outcomes_in,
)
from rllib_envs.core.task import RETURN
from rllib_envs.rllib.compat.bad_values import declared_schema, stop_on_bad_values
from rllib_envs.rllib.compat.restoring import remember_checkpoints
from rllib_envs.rllib.compat.returns import (
    keep_ledgers,
    keep_outcomes_whole,
    leave_out_failures,
    outcome_of,
    report_true_returns,
)
from rllib_envs.rllib.compat.seeding import separate_streams
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.terminal import say_once

_Hook = TypeVar("_Hook", bound=Callable[..., None])


def _served_by_on_outcomes(hook: _Hook) -> _Hook:
    """Tells the fast path that this hook does not need episodes. An override of it does."""
    hook.served_by_on_outcomes = True  # type: ignore[attr-defined]
    return hook


class OutcomeMetrics(RLlibCallback):
    """Reports a boolean `x` as `x_rate`, and a number as `x_mean`, `x_min` and `x_max`, under `group`.

    A subclass may set `group`, `headline`, `lower_is_better` and `worst_score`, and add derived metrics in `extend`.

    Args:
        headline: The metric or outcome that `result["score"]` follows. By default, the mean return.
        group: The key of the metrics within `result["env_runners"]`. By default, `outcome`.
        lower_is_better: Whether the headline is a cost. The score is then minus it, so that more is always better.
    """

    group = "outcome"
    headline: str | None = None  # the metric that `result["score"]` follows; by default the mean return
    worst_score = NO_SCORE  # the score until an episode has ended

    lower_is_better = False

    def __init__(
        self, headline: str | None = None, group: str | None = None, lower_is_better: bool | None = None
    ) -> None:
        super().__init__()
        self.lower_is_better = self.lower_is_better if lower_is_better is None else lower_is_better
        self.headline, self.group = headline or self.headline, group or self.group
        self._is_headline_given = headline is not None
        self._ended: list[dict[str, Any]] = []
        self._sampled = Tally()
        self._reported = Tally()
        self._evaluation: dict[str, Any] | None = None
        self._score, self._scored_at = self.worst_score, math.nan

    @property
    def _channel(self) -> str:
        # Per class, so that two callbacks with one group do not count each episode twice.
        return f"{self.group}_tallies_{type(self).__name__}"

    def on_environment_created(self, *, env_runner: Any, **_: Any) -> None:
        separate_streams(env_runner=env_runner)
        stop_on_bad_values(env_runner)
        if env_runner.config.is_multi_agent:
            keep_ledgers(env_runner)
        else:
            keep_outcomes_whole(env_runner.env.unwrapped)
            leave_out_failures(env_runner)

    @_served_by_on_outcomes
    def on_episode_end(
        self, *, episode: Any, env_runner: Any, env: Any = None, env_index: int = 0, **_: Any
    ) -> None:
        if isinstance(episode, MultiAgentEpisode):
            ledger, modules = env.unwrapped.envs[env_index].ledger, map(episode.module_for, episode.agent_ids)
            if getattr(env_runner, "fallback_reason", "it is the stock runner"):
                report_true_returns(env_runner, episode, ledger)
            outcome = outcome_of(env_runner, ledger.outcomes, episode.is_terminated, modules)
        else:
            outcome = outcome_of(
                env_runner, outcomes_in({None: episode.get_infos(-1)}), episode.is_terminated
            )
        if outcome is not None:
            self._ended.append(outcome)

    def on_outcomes(self, *, outcomes: Columns, episodes: int, **_: Any) -> None:
        """Called before `on_sample_end`, on either path, with a column per name and a row per episode."""
        self._sampled.add(outcomes, episodes)

    @_served_by_on_outcomes
    def on_sample_end(self, *, env_runner: Any, metrics_logger: Any, **_: Any) -> None:
        if self._ended:
            ended, self._ended = self._ended, []
            self.on_outcomes(outcomes=as_columns(ended), episodes=len(ended), env_runner=env_runner)
        metrics_logger.log_value(self._channel, self._sampled.dumps(), reduce="item_series")
        self._sampled = Tally()

    def on_algorithm_init(self, *, algorithm: Any, **_: Any) -> None:
        remember_checkpoints(algorithm)
        groups = [group for group in (algorithm.env_runner_group, algorithm.eval_env_runner_group) if group]
        for group in groups:
            for schema in group.foreach_env_runner(declared_schema):
                self._reported.merge(Tally(schema).dumps())
        for callback in force_list(algorithm.callbacks):  # one may add a label
            self._reported.merge(Tally(getattr(callback, "outcome_schema", None)).dumps())
        config = algorithm.evaluation_config
        stock_batch = config.num_envs_per_env_runner > 1 and config.env_runner_cls is None
        if algorithm.eval_env_runner_group and stock_batch and config.evaluation_duration_unit == "episodes":
            say_once(
                "stock RLlib's evaluation over several envs favours short episodes; "
                "add_metrics(config) evaluates with one."
            )

    def on_evaluate_end(self, *, algorithm: Any, evaluation_metrics: dict[str, Any], **_: Any) -> None:
        results = evaluation_metrics.setdefault("env_runners", {})
        results[self.group] = self._metrics(results) | {"evaluated_at": algorithm.iteration}
        self.examine(algorithm, results[self.group])
        self._evaluation = copy.deepcopy(results)

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **_: Any) -> None:
        scored = result.setdefault("env_runners", {})
        scored[self.group] = self._metrics(scored)
        config, iteration = algorithm.config, result["training_iteration"]
        if config.evaluation_interval:
            waits = config.evaluation_parallel_to_training or getattr(config, "evaluates_late", False)
            if self._evaluation is None and not waits:
                # RLlib waits a whole interval, and progress.csv drops keys that iteration 1 lacks.
                result["evaluation"] = algorithm.evaluate()
            if self._evaluation is not None and iteration % config.evaluation_interval == 0:
                self._evaluation[self.group]["evaluated_at"] = iteration  # RLlib had not yet counted it
        if self._evaluation is not None or config.evaluation_interval:
            latest = self._evaluation or {self.group: self._metrics({}) | {"evaluated_at": math.nan}}
            results = result.setdefault("evaluation", {}).setdefault("env_runners", {})
            results.pop(self._channel, None)
            results[self.group] = copy.deepcopy(latest[self.group])
            results.setdefault("episode_return_mean", latest.get("episode_return_mean", math.nan))
            scored = latest if config.evaluation_interval else scored
        self._report_score(scored, result)

    def on_checkpoint_loaded(self, **_: Any) -> None:
        self._evaluation, self._score, self._scored_at = None, self.worst_score, math.nan

    def extend(self, metrics: dict[str, Any]) -> None:
        """Add metrics that derive from others."""

    def examine(self, algorithm: Any, metrics: dict[str, Any]) -> None:
        """Add to an evaluation's metrics those that are measured on the algorithm's policy itself."""

    def _metrics(self, results: dict[str, Any]) -> dict[str, Any]:
        tallies = results.pop(self._channel, [])
        self._reported.clear()
        # RLlib gives one item bare, and NaN for none.
        for tally in [tallies] if isinstance(tallies, str) else tallies if isinstance(tallies, list) else []:
            self._reported.merge(tally)
        metrics = self._reported.metrics()
        self.extend(metrics)
        return metrics

    def _headline_of(self, metrics: Mapping[str, Any]) -> str | None:
        return self.headline or RETURN

    def _may_lack(self, headline: str) -> bool:
        """The return is not an outcome, and one of our tasks' callbacks may be listening in on another task."""
        ours = [owner for owner in type(self).__mro__ if owner.__module__.startswith("rllib_envs.")]
        return headline in (
            RETURN,
            f"{RETURN}_mean",
            *(vars(owner).get("headline") for owner in ours),
        )

    def _report_score(self, results: Mapping[str, Any], result: dict[str, Any]) -> None:
        wanted = self._headline_of(results[self.group])
        names = (wanted, f"{wanted}_mean", f"{wanted}_rate") if wanted else ()
        headline = next((name for name in names if name in results[self.group]), None)
        if wanted and not headline and not self._may_lack(wanted) and results.get("num_episodes"):
            metrics = [name for name, value in results[self.group].items() if not isinstance(value, Mapping)]
            known = {re.sub(r"_(mean|rate|min|max)$", "", name) for name in metrics} - {
                "episodes",
                "evaluated_at",
            }
            raise InputError(
                f"{unknown('headline', wanted, {*known, 'episode_return'})} "
                "(declare a rare outcome in the env's outcome_schema)"
            )
        score = results[self.group][headline] if headline else results.get("episode_return_mean", math.nan)
        if math.isfinite(score):
            self._score = float(-score if self.lower_is_better else score)
            self._scored_at = results[self.group].get("evaluated_at", result["training_iteration"])
        if headline or "score" not in result:  # a task's own metric wins over the mean return
            result |= {"score": self._score, "scored_at": self._scored_at}
