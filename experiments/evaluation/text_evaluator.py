"""Evaluating text policies: a fixed seed for each episode, several at once, with transcripts to go on from."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from rllib_envs.adapters.episodes import Episode, Transcript, read_transcripts
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.summaries import Played, as_played
from rllib_envs.openenv.sessions import ServerFull
from rllib_envs.text.env import TextEnv
from rllib_envs.text.turns import FailedCall, Turn
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import is_json, locked, to_json, writing

ENVS_AT_ONCE = 16
_FAILURES_IN_A_ROW = 32  # then the rest are not tried

# From envs and their turns to replies. Only baselines look at the envs.
TextPlayer: TypeAlias = Callable[[list[Any], list[Turn]], list[Any]]


@dataclasses.dataclass
class Account:
    """What an evaluation has come to so far."""

    outcomes: dict[int, dict[str, Any]] = dataclasses.field(default_factory=dict)
    clusters: dict[int, object] = dataclasses.field(default_factory=dict)
    failures: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    replies: int = 0
    invalid_replies: float = 0
    tokens: tuple[int, int] = (0, 0)

    def add(self, transcript: Transcript, is_stored: bool = False) -> None:
        number, outcome = transcript["episode"], transcript["outcome"]
        if number in self.outcomes:  # as two writers of one file could leave it
            return
        self.spend(transcript.get("tokens", (0, 0)) if is_stored else (0, 0))
        self.outcomes[number] = outcome
        self.clusters[number] = transcript.get("cluster", number)
        self.replies += len(transcript["steps"])
        self.invalid_replies += outcome.get("invalid_actions", outcome.get("invalid_attempts", 0))

    def spend(self, tokens: Iterable[int]) -> None:
        read, written = tokens
        self.tokens = (self.tokens[0] + read, self.tokens[1] + written)

    def played(self, numbers: Sequence[int] | None = None) -> Played:
        """These episodes, scored or not; by default those that are."""
        numbers = numbers or sorted(self.outcomes)
        return as_played([self.outcomes.get(n) for n in numbers], [self.clusters.get(n, n) for n in numbers])

    def usage(self) -> dict[str, Any]:
        return {
            "replies": self.replies,
            "invalid_reply_rate": self.invalid_replies / max(self.replies, 1),
            "prompt_tokens": self.tokens[0],
            "completion_tokens": self.tokens[1],
            "failed_calls": dict(self.failures),
        }


class TextEvaluator(Evaluator):
    _in_order = True  # whether the env may choose each episode; evaluations begun by version 0.1.0 drew them

    def script(self, name: str) -> TextPlayer:
        with contextlib.closing(self.make_env()) as env:
            script = self.baseline(name)(env)
        return lambda envs, _: [script(env) for env in envs]

    def play_baseline(self, name: str, numbers: Sequence[int] | None = None) -> Played:
        account, numbers = Account(), numbers or range(self.episodes)
        for transcript in self._transcripts(self.script(name), numbers, account):
            account.add(transcript)
        return account.played(numbers)

    def play(
        self,
        player: TextPlayer,
        about: dict[str, Any],
        log: Path | None,
        at_once: int,
        show: Callable[[Account], None],
    ) -> Account:
        """`about` tells this evaluation from others. Episodes that `log` already has are not played again."""
        account = Account()
        with contextlib.closing(self.make_env()) as env:
            data = env.fingerprint() if isinstance(env, TextEnv) else None
        about = json.loads(
            to_json({"env": self.entry.id, "env_config": self.experiment.env_config, "data": data} | about)
        )
        with contextlib.ExitStack() as stack:
            if log:
                stack.enter_context(locked(log))
                with writing(log):
                    about = self._go_on_from(log, about, account)
            show(account)
            numbers = [number for number in range(self.episodes) if number not in account.outcomes]
            for transcript in self._transcripts(player, numbers, account, at_once, show):
                account.add(transcript := transcript | {"evaluation": about})
                if log:
                    with writing(log), log.open("a", encoding="utf-8") as file:
                        print(json.dumps(transcript), file=file)
        show(account)
        return account

    def _go_on_from(self, log: Path, about: dict[str, Any], account: Account) -> dict[str, Any]:
        """Counts the episodes that the file has, and returns what its lines say of the evaluation."""
        transcripts = list(read_transcripts(log))
        if transcripts and "data" not in transcripts[0].get("evaluation", {}):
            self._in_order, about = False, {key: value for key, value in about.items() if key != "data"}
        theirs = next((t.get("evaluation") or {} for t in transcripts if t.get("evaluation") != about), None)
        if theirs is not None:
            differing = [key for key in about if theirs.get(key) != about[key]]
            cause = f" (its {differing[0]} differs)" if theirs and differing else ""
            raise InputError(f"{log} holds something other than this evaluation{cause}; choose another file")
        _end_last_line(log)
        for transcript in transcripts:
            if transcript["episode"] < self.episodes:
                account.add(transcript, is_stored=True)
        return about

    def _episode(self, env: Any, number: int) -> Episode:
        options = env.evaluation_options(number) if self._in_order and isinstance(env, TextEnv) else None
        return Episode(env, number, self.seed_of(number), options=options)

    def _transcripts(
        self,
        player: TextPlayer,
        numbers: Iterable[int],
        account: Account,
        at_once: int = ENVS_AT_ONCE,
        show: Callable[[Account], None] = lambda _: None,
    ) -> Iterator[Transcript]:
        waiting, running, free = collections.deque(numbers), list[Episode](), list[Any]()
        failures_in_a_row = 0
        with contextlib.ExitStack() as envs:
            while failures_in_a_row < _FAILURES_IN_A_ROW and (waiting or running):
                while waiting and len(running) < at_once:
                    env = free.pop() if free else envs.enter_context(contextlib.closing(self.make_env()))
                    try:
                        running.append(self._episode(env, waiting[0]))
                        waiting.popleft()
                    except ServerFull:
                        if not running:
                            raise
                        at_once = len(running)
                replies = player([episode.env for episode in running], list(map(_turn, running)))
                for episode, reply in zip(running[:], replies, strict=True):
                    if isinstance(reply, FailedCall):
                        episode.failure = reply.reason
                    else:
                        account.spend(getattr(reply, "tokens", (0, 0)))
                        episode.play(reply)
                    if failed := episode.failure is not None:
                        account.failures[str(episode.failure)] += 1
                    failures_in_a_row = failures_in_a_row + 1 if failed else 0
                    if episode.outcome is not None and not failed:
                        if self.experiment.is_foreign:
                            episode.outcome = episode.outcome_with_return()
                        yield _transcript(episode)
                    if failed or episode.outcome is not None:
                        running.remove(episode)
                        free.append(episode.env)
                show(account)


def _turn(episode: Episode) -> Turn:
    agent, observation, info = episode.due()
    history = tuple((step["observation"], step["reply"]) for step in episode.steps if step["agent"] == agent)
    return Turn(f"episode-{episode.number}", agent, observation, history, info)


def _transcript(episode: Episode) -> Transcript:
    counts = [getattr(step["reply"], "tokens", (0, 0)) for step in episode.steps]
    cluster = getattr(episode.env, "cluster", None)
    return episode.transcript() | {
        "cluster": episode.number
        if cluster is None
        else cluster.hex()
        if isinstance(cluster, bytes)
        else cluster,
        "tokens": [sum(side) for side in zip(*counts, strict=True)],
    }


def _end_last_line(log: Path) -> None:
    """Adds a newline that an editor dropped, or removes a line of ours that a kill cut short."""
    with log.open("a+b") as file:
        file.seek(0)
        last = collections.deque(file, 1)
        if not last or last[0].endswith(b"\n"):
            return
        if is_json(last[0]) or last[0].isspace():
            file.write(b"\n")
        elif b'{"version": '.startswith(last[0][:12]):
            file.truncate(file.tell() - len(last[0]))
        else:
            raise InputError(f"{log} holds something other than this evaluation; choose another file")
