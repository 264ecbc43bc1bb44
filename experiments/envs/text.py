"""Text envs: the count of replies and tokens, the file of transcripts, and recordings as chats."""

import collections
import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich import progress
from rich.console import Console

from rllib_envs import registry
from rllib_envs.adapters import user_env
from rllib_envs.adapters.episodes import EnvEpisodes, Episode, Transcript
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.adapters.space_maps import SpaceMap
from rllib_envs.adapters.wrappers import Spaces
from rllib_envs.core.episodes import EpisodeResults, as_results, play_episodes
from rllib_envs.core.outcomes import Ranges
from rllib_envs.core.plugin import Baseline
from rllib_envs.core.policy import Agent, Batch, Memoryless, Policy, Script
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import RETURN
from rllib_envs.experiments.console import plain_console
from rllib_envs.experiments.envs.factory import (
    FIRST_SEED,
    SMALL_FIRST_SEED,
    EnvFactory,
    PlayOptions,
    RecordRequest,
    Usage,
)
from rllib_envs.experiments.envs.numeric import UserEnvFactory
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.runs.store import claimed
from rllib_envs.experiments.runs.transcripts import TranscriptFile
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.text.chat import Prompting, assistant_message
from rllib_envs.text.env import TextEnv
from rllib_envs.text.numeric_form import InWords, NumericForm
from rllib_envs.text.turns import TextPolicy, Turn, replies_of, was_cut_off
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.imports import import_named

MESSAGES_FILE, MESSAGES_FORMAT = "messages.jsonl", 1


@dataclasses.dataclass
class UsageStats:
    """What an evaluation has come to so far."""

    invalid: str  # the outcome that counts invalid replies
    outcomes: dict[int, dict[str, Any]] = dataclasses.field(default_factory=dict)
    clusters: dict[int, object] = dataclasses.field(default_factory=dict)
    failures: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    replies: int = 0
    invalid_replies: float = 0
    cut_off_replies: int = 0
    tokens: tuple[int, int] = (0, 0)

    def add(self, transcript: Transcript) -> None:
        number, outcome = transcript["episode"], transcript["outcome"]
        if number in self.outcomes:  # as two writers of one file could leave it
            return
        self.spend(transcript.get("tokens", (0, 0)))
        self.outcomes[number] = outcome
        self.clusters[number] = transcript.get("cluster", number)
        self.replies += len(transcript["steps"])
        self.invalid_replies += outcome.get(self.invalid) or 0
        self.cut_off_replies += transcript.get("cut_off", 0)

    def spend(self, tokens: Iterable[int]) -> None:
        read, written = tokens
        self.tokens = (self.tokens[0] + read, self.tokens[1] + written)

    def results(self, numbers: Sequence[int]) -> EpisodeResults:
        results = as_results([*map(self.outcomes.get, numbers)], [self.clusters.get(n, n) for n in numbers])
        return dataclasses.replace(results, failures=dict(self.failures))

    def usage(self) -> Usage:
        return {
            "replies": self.replies,
            "invalid_reply_rate": self.invalid_replies / max(self.replies, 1),
            "cut_off_replies": self.cut_off_replies,
            "prompt_tokens": self.tokens[0],
            "completion_tokens": self.tokens[1],
            "failed_calls": dict(self.failures),
        }


