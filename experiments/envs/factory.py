"""What training and evaluation ask of an experiment's env, whatever its kind. None of it needs Ray."""

import contextlib
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
from rich.console import Console

from rllib_envs import registry
from rllib_envs.adapters.episodes import EnvEpisodes, Episode, Narrator, Transcript, transcribed
from rllib_envs.adapters.space_maps import Layout, SpaceMap
from rllib_envs.adapters.wrappers import Spaces
from rllib_envs.core.charts import ChartData
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import EpisodeResults, play_episodes
from rllib_envs.core.outcomes import Ranges
from rllib_envs.core.plugin import Baseline
from rllib_envs.core.policy import Agent, Policy
from rllib_envs.core.settings import Settings
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import RETURN, USER_TASK, EnvSpec, role_of
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.spec.identity import episodes_id
from rllib_envs.grpo.settings import Training
from rllib_envs.utils.errors import InputError, NotApplicable, unknown
from rllib_envs.utils.sources import source_digest

FIRST_SEED = derive_seed("final evaluation")
SMALL_FIRST_SEED = FIRST_SEED % 2**30  # for other people's envs, many of which take only 32 bits


class Usage(TypedDict):
    """What a policy's replies came to, in a text env."""

    replies: int
    invalid_reply_rate: float
    cut_off_replies: int
    prompt_tokens: int
    completion_tokens: int
    failed_calls: dict[str, int]


@dataclasses.dataclass(frozen=True)
class Log:
    """A file of transcripts to keep an evaluation in, or to go on from."""

    path: Path
    policy_id: str
    about: dict[str, Any]  # the policy's name and settings


@dataclasses.dataclass(frozen=True)
class PlayOptions:
    at_once: int | None = None  # the episodes in progress, where the env has copies
    log: Log | None = None
    quiet: bool = True


@dataclasses.dataclass(frozen=True)
class RecordRequest:
    episodes: int
    seed: int
    agent: str | None
    format: str | None


