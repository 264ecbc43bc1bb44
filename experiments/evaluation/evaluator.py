"""Playing every policy on the same fresh episodes, without Ray."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rllib_envs import registry
from rllib_envs.adapters.episodes import EnvEpisodes, Episode, Transcript, transcribed
from rllib_envs.adapters.user_env import RandomLegal
from rllib_envs.core.charts import ChartData
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import EpisodeResults, GameEpisodes, joined, play_episodes
from rllib_envs.core.policy import Policy, Script
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import RETURN, USER_TASK, EnvSpec
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.evaluation.endings import with_ending
from rllib_envs.experiments.evaluation.env_setup import EnvSetup, Wrapped
from rllib_envs.experiments.evaluation.policies import with_opponent
from rllib_envs.experiments.spec.experiment import Experiment, Overrides
from rllib_envs.text.env import TextEnv
from rllib_envs.utils.errors import InputError, NotApplicable, unknown
from rllib_envs.utils.imports import cause_of
from rllib_envs.utils.terminal import printable

MAX_EPISODES = 1_000_000
FIRST_SEED = derive_seed("final evaluation")
ENVS_AT_ONCE, _REPLIES_AT_ONCE = 16, 256
_SLOTS = 4000
_CHARTED_EPISODES, _CHARTED_ONE_BY_ONE = 2000, 30


def extremes(scores: Sequence[Any] | Array) -> dict[str, int]:
    """The positions of the best, median and worst."""
    order = np.argsort(np.nan_to_num(np.array(scores, np.float64), nan=-np.inf), kind="stable")
    return {"best": int(order[-1]), "median": int(order[len(order) // 2]), "worst": int(order[0])}


class Evaluator(EnvSetup):
    """The env of the final evaluation. It uses the test split, unless an override says not."""

    def __init__(
        self, experiment: Experiment, episodes: int | None = None, overrides: Overrides | None = None
    ) -> None:
        wanted = experiment.overridden(overrides)
        if (spec := wanted.spec).offline:
            presets = " or ".join(registry.task_of(spec).preset_files())
            raise InputError(f"{spec.id} has no baselines; train {presets}, and evaluate that run")
        kept = wanted.env_config.keys() - {"split"}  # a run's own split is the training one
        final = {f"env_config.{key}": value for key, value in spec.final_arguments.items() if key not in kept}
        super().__init__(wanted.overridden(final | dict(overrides or {})))
        default = wanted.evaluation.final_episodes or spec.final_episodes
        self.episodes = default if episodes is None else episodes
        if not 1 <= self.episodes <= MAX_EPISODES:
            raise InputError(f"episodes must be between 1 and {MAX_EPISODES:,}, not {episodes}")
        self.ranges = spec.ranges(self.experiment.env_config)
        self.is_ordered = True  # whether a text env may choose each episode; version 0.1.0 drew them

    def seed_of(self, episode: int) -> int:
        """An env that is not a game or a `TextEnv` gets a smaller one, since many take only 32 bits."""
        return (FIRST_SEED if self.spec.game or self.spec.is_text else FIRST_SEED % 2**30) + episode

    def play(
        self,
        policy: Policy,
        numbers: Sequence[int] | None = None,
        at_once: int | None = None,
        on_end: Callable[[Episode], object] | None = None,
    ) -> EpisodeResults:
        """By default, all the episodes. `on_end` is given each, unless a batched game plays them."""
        numbers, policy = range(self.episodes) if numbers is None else numbers, with_opponent(policy, self)
        if self.spec.game and not isinstance(policy, Wrapped):
            return self._scored(
                joined(
                    [
                        play_episodes(GameEpisodes(self.game(len(part)), self.seed_of(part[0])), policy)
                        for start in range(0, len(numbers), _SLOTS)
                        for part in [numbers[start : start + _SLOTS]]
                    ]
                ),
                policy,
            )
        failures: list[str] = []

        def end(episode: Episode) -> None:
            failures.extend(filter(None, [episode.failure]))
            if on_end:
                on_end(episode)

        at_once = at_once or (_REPLIES_AT_ONCE if self.experiment.algorithm_row.is_text else ENVS_AT_ONCE)
        at_once = at_once if self.spec.game or self.is_text else 1  # someone else's env may not bear copies
        with EnvEpisodes(self._maker(policy), self._begin, numbers, at_once, end) as episodes:
            played = play_episodes(episodes, policy)
        if len(played.unscored) < len(played):
            return self._scored(played, policy)
        if failures and not on_end:
            raise EvaluationFailed(f"no episode could be scored: {failures[0]}")
        return played

    def play_baselines(self, numbers: Sequence[int] | None = None) -> dict[str, EpisodeResults]:
        return {name: self.play(script, numbers) for name, script in self.scripts(self.baselines).items()}

    def rehearse(self) -> None:
        """Meets any mistake in the env, its wrappers or its metrics. Baselines that fit themselves are too slow."""
        if self.experiment.wrappers or not self.spec.game:
            if self.is_text:
                self.play(Script(lambda env: "" if self.spec.multi_agent else env.action_space.sample()))
            else:
                with contextlib.closing(self.wrapped_env(self.experiment.wrappers)) as env:
                    random = RandomLegal(env)
                self.play(Wrapped(random, self.experiment.wrappers))
        for field in ("baselines", "opponents", "narrate", "ending", "charts"):
            self.spec.load(field)

    def bound(self, played: EpisodeResults) -> float | None:
        is_unknown = self.spec.task == USER_TASK or self.experiment.opponent or "regret" not in played.columns
        if self.spec.bound is not None or is_unknown:
            return self.spec.bound
        return float(np.nanmean(played.numbers(self.spec.headline) + played.numbers("regret")))

    def optimum(self) -> float | None:
        if self.spec.optimum and not self.experiment.opponent:
            with contextlib.suppress(NotApplicable):
                return float(self.spec.load("optimum")(self.spec.parse(self.experiment.env_config)))
        return None

    def details(
        self, policy: Policy, policies: Mapping[str, Mapping[str, Any]], is_strict: bool = False
    ) -> dict[str, Any]:
        """What the report shows of a policy beyond the metrics, which `policies` has for it and the baselines."""
        count = min(self.episodes, _CHARTED_EPISODES if self.spec.game else _CHARTED_ONE_BY_ONE)
        if self.spec.game and not isinstance(policy, Wrapped):
            episodes = GameEpisodes(self.game(count), self.seed_of(0), keep_states=bool(self.spec.charts))
            played = self._scored(play_episodes(episodes, policy), policy)
            states = np.stack(episodes.states) if episodes.states else None
            data = ChartData(played.columns, policies, episodes.game, states, policy)
        else:
            played = self.play(policy, range(count))
            data = ChartData(played.typed_columns(), policies)
        own = next((name for name in self.spec.shown if name not in played.derived), self.spec.headline)
        ranked = extremes(played.numbers(own))
        told = self.transcripts(policy, ranked.values())
        episodes_shown = {rank: told[number] for rank, number in ranked.items()}
        return {"count": count, "episodes": episodes_shown, "charts": charts_of(self.spec, data, is_strict)}

    def transcripts(self, policy: Policy, numbers: Iterable[int]) -> dict[int, Transcript]:
        narrator = self.spec.load("narrate") if self.spec.game and not isinstance(policy, Wrapped) else None
        policy, seeds = with_opponent(policy, self), {number: self.seed_of(number) for number in numbers}
        told = transcribed(self._maker(policy), policy, seeds, narrator)
        return {each["episode"]: with_ending(each, self.spec.id, self.experiment.env_config) for each in told}

    def _maker(self, policy: Policy) -> Callable[[], Any]:
        return (
            functools.partial(self.wrapped_env, policy.wrappers)
            if isinstance(policy, Wrapped)
            else self.make_env
        )

    def _begin(self, env: Any, number: int) -> Episode:
        options = env.evaluation_options(number) if self.is_ordered and isinstance(env, TextEnv) else None
        return Episode(env, number, self.seed_of(number), options=options)

    def derived(self, played: EpisodeResults, policy: Policy | None = None) -> EpisodeResults:
        """With the metrics that the task derives from all of these episodes, or from the policy itself."""
        if not self.spec.derive:
            return played
        arguments, numeric = self.spec.parse(self.experiment.env_config), policy if self.spec.game else None
        more = self.spec.load("derive")(arguments, played.typed_columns(), numeric)
        columns = {name: np.broadcast_to(np.float64(value), len(played)) for name, value in more.items()}
        return dataclasses.replace(played, columns={**played.columns, **columns}, derived=tuple(more))

    def _scored(self, played: EpisodeResults, policy: Policy) -> EpisodeResults:
        played = self.derived(played, policy)
        played = played.with_return() if RETURN in self.spec.shown else played
        names = [name for name, column in played.columns.items() if str not in set(map(type, column[:100]))]
        if self.spec.headline not in names:
            raise unknown("headline", self.spec.headline, names)
        return played


def charts_of(spec: EnvSpec, data: ChartData, is_strict: bool = False) -> list[dict[str, Any]]:
    """A fault in a task's charts must not cost a finished run its report."""
    try:
        return [dataclasses.asdict(chart) for chart in spec.load("charts")(data)] if spec.charts else []
    except Exception as error:
        if is_strict:
            raise
        logging.getLogger("rllib_envs").warning(
            "rllib-envs: %s's charts failed, and are left out: %s", spec.id, printable(cause_of(error))
        )
        return []
