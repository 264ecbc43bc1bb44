"""The rules of compression by code: what a submission earns."""

import dataclasses
import functools
import statistics

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.compression import scoring
from rllib_envs.tasks.compression.codecs import BASELINE_NAMES, baseline_sizes
from rllib_envs.tasks.compression.corpus import Document
from rllib_envs.tasks.compression.sandbox.client import Sandbox, SubmissionFailed
from rllib_envs.tasks.compression.submissions import Submission, read_submission
from rllib_envs.text.errors import InvalidReply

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
    paid_size: int | None = None  # of the essay that sets the pay, if the attempt is valid
    shown_size: int | None = None
    rung: float = 0.0
    earlier_mean: float | None = None  # of the shown essay's valid sizes


class Contest:
    """One episode. It pays on the hidden essay, or if there is none, as the reference does."""

    def __init__(self, shown: Document, hidden: Document | None, margin: float) -> None:
        self.shown, self.hidden, self._margin = shown, hidden, margin
        self.attempts: list[Attempt] = []

    @property
    def valid(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.paid_size is not None]

    @property
    def shown_sizes(self) -> list[int]:
        return [attempt.shown_size for attempt in self.attempts if attempt.shown_size is not None]

    def bars(self, essay: Document) -> Array:
        """For each baseline, the size that an output has to be below to beat it."""
        baselines = np.array([*baselines_of(essay).values()])
        if self.hidden:
            return scoring.bars_without_containers(baselines, self._margin)
        return np.asarray(baselines * (1 - self._margin))

    def rung(self, essay: Document, size: int) -> float:
        return float(scoring.rung(np.array(size), self.bars(essay)))

    def submit(self, reply: object, sandbox: Sandbox) -> Attempt:
        earlier_mean = statistics.fmean(self.shown_sizes) if self.shown_sizes else None
        name = ""
        try:
            submission = read_submission(reply)
            name = submission.algo_name
            shown_size, paid_size = self._sizes(submission, sandbox)
        except (InvalidReply, SubmissionFailed) as problem:
            self.attempts.append(Attempt(scoring.PENALTY, name, str(problem), earlier_mean=earlier_mean))
            return self.attempts[-1]
        rung = self.rung(self.hidden or self.shown, paid_size)
        if self.hidden:
            reward = max(rung - max((attempt.rung for attempt in self.valid), default=0.0), 0.0)
        else:
            reward = rung + (earlier_mean is not None and paid_size < earlier_mean)
        self.attempts.append(Attempt(reward, name, None, paid_size, shown_size, rung, earlier_mean))
        return self.attempts[-1]

    def outcome(self) -> dict[str, bool | float]:
        essay = self.hidden or self.shown
        sizes = [max(each.paid_size, 1) for each in self.attempts if each.paid_size is not None]
        length, best = np.array(len(essay.data)), np.array(min(sizes, default=np.nan), np.float64)
        exact = scoring.size_metrics(length, best, np.array([*baselines_of(essay).values()]))
        beaten = scoring.size_metrics(length, best, self.bars(essay))
        outcome = {
            name: bool(beaten[name]) if value.dtype == np.bool_ else float(value)
            for name, value in exact.items()
        }
        outcome["score"] = sum(attempt.reward for attempt in self.attempts)
        outcome["invalid_attempts"] = float(len(self.attempts) - len(self.valid))
        return outcome | ({"regret": scoring.TOP_RUNG - outcome["score"]} if self.hidden else {})

    def _sizes(self, submission: Submission, sandbox: Sandbox) -> tuple[int | None, int]:
        """The first size is the shown essay's, or None if the code fails on it. The second sets the pay."""
        if not self.hidden:
            sources = submission.compression_code, submission.decompression_code
            size = len(sandbox.reference_round_trip(*sources, self.shown.data))
            return size, size
        try:
            shown_size, failure = _round_trip(submission, self.shown, sandbox), HIDDEN_FAILURE
        except SubmissionFailed as problem:
            shown_size, failure = None, str(problem)
        try:
            return shown_size, _round_trip(submission, self.hidden, sandbox)
        except SubmissionFailed:
            raise SubmissionFailed(failure) from None


def _round_trip(submission: Submission, essay: Document, sandbox: Sandbox) -> int:
    packed = sandbox.compress(submission.compression_code, essay.data)
    if sandbox.decompress(submission.decompression_code, packed) != essay.data:
        raise SubmissionFailed("decompress(compress(text)) differs from the text")
    return len(packed)
