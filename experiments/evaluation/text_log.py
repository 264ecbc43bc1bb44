"""A text evaluation's account of replies and tokens, and the file of transcripts that it can go on from."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rllib_envs.adapters.episodes import Episode, Transcript, read_transcripts
from rllib_envs.core.episodes import EpisodeResults, as_results
from rllib_envs.core.policy import Policy
from rllib_envs.core.task import RETURN, EnvSpec
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.labels import labels_of
from rllib_envs.text.env import TextEnv
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import is_json, locked, to_json, writing


@dataclasses.dataclass
class Account:
    """What an evaluation has come to so far."""

    invalid: str  # the outcome that counts invalid replies
    outcomes: dict[int, dict[str, Any]] = dataclasses.field(default_factory=dict)
    clusters: dict[int, object] = dataclasses.field(default_factory=dict)
    failures: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    replies: int = 0
    invalid_replies: float = 0
    cut_off_replies: int = 0
    tokens: tuple[int, int] = (0, 0)

    def note(self, episode: Episode, spec: EnvSpec) -> Transcript | None:
        """Counts an episode that has just ended, and returns its transcript unless it failed."""
        replies = [step["reply"] for step in episode.steps]
        counts = [getattr(reply, "tokens", (0, 0)) for reply in replies]
        tokens = [sum(side) for side in zip((0, 0), *counts, strict=True)]
        if episode.failure is not None:
            self.spend(tokens)
            self.failures[str(episode.failure)] += 1
            return None
        if RETURN in spec.shown:
            episode.outcome = {RETURN: episode.total, **(episode.outcome or {})}
        cut_off = sum(getattr(reply, "is_cut_off", False) for reply in replies)
        transcript = episode.transcript() | {"cluster": episode.cluster, "tokens": tokens, "cut_off": cut_off}
        self.add(transcript)
        return transcript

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

    def results(self) -> EpisodeResults:
        numbers = sorted(self.outcomes)
        return as_results([self.outcomes[n] for n in numbers], [self.clusters[n] for n in numbers])

    def usage(self) -> dict[str, Any]:
        return {
            "replies": self.replies,
            "invalid_reply_rate": self.invalid_replies / max(self.replies, 1),
            "cut_off_replies": self.cut_off_replies,
            "prompt_tokens": self.tokens[0],
            "completion_tokens": self.tokens[1],
            "failed_calls": dict(self.failures),
        }


def play_logged(
    evaluator: Evaluator,
    policy: Policy,
    about: dict[str, Any],
    log: Path | None,
    at_once: int,
    show: Callable[[Account], None],
) -> Account:
    """`about` tells this evaluation from others. Episodes that `log` already has are not played again."""
    spec, account = evaluator.spec, Account(evaluator.spec.invalid)
    with contextlib.closing(evaluator.make_env()) as env:
        data = env.fingerprint() if isinstance(env, TextEnv) else None
    about = json.loads(
        to_json({"env": spec.id, "env_config": evaluator.experiment.env_config, "data": data} | about)
    )

    def keep(episode: Episode) -> None:
        if (transcript := account.note(episode, spec)) and log:
            with writing(log), log.open("a", encoding="utf-8") as file:
                print(
                    json.dumps(transcript | {"evaluation": about, "labels": labels_of(spec.metrics)}),
                    file=file,
                )
        show(account)

    with contextlib.ExitStack() as stack:
        if log:
            stack.enter_context(locked(log))
            with writing(log):
                about = _go_on_from(log, about, evaluator, account)
        show(account)
        evaluator.play(
            policy, [n for n in range(evaluator.episodes) if n not in account.outcomes], at_once, keep
        )
    return account


def _go_on_from(log: Path, about: dict[str, Any], evaluator: Evaluator, account: Account) -> dict[str, Any]:
    """Counts the episodes that the file has, and returns what its lines say of the evaluation."""
    transcripts = list(read_transcripts(log))
    if transcripts and "data" not in transcripts[0].get("evaluation", {}):
        evaluator.is_ordered, about = False, {key: value for key, value in about.items() if key != "data"}
    theirs = next((t.get("evaluation") or {} for t in transcripts if t.get("evaluation") != about), None)
    if theirs is not None:
        differing = [key for key in about if theirs.get(key) != about[key]]
        cause = f" (its {differing[0]} differs)" if theirs and differing else ""
        raise InputError(f"{log} holds something other than this evaluation{cause}; choose another file")
    _end_last_line(log)
    for transcript in transcripts:
        if transcript["episode"] < evaluator.episodes:
            account.add(transcript)
    return about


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