class EnvFactory(ABC):
    """Every policy meets the same episodes, each of which is known by its number."""

    first_seed = FIRST_SEED
    copies_at_once = 16
    most_copies = 1024
    charted_episodes = 30
    policy_input = "an observation"  # what a user's function is given
    is_batched: ClassVar[bool] = (
        False  # whether it is a compiled game, which a thread may play beside training
    )

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.arguments = experiment, experiment.env_config

    # What it is.

    @functools.cached_property
    def spec(self) -> EnvSpec:
        """With the metrics and roles that the arguments and the experiment call for."""
        spec, headline = self.experiment.declared.given(self.arguments), self.experiment.headline
        if self.experiment.opponent and spec.roles:  # what the model is paid, and not what all are
            role = str(self.experiment.training.get("role")).lower()
            headline, spec = (
                spec.roles.get(role, next(iter(spec.roles.values()))),
                dataclasses.replace(spec, bound=None),
            )
        return led_by(spec, headline)

    @functools.cached_property
    def settings(self) -> Settings:
        return self.experiment.declared.parse(self.arguments)

    @property
    def ranges(self) -> Ranges:
        return self.settings.outcome_ranges()

    @property
    def uses_server(self) -> bool:
        """Whether its copies are sessions on a server, which may allow only one."""
        return self.spec.is_declared and self.settings.uses_server()

    @property
    def episodes(self) -> int:
        return self.experiment.evaluation.final_episodes or self.spec.final_episodes

    @functools.cached_property
    def agents(self) -> tuple[Agent, ...]:
        if not self.spec.multi_agent:
            return (None,)
        with contextlib.closing(self.make_env()) as env:
            return tuple(env.possible_agents)

    @functools.cached_property
    def seats(self) -> Sequence[Agent]:
        """Those of the agents that the experiment's opponent, if it has one, does not play."""
        chosen = {key: self.experiment.training.get(key) for key in ("opponent", "role")}
        return Training.parse(chosen, "training").seats(self.agents, self.spec.roles)

    def role_of(self, agent: Agent) -> str | None:
        return role_of(agent, self.spec.roles) if agent else next(iter(self.spec.roles), None)

    def pay_of(self, agent: Agent) -> str | None:
        """The outcome that pays its role. Where agents share the role, no outcome is this one's alone."""
        role = self.role_of(agent)
        return self.spec.roles.get(role or "") if [*map(self.role_of, self.agents)].count(role) == 1 else None

    def pay_in(self, results: EpisodeResults, agent: Agent) -> Array:
        """What it was paid in each episode: that outcome, or else its return."""
        if outcome := self.pay_of(agent):
            return results.numbers(outcome)
        return np.asarray(results.returns)[:, self.agents.index(agent)]

    def make_env(self) -> Any:
        """Builds one copy, with no wrappers."""
        return registry.make(self.spec.id, **self.arguments)

    def fingerprint(self) -> str | None:
        """Of the data that episodes are drawn from, if there is any."""
        return None

    def code_fingerprint(self) -> str | None:
        """Of the env's source, if the user can edit it."""
        spec = self.experiment.declared
        return source_digest(
            getattr(spec.load(code), "__module__", "") for code in (spec.game, spec.env) if code
        )

    @functools.cached_property
    def episodes_id(self) -> str:
        experiment = self.completed()
        more = self.code_fingerprint(), experiment.max_episode_steps, experiment.opponent
        return episodes_id(experiment.env, self.arguments, experiment.env_paths, self.fingerprint(), *more)

    def bound(self, results: EpisodeResults) -> float | None:
        is_unknown = (
            self.spec.task == USER_TASK or self.experiment.opponent or "regret" not in results.columns
        )
        if self.spec.bound is not None or is_unknown:
            return self.spec.bound
        regret = self.spec.metrics[0].sign * results.numbers("regret")
        return float(np.nanmean(results.numbers(self.spec.headline) + regret))

    def optimum(self) -> float | None:
        if self.spec.optimum and not self.experiment.opponent:
            with contextlib.suppress(NotApplicable):
                return float(self.spec.load(self.spec.optimum)(self.settings))
        return None

    # Who can play it.

    @functools.cached_property
    def baselines(self) -> Mapping[str, Baseline]:
        return self.spec.load_baselines()

    def opponents(self, agent: Agent) -> Mapping[str, Baseline]:
        """The baselines for this agent's role alone."""
        return (
            self.spec.load(self.spec.opponents).get(self.role_of(agent) or "", {})
            if self.spec.opponents
            else {}
        )

    @abstractmethod
    def script(self, baseline: Baseline) -> Policy:
        """Fits a baseline to this env."""

    def scripts(self, baselines: Mapping[str, Baseline]) -> dict[str, Policy]:
        """Those of the baselines that apply to this env's arguments."""
        scripts = {}
        for name, baseline in baselines.items():
            with contextlib.suppress(NotApplicable):
                scripts[name] = self.script(baseline)
        return scripts

    @abstractmethod
    def user_policy(self, given: Policy | Callable[[Any], Any], label: str) -> Policy:
        """Makes a user's function or object fit to play here."""

    @abstractmethod
    def spaces(self) -> dict[Agent, Spaces]:
        """The spaces in which each agent's numeric policy plays."""

    def for_numbers(self, policy: Policy) -> Policy:
        """Seats a policy that was trained on `spaces`."""
        return policy

    def advice_on_spaces(self) -> str:
        """Ends the message about a policy that was trained on other spaces."""
        return ""

    def require_text(self, what: str) -> None:
        raise InputError(f"{what} for text envs, and {self.spec.id} is numeric")

    # Playing.

    def play(
        self,
        policy: Policy,
        numbers: Sequence[int] | None = None,
        at_once: int | None = None,
        on_end: Callable[[Episode], object] = lambda _: None,
    ) -> EpisodeResults:
        """By default, all the episodes. `on_end` is given each one that is played on a copy of the env."""
        numbers = range(self.episodes) if numbers is None else numbers
        at_once = min(at_once or self.copies_at_once, self.most_copies)
        with EnvEpisodes(self.make_env, self.begin, numbers, at_once, on_end) as episodes:
            results = play_episodes(episodes, policy)
        return self.with_derived(results, policy) if len(results.unscored) < len(results) else results

    def begin(self, env: Any, number: int) -> Episode:
        return Episode(env, number, self.first_seed + number)

    def with_derived(self, results: EpisodeResults, policy: Policy | None = None) -> EpisodeResults:
        """Adds the return if it is shown, and the metrics that the task derives from all of these episodes."""
        if self.spec.derive:
            more = self.spec.load(self.spec.derive)(
                self.settings, results.typed_columns(), None if self.spec.env else policy
            )
            columns = {name: np.broadcast_to(np.float64(value), len(results)) for name, value in more.items()}
            results = dataclasses.replace(results.with_columns(columns), derived=tuple(more))
        return results.with_return() if RETURN in self.spec.shown and results.returns is not None else results

    def score(
        self, policy: Policy, numbers: Sequence[int] | None = None, options: PlayOptions | None = None
    ) -> tuple[EpisodeResults, Usage | None]:
        """Plays the episodes for a table, which needs the headline and at least one episode that has it."""
        results, usage = self._score(policy, numbers, options or PlayOptions())
        if len(results.unscored) == len(results):
            raise EvaluationFailed(f"no episode could be scored: {'; '.join(list(results.failures)[:3])}")
        numeric = [name for name, column in results.columns.items() if set(map(type, column[:100])) != {str}]
        if self.spec.headline not in numeric:
            raise unknown("headline", self.spec.headline, numeric)
        return results, usage

    def _score(
        self, policy: Policy, numbers: Sequence[int] | None, options: PlayOptions
    ) -> tuple[EpisodeResults, Usage | None]:
        if options.log:
            self.require_text("transcripts are")
        return self.play(policy, numbers), None

    def chart_data(
        self, policy: Policy, policies: Mapping[str, Mapping[str, Any]]
    ) -> tuple[EpisodeResults, ChartData]:
        """Plays the first episodes, for the task's charts. `policies` has the metrics of each row of the table."""
        results = self.score(policy, range(min(self.episodes, self.charted_episodes)))[0]
        return results, ChartData(results.typed_columns(), policies)

    def narrator(self) -> Narrator | None:
        return None

    def transcripts(self, policy: Policy, numbers: Iterable[int]) -> dict[int, Transcript]:
        seeds = {number: self.first_seed + number for number in numbers}
        told = transcribed(self.make_env, policy, seeds, self.narrator())
        return {each["episode"]: with_ending(each, self.spec.id, self.arguments) for each in told}

    @abstractmethod
    def record(self, folder: Path, policies: Sequence[Policy], request: RecordRequest) -> int:
        """Writes a dataset of episodes that these policies take in turn, and returns how many it has."""

    # Training.

    def require_play(self) -> None:
        """Refuses an env in which actions have no effect."""
        return None

    def completed(self) -> Experiment:
        """The experiment, with what only its env can tell."""
        return self.experiment

    def space_maps(self, layout: Layout) -> dict[Agent, SpaceMap]:
        """How a module would see each agent's spaces."""
        raise InputError(f'{self.spec.id} is not a numeric env; set algorithm = "GRPO", or use eval --policy')

    def training_env(self, maps: Mapping[Agent, SpaceMap]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """What RLlib is given: the env, its config, and the changes to that for validation."""
        return (
            registry.importing_id(self.spec.id),
            self.spec.frozen(self.arguments),
            self.validation_arguments(),
        )

    def validation_arguments(self) -> dict[str, Any]:
        if "split" not in self.spec.final_arguments:
            return {}
        self.spec.parse(self.arguments | {"split": "validation"})  # refuses an empty one before Ray starts
        return {"split": "validation"}

    def preparation(self) -> tuple[str, int, Iterator[None]]:
        """Slow work that is better done before training than during it: its name, its number of steps, and those."""
        return "", 0, iter(())

    def smoke_test(self, console: Console) -> None:
        """Meets any mistake in the env, its wrappers or its metrics. Baselines that fit themselves are too slow."""
        self.spec.load_all()

    def idle_settings(self) -> dict[str, str]:
        """The experiment's keys that can have no effect on this env, each with what it needs."""
        several = "your own env with several agents"
        return {"max_episode_steps": "your own env", "policies": several, "agents": several}


def led_by(spec: EnvSpec, headline: str | None) -> EnvSpec:
    if headline is None:
        return spec
    return dataclasses.replace(spec, metrics=tuple(dict.fromkeys([spec.metric(headline), *spec.metrics])))


def with_ending(transcript: Transcript, env: str, arguments: Mapping[str, Any]) -> Transcript:
    """Adds a sentence on how it ended. One that is stored already is kept, since the task may have gone."""
    if "ending" in transcript:
        return transcript
    ending = f"The episode ended with a return of {transcript['return']:.4g}."
    if (spec := registry.find_spec(env)) and spec.ending:
        with contextlib.suppress(
            ValueError, LookupError
        ):  # its data may have gone, or it was played on another task
            ending = spec.load(spec.ending)(spec.parse(arguments), transcript)
    return transcript | {"ending": ending}
