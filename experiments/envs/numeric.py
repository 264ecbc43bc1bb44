"""Numeric envs: a task's batched game, a task's Gymnasium env, and a user's own."""

import contextlib
import dataclasses
import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from rich.console import Console

from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.adapters.episodes import Episode, Narrator
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.adapters.space_maps import Layout, SpaceMap, maps_as_data, numeric_part
from rllib_envs.adapters.user_env import EnvSource, FlatEnv, RandomLegal, checked_env
from rllib_envs.adapters.wrappers import BehindWrappers, Spaces, Wrappers, WrapperStack
from rllib_envs.core.charts import ChartData
from rllib_envs.core.episodes import EpisodeResults, GameEpisodes, joined, play_episodes
from rllib_envs.core.game import Game, random_player
from rllib_envs.core.outcomes import Ranges
from rllib_envs.core.plugin import Baseline
from rllib_envs.core.policy import Agent, GameScript, Policy, Script
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import AGAINST_RANDOM, USER_TASK, EnvSpec, Metric, return_of
from rllib_envs.experiments.envs import probe, trajectories
from rllib_envs.experiments.envs.factory import (
    SMALL_FIRST_SEED,
    EnvFactory,
    PlayOptions,
    RecordRequest,
    Usage,
    led_by,
)
from rllib_envs.experiments.envs.user_policies import CheckedPolicy, OfObservation, OnBareEnvs
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.imports import import_named
from rllib_envs.utils.sources import source_digest

_SLOTS, _RECORDED_SLOTS = 4000, 1000
_SHOWN_AGENTS = 6
_LARGEST_STATE = 65_536


