"""`CompressionCode-v1`: submit Python that compresses an essay."""

import functools
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field

from rllib_envs.core.outcomes import schema_of
from rllib_envs.core.settings import Location, Settings, Split
from rllib_envs.tasks.compression import scoring
from rllib_envs.tasks.compression.code_rules import Attempt, Contest, baselines_of
from rllib_envs.tasks.compression.corpus import Corpus, Document, built_in_essays, load_corpus
from rllib_envs.tasks.compression.sandbox.client import (
    MAX_OUTPUT_BYTES,
    MEMORY_BYTES,
    Sandbox,
    shared_sandbox,
)
from rllib_envs.tasks.compression.submissions import FORM, MAX_SOURCE_BYTES
from rllib_envs.text.env import OptionalInt, TextEnv, View, prompt
from rllib_envs.text.served import Served
from rllib_envs.utils.errors import InputError, refuse_unknown, unknown

MAX_ESSAY_BYTES = 512 << 10
DEFAULT_ATTEMPTS = 5

_TASK = (
    "Write a lossless compressor in Python: compress(text: str) -> bytes and decompress(data: bytes) -> str. "
    f"Use the standard library only, with no files, threads or network, at most {MAX_SOURCE_BYTES:,} bytes of "
    "each source and 3 seconds. An output smaller than all three baselines is worth 20, smaller than any 10; "
    "a failure costs 1."
)
_RULES = {
    "hidden": (
        "Each source runs in a process of its own, and they share nothing. Each may use "
        f"{MEMORY_BYTES >> 20:,} MiB of memory and return {MAX_OUTPUT_BYTES >> 20} MiB. The essay below "
        "is only an example: you are paid for your result on a hidden essay, against that one's baselines (zlib, "
        "bz2 and lzma at level 9), and only for rising above your best so far. Baselines count without their "
        "headers and checksums, so cutting those off earns nothing."
    ),
    "reference": "You get 1 more for an output smaller than the mean of your earlier ones. Print nothing.",
}


class CodeArguments(Settings):
    corpus: Location | None = Field(
        None, description="a folder of UTF-8 essays; by default the built-in prose"
    )
    split: Split = Field("train", description="`train`, `validation`, `test` or `all`")
    sandbox: Literal["auto", "none"] = Field(
        "auto", description="`none` runs submitted code with your own rights"
    )
    max_attempts: int | None = Field(
        None, ge=1, description="by default 5, or endless under `reference`, which it truncates"
    )
    holdout_dir: Location | None = Field(None, description="a private folder to draw hidden essays from")
    margin: float = Field(0.0, ge=0, lt=1, description="the fraction by which a baseline has to be beaten")
    scoring: Literal["hidden", "reference"] = Field(
        "hidden",
        description="`hidden` pays on an unseen essay; `reference` keeps the original's payouts and holes",
    )

    def idle_arguments(self) -> dict[str, str]:
        return {"holdout_dir": "hidden scoring"} if self.holdout_dir and self.scoring == "reference" else {}

    def runs_code(self) -> list[str]:
        return ["a policy's code with no sandbox"] if self.sandbox == "none" else []

    def danger_to_host(self) -> str | None:
        unconfined = "submitted code is never run unconfined for clients beyond loopback"
        return unconfined if self.sandbox == "none" else None

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        attempts = self.max_attempts or DEFAULT_ATTEMPTS
        least = attempts * scoring.PENALTY
        most = attempts * (scoring.TOP_RUNG + 1) if self.scoring == "reference" else scoring.TOP_RUNG
        return {"score": (least, most), "regret": (0.0, most - least), "invalid_attempts": (0.0, attempts)}