class TextFactory(EnvFactory):
    policy_input = "a list of turns"

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        is_ours = experiment.declared.is_text and registry.is_built_in(experiment.task)
        self.first_seed = FIRST_SEED if is_ours else SMALL_FIRST_SEED
        self.is_ordered = (
            True  # whether the env may choose each episode by its number, and not by its seed alone
        )

    def fingerprint(self) -> str | None:
        with contextlib.closing(self.make_env()) as env:
            return env.fingerprint() if isinstance(env, TextEnv) else None

    def script(self, baseline: Baseline) -> Policy:
        with contextlib.closing(self.make_env()) as env:
            player = baseline(env)
        return player if isinstance(player, Policy) else Script(player)

    def user_policy(self, given: Policy | Callable[[Any], Any], label: str) -> Policy:
        return given if isinstance(given, Policy) else _OfTurns(given)

    @functools.cached_property
    def _numeric_form(self) -> NumericForm:
        if not self.spec.numeric_form:
            raise InputError(f"the policy was trained on numbers, which {self.spec.id} cannot give it")
        with contextlib.closing(self.make_env()) as env:
            form: NumericForm = import_named(self.spec.numeric_form)(env)
            return form

    def spaces(self) -> dict[Agent, Spaces]:
        return dict.fromkeys(self.agents, spaces_of(self._numeric_form.game))

    def for_numbers(self, policy: Policy) -> Policy:
        return InWords(policy, self._numeric_form)

    def advice_on_spaces(self) -> str:
        return self._numeric_form.game.advice_on_spaces()

    def require_text(self, what: str) -> None:
        pass

    def begin(self, env: Any, number: int) -> Episode:
        options = env.evaluation_options(number) if self.is_ordered and isinstance(env, TextEnv) else None
        return Episode(env, number, self.first_seed + number, options=options)

    def _score(
        self, policy: Policy, numbers: Sequence[int] | None, options: PlayOptions
    ) -> tuple[EpisodeResults, Usage]:
        """Episodes that the log already has are not played again."""
        numbers, stats = range(self.episodes) if numbers is None else numbers, UsageStats(self.spec.invalid)
        with contextlib.ExitStack() as stack:
            file = None
            if log := options.log:
                about = {
                    "env": self.spec.id,
                    "env_config": self.arguments,
                    "data": self.fingerprint(),
                } | log.about
                if self.experiment.opponent:
                    about["training"] = {
                        key: self.experiment.training.get(key) for key in ("opponent", "role")
                    }
                about |= {"episodes_id": self.episodes_id, "policy_id": log.policy_id}
                file = stack.enter_context(TranscriptFile(log.path, about, self.spec.metrics, len(numbers)))
                self.is_ordered = file.about.get("is_ordered", True)
                for transcript in (each for each in file.earlier if each["episode"] in numbers):
                    stats.add(transcript)
            show = stack.enter_context(_showing(stats, len(numbers), options.quiet))

            def keep(episode: Episode) -> None:
                if (transcript := self._counted(episode, stats)) and file:
                    file.add(transcript)
                show()

            self.play(policy, [n for n in numbers if n not in stats.outcomes], options.at_once, keep)
        return self.results_of(stats, numbers), stats.usage()

    def results_of(self, stats: UsageStats, numbers: Sequence[int]) -> EpisodeResults:
        results = stats.results(numbers)
        if not stats.outcomes:
            return results
        # A task derives its metrics from the episodes that have outcomes.
        scored = np.delete(np.arange(len(results)), list(results.unscored))
        derived = self.with_derived(results.only(scored))
        columns = {name: np.full(len(results), np.nan) for name in derived.derived}
        for name, column in columns.items():
            column[scored] = derived.columns[name]
        return dataclasses.replace(results.with_columns(columns), derived=derived.derived)

    def _counted(self, episode: Episode, stats: UsageStats) -> Transcript | None:
        """Counts an episode that has just ended, and returns its transcript unless it failed."""
        replies = [step["reply"] for step in episode.steps]
        counts = [getattr(reply, "tokens", (0, 0)) for reply in replies]
        tokens = [sum(side) for side in zip((0, 0), *counts, strict=True)]
        if episode.failure is not None:
            stats.spend(tokens)
            stats.failures[str(episode.failure)] += 1
            return None
        if RETURN in self.spec.shown:
            episode.outcome = {RETURN: episode.total, **(episode.outcome or {})}
        cut_off = sum(map(was_cut_off, replies))
        transcript = episode.transcript() | {"cluster": episode.cluster, "tokens": tokens, "cut_off": cut_off}
        stats.add(transcript)
        return transcript

    def record(self, folder: Path, policies: Sequence[Policy], request: RecordRequest) -> int:
        """Writes chats, for supervised fine-tuning and few-shot prompts. The file appears only once it is whole."""
        if request.format not in (None, "messages"):
            raise InputError(f"a text env is recorded as messages, and not in the format {request.format}")
        refuse_unknown("agent", filter(None, [request.agent]), [agent for agent in self.agents if agent])
        unfinished, agent = folder / f".{MESSAGES_FILE}.unfinished", request.agent or self.seats[0]

        def begin(env: Any, number: int) -> Episode:
            return Episode(env, number, derive_seed("record", request.seed, number) % 2**31)

        def keep(episode: Episode) -> None:
            if episode.failure:
                raise EvaluationFailed(f"episode {episode.number} was cut short: {episode.failure}")
            file.writelines(
                json.dumps(chat) + "\n" for chat in _chats(episode, agent, self.experiment.prompt)
            )

        with claimed(folder), contextlib.ExitStack() as cleaning:
            cleaning.callback(unfinished.unlink, missing_ok=True)
            with unfinished.open("w", encoding="utf-8") as file:
                for place, policy in enumerate(policies):
                    numbers = range(place, request.episodes, len(policies))
                    with EnvEpisodes(self.make_env, begin, numbers, self.copies_at_once, keep) as episodes:
                        play_episodes(episodes, policy)
            unfinished.rename(folder / MESSAGES_FILE)
        return request.episodes

    def smoke_test(self, console: Console) -> None:
        super().smoke_test(console)
        self.score(Script(lambda env: env.action_space.sample() if self.agents == (None,) else ""), [0])

    def idle_settings(self) -> dict[str, str]:
        return super().idle_settings() | {"flatten": "your own env, or a dataset"}