class NumericFactory(EnvFactory):
    @property
    def source(self) -> EnvSource:
        """How a runner builds it."""
        experiment = self.experiment
        source = EnvSource(
            name=experiment.env,
            folder=str(storage.as_given(experiment.module_folder)) if experiment.module_folder else None,
            arguments=self.arguments,
        )
        if experiment.env_paths:
            source["paths"] = experiment.env_paths
        if experiment.max_episode_steps:
            source["max_episode_steps"] = experiment.max_episode_steps
        if experiment.wrappers:
            source["wrappers"] = experiment.wrappers
        return source

    def spaces(self) -> dict[Agent, Spaces]:
        with contextlib.closing(checked_env(self.source)) as env:
            return {agent: env.spaces_of(agent) for agent in self.agents}

    def wrappers(self) -> Wrappers | None:
        """The experiment's, before they have learnt anything."""
        names, folder = self.experiment.wrappers, self.source["folder"]
        return Wrappers(names, folder, checked_env(self.source)) if names else None

    def space_maps(self, layout: Layout) -> dict[Agent, SpaceMap]:
        spaces, has_mask, mask_size = self._module_spaces()
        if self.experiment.wrappers and (mask_size or self.spec.module):
            (observations, actions), bare = spaces[None], self.spaces()[None]
            if (observations.shape, actions) != (bare[0].shape, bare[1]):
                if not self.experiment.module:
                    raise InputError(
                        f"{self.spec.id}'s module reads its own spaces, which the wrappers change; name a module"
                    )
                mask_size = 0
        try:
            maps = {agent: SpaceMap.of(*pair, layout, has_mask, mask_size) for agent, pair in spaces.items()}
        except InputError as error:
            raise InputError(f"{self.experiment.algorithm} cannot train on {self.spec.id}: {error}") from None
        size = self._state_size(maps) if layout.has_state else 0
        return {agent: dataclasses.replace(each, state_size=size) for agent, each in maps.items()}

    def _state_size(self, maps: Mapping[Agent, SpaceMap]) -> int:
        with contextlib.closing(checked_env(self.source)) as env:
            env.reset(seed=0)
            state = env.state()
        size = sum(each.observation_space.shape[0] for each in maps.values()) if state is None else len(state)
        if size > _LARGEST_STATE:
            raise InputError(
                f"a shared critic would read {size:,} numbers, and the limit is {_LARGEST_STATE:,}"
            )
        return size

    def _module_spaces(self) -> tuple[dict[Agent, Spaces], bool, int]:
        """Gives the spaces behind the wrappers, whether there is a mask beside them, and the size of one within."""
        with contextlib.closing(self._wrapped_env()) as env:
            has_mask = False
            if not self.spec.is_declared:
                first = env.reset(seed=0)[0]
                has_mask = any(
                    env.mask_of(agent) is not None for agent in (first if self.agents[0] else [None])
                )
            spaces = {agent: env.spaces_of(agent) for agent in self.agents}
            return spaces, has_mask, getattr(env.unwrapped, "mask_size", 0) or self._mask_size()

    def _mask_size(self) -> int:
        return 0

    def _wrapped_env(self) -> Any:
        env, source = checked_env(self.source), self.source
        return WrapperStack(env, source["wrappers"], source["folder"]) if "wrappers" in source else env

    def training_env(self, maps: Mapping[Agent, SpaceMap]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        from rllib_envs.adapters.user_agents import FlatMultiAgentEnv  # which needs Ray

        if self.experiment.model_extra:
            table = next(iter(self.experiment.model_extra))
            raise InputError(
                f"[{table}] needs the game's own spaces, without frames, flat actions or a shared critic"
            )
        changes = self.validation_arguments()
        env = FlatEnv if self.agents == (None,) else FlatMultiAgentEnv
        return env, {**self.source, "maps": maps_as_data(maps)}, {"arguments": changes} if changes else {}

    def user_policy(self, given: Policy | Callable[[Any], Any], label: str) -> Policy:
        policy = given if isinstance(given, Policy) else OfObservation(given, label)
        return CheckedPolicy(
            policy, label, {agent: pair[1] for agent, pair in self.spaces().items()}, self.is_batched
        )

    def smoke_test(self, console: Console) -> None:
        super().smoke_test(console)
        if wrappers := self.wrappers():
            # Trained wrappers must also be able to go on from their state.
            with contextlib.closing(self._wrapped_env()) as env:
                env.reset(seed=0)
                env.step(RandomLegal().draw(env, None)[0])
                saved = dataclasses.replace(wrappers, state=env.state())
            self.try_out(BehindWrappers(RandomLegal(), saved))

    def try_out(self, policy: Policy) -> None:
        for cause in self.play(policy, [0]).failures:
            raise InputError(cause)
        self.score(policy, [0])

    def record(self, folder: Path, policies: Sequence[Policy], request: RecordRequest) -> int:
        if request.format == "messages":
            self.require_text("messages are")
        refuse_unknown("agent", filter(None, [request.agent]), self._recorded_agents())
        side = request.agent if request.agent in self.agents else self.agents[0]
        observations, actions = self.spaces()[side]
        spaces = numeric_part(observations), actions
        streams = [
            self.trajectories(
                policy, derive_seed("record", request.seed, place), side, spaces, request.episodes
            )
            for place, policy in enumerate(policies)
        ]
        tracks = itertools.chain.from_iterable(zip(*streams, strict=True))
        played_in = {"env": self.experiment.env, "env_config": self.arguments} if side is None else None
        return trajectories.write(folder, spaces, tracks, request.episodes, request.format, played_in)

    def _recorded_agents(self) -> list[str]:
        return [agent for agent in self.agents if agent]

    @abstractmethod
    def trajectories(
        self, policy: Policy, seed: int, agent: Agent, spaces: Spaces, count: int
    ) -> Iterator[Track]:
        """Yields one agent's side of episode after episode. `count` is about how many will be taken."""


class GameFactory(NumericFactory):
    """Plays thousands of episodes at once, as arrays."""

    is_batched = True
    charted_episodes = 2000

    def game(self, size: int) -> Game:
        return self.spec.make_game(self.arguments, size)

    @functools.cached_property
    def _example(self) -> Game:
        return self.game(1)

    @functools.cached_property
    def agents(self) -> tuple[Agent, ...]:
        return self._example.agents if self.spec.multi_agent else (None,)

    def fingerprint(self) -> str | None:
        return self._example.fingerprint()

    @functools.cached_property
    def baselines(self) -> Mapping[str, Baseline]:
        return _with_random(self.spec.load_baselines(), random_player)

    def script(self, baseline: Baseline) -> Policy:
        player = baseline(self.game(1))
        return player if isinstance(player, Policy) else GameScript(player)

    def spaces(self) -> dict[Agent, Spaces]:
        return dict.fromkeys(self.agents, spaces_of(self._example))

    def advice_on_spaces(self) -> str:
        return self._example.advice_on_spaces()

    def smoke_test(self, console: Console) -> None:
        """This compiles the rules too, which each trial would otherwise do for itself."""
        super().smoke_test(console)
        self.play(self.script(random_player), [0])

    def play(
        self,
        policy: Policy,
        numbers: Sequence[int] | None = None,
        at_once: int | None = None,
        on_end: Callable[[Episode], object] = lambda _: None,
    ) -> EpisodeResults:
        numbers = range(self.episodes) if numbers is None else numbers
        if getattr(policy, "reads_envs", False) or numbers[-1] - numbers[0] >= len(numbers):
            return super().play(policy, numbers, at_once, on_end)
        parts = (numbers[start : start + _SLOTS] for start in range(0, len(numbers), _SLOTS))
        batches = (GameEpisodes(self.game(len(part)), self.first_seed + part[0]) for part in parts)
        return self.with_derived(joined([play_episodes(batch, policy) for batch in batches]), policy)

    def chart_data(
        self, policy: Policy, policies: Mapping[str, Mapping[str, Any]]
    ) -> tuple[EpisodeResults, ChartData]:
        if getattr(policy, "reads_envs", False):
            return super().chart_data(policy, policies)
        count = min(self.episodes, self.charted_episodes)
        episodes = GameEpisodes(self.game(count), self.first_seed, keep_states=bool(self.spec.charts))
        results = self.with_derived(play_episodes(episodes, policy), policy)
        states = np.stack(episodes.states) if episodes.states else None
        return results, ChartData(results.columns, policies, episodes.game, states, policy)

    def narrator(self) -> Narrator | None:
        return self.spec.load(self.spec.narrate) if self.spec.narrate else None

    def trajectories(
        self, policy: Policy, seed: int, agent: Agent, spaces: Spaces, count: int
    ) -> Iterator[Track]:
        if getattr(policy, "reads_envs", False):
            return trajectories.of_env(self.make_env, policy, seed, agent, spaces)
        return trajectories.of_game(
            self.game(min(count, _RECORDED_SLOTS)), policy, seed, self.agents.index(agent)
        )

    def _recorded_agents(self) -> list[str]:
        return list(self._example.agents)

    def _module_spaces(self) -> tuple[dict[Agent, Spaces], bool, int]:
        return (
            super()._module_spaces()
            if self.experiment.wrappers
            else (self.spaces(), False, self._mask_size())
        )

    def _mask_size(self) -> int:
        return self._example.mask_size

    def training_env(self, maps: Mapping[Agent, SpaceMap]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """A module plays the batch itself, unless something has to stand between them."""
        is_mapped = self.experiment.wrappers or any(each.is_rearranged for each in maps.values())
        return super().training_env(maps) if is_mapped else EnvFactory.training_env(self, maps)

    def preparation(self) -> tuple[str, int, Iterator[None]]:
        return self._example.preparing, *self._example.preparation()

    def try_out(self, policy: Policy) -> None:
        """Random moves need an env that can tell its spaces and mask."""
        GymFactory(self.experiment).try_out(policy)

    def idle_settings(self) -> dict[str, str]:
        return super().idle_settings() | {"flatten": "your own env, or a dataset"}


class GymFactory(NumericFactory):
    """Plays one copy of a Gymnasium or multi-agent env, since someone else's may not bear several."""

    first_seed = SMALL_FIRST_SEED
    most_copies = 1

    @functools.cached_property
    def agents(self) -> tuple[Agent, ...]:
        with contextlib.closing(self.make_env()) as env:
            return tuple(getattr(env, "possible_agents", [None]))

    def make_env(self) -> Any:
        return checked_env(self.source)

    @functools.cached_property
    def baselines(self) -> Mapping[str, Baseline]:
        declared = self.spec.load_baselines() if self.spec.task != USER_TASK else {}
        return _with_random(declared, _random)

    def script(self, baseline: Baseline) -> Policy:
        if baseline is _random:
            return self._as_the_user_has_it(RandomLegal())
        with contextlib.closing(self.make_env()) as env:
            player = baseline(env.env)
        return OnBareEnvs(player if isinstance(player, Policy) else Script(player))

    def user_policy(self, given: Policy | Callable[[Any], Any], label: str) -> Policy:
        if self.spec.task != USER_TASK or not self.experiment.wrappers:
            return super().user_policy(given, label)
        policy = given if isinstance(given, Policy) else OfObservation(given, label)
        return self._as_the_user_has_it(
            CheckedPolicy(policy, label, {None: self._module_spaces()[0][None][1]}, False)
        )

    def _as_the_user_has_it(self, policy: Policy) -> Policy:
        """A user's own env may be incomplete without its wrappers, which can be where its mask comes from."""
        wrappers = self.wrappers() if self.spec.task == USER_TASK else None
        return BehindWrappers(policy, wrappers) if wrappers else policy

    def trajectories(
        self, policy: Policy, seed: int, agent: Agent, spaces: Spaces, count: int
    ) -> Iterator[Track]:
        return trajectories.of_env(self.make_env, policy, seed, agent, spaces)

    def smoke_test(self, console: Console) -> None:
        super().smoke_test(console)
        if not self.experiment.wrappers:
            self.try_out(RandomLegal())


class UserEnvFactory(GymFactory):
    """An env that no task declares, so that what a spec would say of it is found by playing it."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.experiment = experiment.model_copy(update=probe.findings(self.source, experiment.headline))

    @functools.cached_property
    def spec(self) -> EnvSpec:
        roles = {agent: return_of(agent) for agent in self.experiment.agents}
        spec, is_few = self.experiment.declared, len(roles) <= _SHOWN_AGENTS
        returns = map(Metric, roles.values()) if is_few else ()
        if self.experiment.headline == AGAINST_RANDOM:  # what rivals earn against each other says nothing
            metrics = [
                Metric(AGAINST_RANDOM),
                *(Metric(f"{a}_{AGAINST_RANDOM}", f"as {a}") for a in roles if is_few),
            ]
        else:
            metrics = [*spec.metrics, *returns]
        return led_by(
            dataclasses.replace(spec, roles=roles, multi_agent=bool(roles), metrics=metrics),
            self.experiment.headline,
        )

    @functools.cached_property
    def agents(self) -> tuple[Agent, ...]:
        return tuple(self.experiment.agents) or (None,)

    @property
    def ranges(self) -> Ranges:
        return {}

    def code_fingerprint(self) -> str | None:
        module, _, name = self.experiment.env.rpartition(":")
        if module and name.isidentifier():
            creator = import_named(self.experiment.env, self.source["folder"])
        else:
            creator = gym.spec(name).entry_point
        home = creator.partition(":")[0] if isinstance(creator, str) else getattr(creator, "__module__", "")
        return source_digest([module, home])

    def _score(
        self, policy: Policy, numbers: Sequence[int] | None, options: PlayOptions
    ) -> tuple[EpisodeResults, Usage | None]:
        results, usage = super()._score(policy, numbers, options)
        if self.spec.headline == AGAINST_RANDOM:
            from rllib_envs.adapters.user_agents import against_random  # which needs Ray

            results = results.with_return().with_columns(
                against_random(lambda each: self.play(each, numbers), policy, self.agents)
            )
        return results, usage

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        return {} if self.experiment.agents else {key: idle[key] for key in ("policies", "agents")}


def _random(env: object) -> Policy:
    return RandomLegal()


def _with_random(baselines: Mapping[str, Baseline], random: Baseline) -> Mapping[str, Baseline]:
    return baselines if "random" in baselines else {**baselines, "random": random}