class CompressionCodeEnv(TextEnv):
    arguments: CodeArguments

    def __init__(self, arguments: CodeArguments) -> None:
        super().__init__(arguments)
        has_hidden = arguments.scoring == "hidden"
        corpus = load_corpus(arguments.corpus) if arguments.corpus else built_in_essays()
        private = load_corpus(arguments.holdout_dir) if arguments.holdout_dir else None
        self._corpora = (corpus, private) if private else (corpus,)
        self._essays = corpus.split(arguments.split)
        self._hidden = (private.documents if private else self._essays) if has_hidden else []
        if len(self._hidden) == 1 and self._hidden[0].digest in {essay.digest for essay in self._essays}:
            raise InputError(
                f"scoring needs a hidden essay other than the shown one, but {self._hidden[0].name!r} is the "
                'only one; add essays, or use split="all"'
            )
        for essay in self._essays + self._hidden:
            if len(essay.data) > MAX_ESSAY_BYTES:
                raise InputError(
                    f"{essay.path} is larger than the limit of {MAX_ESSAY_BYTES >> 10} KiB for an essay"
                )
        self._max_attempts = arguments.max_attempts or (DEFAULT_ATTEMPTS if has_hidden else None)
        fields = scoring.OUTCOME_FIELDS + ([("regret", "f8")] if has_hidden else [])
        self.outcome_schema = schema_of(fields)
        self._contest: Contest | None = None
        self._episode_id = ""

    @property
    def sandbox_tier(self) -> str:
        """`seccomp+landlock`, `seccomp` or `none`."""
        return self._sandbox().tier

    @property
    def state(self) -> dict[str, object]:
        if self._contest is None:
            return {"episode_id": None, "step_count": 0}
        sizes = self._contest.shown_sizes
        return {
            "episode_id": self._episode_id,
            "step_count": len(self._contest.attempts),
            **_essay_fields(self._contest.shown),
            "num_successful_attempts": len(self._contest.valid),
            "best_compressed_size_bytes": min(sizes, default=None),
            "last_compressed_size_bytes": sizes[-1] if sizes else None,
        }

    def fingerprint(self) -> str:
        return "+".join(corpus.fingerprint for corpus in self._corpora)

    def _sandbox(self) -> Sandbox:
        return _checked(shared_sandbox(self.arguments.sandbox != "none"), self._corpora)

    def start_episode(self, seed: int | None, options: dict[str, object]) -> tuple[str, dict[str, object]]:
        refuse_unknown("reset option", options, ["essay"])
        self._sandbox()  # fails closed before any essay is shown
        choices = [essay for essay in self._essays if essay.name == options.get("essay", essay.name)]
        if not choices:
            kind = f"essay in the {self.arguments.split} split,"
            raise unknown(kind, options["essay"], (essay.name for essay in self._essays))
        shown = choices[self.np_random.integers(len(choices))]
        others = [essay for essay in self._hidden if essay.digest != shown.digest]
        hidden = others[self.np_random.integers(len(others))] if others else None
        self._contest = Contest(shown, hidden, self.arguments.margin)
        self._episode_id, self.cluster = self.np_random.bytes(8).hex(), (hidden or shown).digest
        seen = self._view(self._contest, None, False)
        return seen.text, seen.info()

    def play_turn(self, reply: object) -> tuple[str, float, bool, bool, dict[str, object]]:
        contest = self._contest
        assert contest is not None
        attempt = contest.submit(reply, self._sandbox())
        over, has_hidden = len(contest.attempts) == self._max_attempts, contest.hidden is not None
        seen = self._view(contest, attempt, over)
        info = seen.info(contest.outcome() if over else None)
        return seen.text, attempt.reward, over and has_hidden, over and not has_hidden, info

    def _view(self, contest: Contest, last: Attempt | None, over: bool) -> View:
        essay = contest.shown
        size = OptionalInt(last.shown_size) if last and last.shown_size is not None else None
        rung = None if size is None else contest.rung(essay, size)
        earlier = last.earlier_mean if last else None
        fields = _essay_fields(essay) | {
            "valid": not (last and last.error),
            "error": last and last.error,
            "compressed_size_bytes": size,
            "avg_prev_compressed_size_bytes": earlier,
            "improved_over_avg": None if size is None or earlier is None else size < earlier,
            "beat_any_baseline": None if rung is None else rung >= 10,
            "beat_best_baseline": None if rung is None else rung >= 20,
            "done": over,
            "reward": last.reward if last else 0.0,
            "metadata": {
                "episode_id": self._episode_id,
                "step_count": len(contest.attempts),
                "algo_name": last and last.algo_name,
                "num_successful_attempts": len(contest.valid),
                "sandbox": self.sandbox_tier,
            },
        }
        margin = self.arguments.margin
        baselines = ", ".join(f"{name} {size:,}" for name, size in baselines_of(essay).items())
        progress = f"Attempts used: {len(contest.attempts)}" + (
            f" of {self._max_attempts}." if self._max_attempts else "."
        )
        if last and size is not None:
            progress += f" Your last gave {size:,} bytes and earned {last.reward:g}."
        elif last and last.paid_size is not None:
            progress += (
                f" Your last failed on this essay, worked on the hidden one and earned {last.reward:g}."
            )
        paragraphs = [
            f"{_TASK} {_RULES[self.arguments.scoring]}"
            + (f" A baseline must be beaten by {margin:.1%}." if margin else ""),
            f"<essay>\n{fields['essay_text']}\n</essay>",
            f"The essay has {len(essay.data):,} bytes. The baselines give: {baselines}.\n{progress}",
        ]
        return View(prompt(paragraphs, last.error if last else None, None if over else FORM), fields)


def _essay_fields(essay: Document) -> dict[str, object]:
    return {
        "essay_id": essay.name,
        "essay_text": essay.data.decode(),
        "baselines_size_bytes": dict(baselines_of(essay)),
        "best_baseline_size_bytes": min(baselines_of(essay).values()),
    }


@functools.lru_cache(maxsize=16)
def _checked(sandbox: Sandbox, corpora: tuple[Corpus, ...]) -> Sandbox:
    sandbox.require_unreadable({essay.path for corpus in corpora for essay in corpus.documents if essay.path})
    return sandbox


# What OpenEnv clients see.


class CompressionAction(BaseModel):
    compression_code: str = Field("", description="Python that defines compress")
    decompression_code: str = Field("", description="Python that defines decompress")
    algo_name: str = ""


class CompressionObservation(BaseModel):
    essay_id: str
    essay_text: str
    baselines_size_bytes: dict[str, int]
    best_baseline_size_bytes: int
    valid: bool
    error: str | None
    compressed_size_bytes: int | None
    avg_prev_compressed_size_bytes: float | None
    improved_over_avg: bool | None
    beat_any_baseline: bool | None
    beat_best_baseline: bool | None


SERVED = Served(CompressionAction, CompressionObservation, options={"essay": None}, is_heavy=True)