class UserTextFactory(TextFactory):
    """A Gymnasium env with text spaces, which is built and known as any env of a user's is."""

    def __init__(self, envs: UserEnvFactory) -> None:
        super().__init__(envs.experiment)
        self._envs, self.spec, self.baselines = envs, envs.spec, user_env.BASELINES

    @property
    def ranges(self) -> Ranges:
        return {}

    def make_env(self) -> Any:
        return self._envs.make_env()

    def code_fingerprint(self) -> str | None:
        return self._envs.code_fingerprint()

    def training_env(self, maps: Mapping[Agent, SpaceMap]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        return user_env.UserTextEnv, dict(self._envs.source), {}

    def idle_settings(self) -> dict[str, str]:
        return self._envs.idle_settings() | {"flatten": "a numeric env"}


class _OfTurns(Memoryless):
    def __init__(self, function: TextPolicy) -> None:
        self._function = function

    def act(self, batch: Batch) -> list[Any]:
        return replies_of(self._function, batch.observations)


def _chats(episode: Episode, agent: Agent, prompting: Prompting) -> Iterator[dict[str, Any]]:
    """Yields each turn, or with history the whole episode: what the model would be sent, and the reply."""
    places = [place for place, step in enumerate(episode.steps) if step["agent"] == agent]
    for span in filter(None, [places] if prompting.history else [[place] for place in places]):
        *earlier, (observation, reply) = (
            (episode.steps[p]["observation"], episode.steps[p]["reply"]) for p in span
        )
        messages = prompting.messages(Turn("", agent, observation, tuple(earlier), {}))
        yield {
            "version": MESSAGES_FORMAT,
            "messages": [*messages, assistant_message(reply)],
            "episode": episode.number,
            "return": episode.returns[agent],
            "valid": episode.invalid_steps.isdisjoint(span) and not was_cut_off(reply),
        }


@contextlib.contextmanager
def _showing(stats: UsageStats, episodes: int, quiet: bool) -> Iterator[Callable[[], None]]:
    console = plain_console(stderr=True, quiet=quiet)
    columns = progress.BarColumn(), progress.TimeElapsedColumn(), progress.TextColumn("{task.description}")
    with progress.Progress(
        *columns, console=console, transient=True, disable=quiet or not console.is_terminal
    ) as bar:
        task, printed = bar.add_task("", total=episodes), [0.0]

        def show() -> None:
            line = f"{len(stats.outcomes)} of {episodes} episodes, {sum(stats.tokens):,} tokens"
            if stats.replies:  # counted as each episode ends
                line += f", {stats.usage()['invalid_reply_rate']:.0%} invalid replies"
            if failures := stats.failures.total():
                line += f", {failures} failed calls"
            bar.update(task, completed=len(stats.outcomes), description=line)
            elapsed = bar.tasks[0].elapsed or 0.0
            if not console.is_terminal and elapsed > printed[-1] + 10:
                printed.append(elapsed)
                console.print(line)

        show()
        yield show
