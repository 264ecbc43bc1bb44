"""The rules of compression by code: what a submission earns, under each scoring."""

import dataclasses
import functools
import statistics
from typing import Any

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.compression import scoring
from rllib_envs.tasks.compression.codecs import BASELINE_NAMES, baseline_sizes
from rllib_envs.tasks.compression.corpus import Document
from rllib_envs.tasks.compression.sandbox.client import MEMORY_BYTES, Sandbox, SubmissionFailed
from rllib_envs.tasks.compression.submissions import Submission, read_submission
from rllib_envs.text.errors import InvalidReply

# lzma's preset 9, which is one of the baselines, reserves 674 MiB.
HIDDEN_ONLY_MEMORY_BYTES = 1 << 30
# Always the same words, because an exception's text could carry the hidden essay.
HIDDEN_FAILURE = "the code works on the shown essay but failed on the hidden one"


@functools.lru_cache(maxsize=1024)
def baselines_of(essay: Document) -> dict[str, int]:
    return dict(zip(BASELINE_NAMES, baseline_sizes(essay.data), strict=True))


@dataclasses.dataclass(frozen=True)
class Attempt:
    reward: float
    algo_name: str = ""
    error: str | None = None
    sizes: tuple[int, ...] = ()  # of the essays that set the pay, with the hidden one last
    shown_size: int | None = None
    rung: float = 0.0
    earlier_mean: float | None = None  # of the shown essay's valid sizes


class Contest:
    """One episode. With no hidden essay it is scored as the reference does; with `hidden_only`, on that alone."""

    def __init__(self, shown: Document, hidden: Document | None, margin: float, hidden_only: bool) -> None:
        self.essays = [shown] if hidden is None else [shown, hidden]
        self._hidden_only, self._margin = hidden_only, margin
        self._paying = self.essays[hidden_only:]
        self.attempts: list[Attempt] = []
        self._baselines: Array = np.array([[*baselines_of(essay).values()] for essay in self._paying])
        self._bars = self._baselines * (1 - margin)

    @property
    def valid(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.sizes]

    @property
    def shown_sizes(self) -> list[int]:
        return [attempt.shown_size for attempt in self.attempts if attempt.shown_size is not None]

    def submit(self, reply: object, sandbox: Sandbox) -> Attempt:
        earlier = self.valid
        earlier_mean = statistics.fmean(self.shown_sizes) if self.shown_sizes else None
        name = ""
        try:
            submission = read_submission(reply)
            name, (shown_size, sizes) = submission.algo_name, self._sizes(submission, sandbox)
        except (InvalidReply, SubmissionFailed) as problem:
            self.attempts.append(Attempt(scoring.PENALTY, name, str(problem), earlier_mean=earlier_mean))
            return self.attempts[-1]
        rung = float(scoring.rung(np.array(sizes), self._bars).min())
        if len(self.essays) == 1:
            reward = rung + (earlier_mean is not None and sizes[0] < earlier_mean)
        else:
            reward = max(rung - max((attempt.rung for attempt in earlier), default=0.0), 0.0)
        self.attempts.append(Attempt(reward, name, None, sizes, shown_size, rung, earlier_mean))
        return self.attempts[-1]

    def shown_rung(self, size: int) -> float:
        bars = np.array([*baselines_of(self.essays[0]).values()]) * (1 - self._margin)
        return float(scoring.rung(np.array(size), bars))

    def outcome(self) -> dict[str, Any]:
        """Sizes are the hidden essay's, which cannot be embedded. A baseline has to be beaten on all that pay."""
        best = max(self.valid, key=lambda attempt: (attempt.rung, -attempt.sizes[-1]), default=None)
        sizes = np.maximum(best.sizes, 1.0) if best else np.full(len(self._paying), np.nan)
        lengths = np.array([len(essay.data) for essay in self._paying])
        exact = scoring.size_metrics(lengths, sizes, self._baselines)
        beaten = scoring.size_metrics(lengths, sizes, self._bars)
        outcome = {
            n: bool(beaten[n].all()) if v.dtype == np.bool_ else float(v[-1]) for n, v in exact.items()
        }
        outcome["score"] = sum(attempt.reward for attempt in self.attempts)
        outcome["invalid_attempts"] = float(len(self.attempts) - len(self.valid))
        return outcome | ({"regret": scoring.TOP_RUNG - outcome["score"]} if len(self.essays) > 1 else {})

    def _sizes(self, submission: Submission, sandbox: Sandbox) -> tuple[int | None, tuple[int, ...]]:
        """The shown essay's, and those that set the pay."""
        if len(self.essays) == 1:
            sources = submission.compression_code, submission.decompression_code
            size = len(sandbox.reference_round_trip(*sources, self.essays[0].data))
            return size, (size,)
        try:
            shown, failure = self._round_trip(submission, self.essays[0], sandbox), HIDDEN_FAILURE
        except SubmissionFailed as problem:
            if not self._hidden_only:
                raise
            shown, failure = None, str(problem)
        try:
            hidden = self._round_trip(submission, self.essays[1], sandbox)
        except SubmissionFailed:
            raise SubmissionFailed(failure) from None
        return shown, (hidden,) if shown is None or self._hidden_only else (shown, hidden)

    def _round_trip(self, submission: Submission, essay: Document, sandbox: Sandbox) -> int:
        memory = HIDDEN_ONLY_MEMORY_BYTES if self._hidden_only else MEMORY_BYTES
        packed = sandbox.compress(submission.compression_code, essay.data, memory)
        if sandbox.decompress(submission.decompression_code, packed, memory) != essay.data:
            raise SubmissionFailed("decompress(compress(text)) differs from the text")
        return len(packed)
