"""The numeric compression game: two attempts at choosing a pipeline for a text, within a budget."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np
from pydantic import Field, model_validator
from typing_extensions import Self

from rllib_envs.core import fields
from rllib_envs.core.compiled import Array, compiled
from rllib_envs.core.game import OBSERVATION_LIMIT, SLOT_FIELDS, Game
from rllib_envs.core.settings import Location, Settings, Split
from rllib_envs.core.streams import integer, log_uniform
from rllib_envs.tasks.compression import pipelines, scoring
from rllib_envs.tasks.compression.corpus import load_corpus
from rllib_envs.tasks.compression.features import TEXT_FEATURES
from rllib_envs.tasks.compression.pool import EXCERPTS, MAX_BUDGET, MIN_BUDGET, load_pool
from rllib_envs.utils.errors import InputError, refuse_unknown, unknown

ATTEMPTS = 2
REWARD_PER_POINT = 0.1  # keeps returns within PPO's default value clipping

_SLOT = np.dtype(
    SLOT_FIELDS
    + [(name, "i8") for name in ("text", "attempts", "invalid_attempts", "last_pipeline")]
    + [(name, "f8") for name in ("budget", "best_score", "best_size", "last_cost")]
    + [("refused", "?")],
    align=True,
)
# The last row stands for no pipeline.
_ONE_HOT = np.vstack(
    [
        np.hstack([np.eye(n)[pipelines.PARTS[:, part]] for part, n in enumerate(pipelines.CHOICES)]),
        np.zeros(sum(pipelines.CHOICES)),
    ]
)
_ALL_EXCERPTS = sum(EXCERPTS.values())


class CompressionArguments(Settings):
    corpus: Location | None = Field(
        None, description="a folder of UTF-8 text files; by default the built-in corpus"
    )
    split: Split = Field("train", description="`train`, `validation`, `test` or `all`")
    excerpts: int = Field(
        _ALL_EXCERPTS,
        ge=10,
        le=_ALL_EXCERPTS,
        description="the most that the three splits have together; fewer take less time to measure",
    )
    reward: Literal["dense", "ladder"] = Field(
        "dense", description="`dense` scores percent saved against zlib; `ladder` scores 0, 10 or 20"
    )
    regret: bool = Field(
        False, description="add `regret` to the outcome, by trying every pipeline on the text"
    )

    @model_validator(mode="after")
    def _has_texts(self) -> Self:
        load_corpus(self.corpus).split(self.split)
        return self

    def outcome_ranges(self) -> Mapping[str, tuple[float, float]]:
        # No text comes near a saving of 100%, so as a limit that would only blur the interval.
        most = scoring.TOP_RUNG if self.reward == "ladder" else math.inf
        return {"score": (ATTEMPTS * scoring.PENALTY, most), "invalid_attempts": (0.0, ATTEMPTS)}


class Compression(Game):
    choices = pipelines.CHOICES
    preparing = "Measuring the corpus"

    def __init__(self, arguments: CompressionArguments, size: int) -> None:
        outcome = np.dtype(
            scoring.OUTCOME_FIELDS + ([("regret", "f8")] if arguments.regret else []), align=True
        )
        super().__init__(size, _SLOT, outcome, TEXT_FEATURES + sum(self.choices) + 5)
        self.arguments = arguments
        self.pool = load_pool(arguments.corpus)
        self._texts = self.texts_in(arguments.split)
        self._kinds = np.array([document.kind for document in self.pool.documents], object)
        self.labels = {"kind": np.full(size, "", object)}
        self.label_values = {"kind": tuple(sorted(set(self._kinds[self._texts])))}

    def texts_in(self, split: str) -> Array:
        most = {name: count * self.arguments.excerpts // _ALL_EXCERPTS for name, count in EXCERPTS.items()}
        return self.pool.texts_in(split, most)

    def observation_fields(self, agent: int = 0) -> list[fields.Field]:
        return [
            fields.Field("length", "the logarithm of the text's length, standardised"),
            fields.Field("entropy", "the entropy of its bytes, standardised"),
            fields.Field("characters", "the shares of 11 classes of character, standardised", 11),
            fields.Field("words", "the share of its words that are in the dictionary, standardised"),
            fields.Field("lines", "the length of its lines, and their spread, standardised", 2),
            fields.Field("baselines", "its relative size under zlib, bz2 and lzma, standardised", 3),
            fields.Field("budget", "the logarithm of the budget", offset=-3.1),
            fields.Field("attempts", "the attempts made so far"),
            fields.Field(
                "last_pipeline", "the last transform, codec and primer, each one-hot", sum(self.choices)
            ),
            fields.Field("refused", "1 if the last attempt was refused"),
            fields.Field("best_score", "the best score so far", scale=REWARD_PER_POINT),
            fields.Field("last_cost", "the last attempt's cost over the budget"),
        ]

    def refusal(self, slot: int) -> str | None:
        return "the pipeline is over budget, or malformed" if self.slots["refused"][slot] else None

    def clusters(self) -> Array:
        files = np.unique([document.digest for document in self.pool.documents], return_inverse=True)[1]
        return np.asarray(files[self.slots["text"]])

    def fingerprint(self) -> str:
        return self.pool.corpus.fingerprint

    def preparation(self) -> tuple[int, Iterator[None]]:
        return len(texts := self.texts_in("all")), self.pool.measure(texts)

    def scores(self, sizes: Array, baselines: Array) -> Array:
        judge = scoring.percent_saved if self.arguments.reward == "dense" else scoring.rung
        return np.maximum(judge(sizes, baselines), 0.0)

    def all_scores(self, texts: Array) -> Array:
        """What each pipeline would score on each text, were it affordable."""
        return self.scores(self.pool.all_sizes(texts), self.pool.baselines[texts, None])

    def affordable_scores(self, slots: Array) -> Array:
        """The same for these episodes, with the penalty for pipelines over budget."""
        affordable = self.pool.costs[slots["text"]] <= slots["budget"][:, None]
        return np.where(affordable, self.all_scores(slots["text"]), scoring.PENALTY)

    def reset(self, options: Mapping[str, object] | None = None) -> None:
        self.slots["done"] = True
        _start_finished(self.slots, self._texts_for(options or {}))
        self._observe()

    def step(self, actions: Array) -> None:
        playing = np.flatnonzero(~self.slots["done"])
        _start_finished(self.slots, self._texts)
        slots = self.slots[playing]
        self.rewards[:] = 0.0
        self.rewards[playing, 0] = REWARD_PER_POINT * self._attempt(slots, actions[playing])
        self.slots[playing] = slots
        if slots["done"].any():
            self._write_outcomes(playing[slots["done"]])
        self._observe()

    def _attempt(self, slots: Array, actions: Array) -> Array:
        """An attempt earns the rise over the episode's best score, so repeating one earns nothing."""
        text = slots["text"]
        in_range = ((actions >= 0) & (actions < self.choices)).all(axis=1)
        pipeline = np.where(in_range, np.ravel_multi_index(tuple(actions.T), self.choices, mode="clip"), -1)
        cost = np.where(in_range, self.pool.costs[text, pipeline], np.inf)
        allowed = cost <= slots["budget"]
        sizes = np.full(len(slots), np.nan)
        sizes[allowed] = self.pool.sizes(text[allowed], pipeline[allowed])
        best_score = np.fmax(slots["best_score"], self.scores(sizes, self.pool.baselines[text]))
        points = np.where(allowed, best_score - slots["best_score"], scoring.PENALTY)

        slots["best_score"], slots["best_size"] = best_score, np.fmin(slots["best_size"], sizes)
        slots["last_pipeline"], slots["last_cost"], slots["refused"] = pipeline, cost, ~allowed
        slots["attempts"] += 1
        slots["invalid_attempts"] += ~allowed
        slots["done"] = slots["attempts"] == ATTEMPTS
        return points

    def _write_outcomes(self, rows: Array) -> None:
        slots = self.slots[rows]
        text = slots["text"]
        metrics = scoring.size_metrics(self.pool.lengths[text], slots["best_size"], self.pool.baselines[text])
        metrics["invalid_attempts"] = slots["invalid_attempts"]
        metrics["score"] = slots["best_score"] + scoring.PENALTY * slots["invalid_attempts"]
        if self.arguments.regret:
            metrics["regret"] = self.affordable_scores(slots).max(axis=1) - metrics["score"]
        for name, values in metrics.items():
            self.outcomes[name][rows] = values

    def _observe(self) -> None:
        slots = self.slots
        columns = (
            self.pool.features[slots["text"]],
            np.log(slots["budget"]) - 3.1,
            slots["attempts"],
            _ONE_HOT[slots["last_pipeline"]],
            slots["refused"],
            slots["best_score"] * REWARD_PER_POINT,
            slots["last_cost"] / slots["budget"],
        )
        self.observations[:] = np.column_stack(columns).clip(-OBSERVATION_LIMIT, OBSERVATION_LIMIT)
        self.labels["kind"][:] = self._kinds[slots["text"]]

    def _texts_for(self, options: Mapping[str, object]) -> Array:
        refuse_unknown("reset option", options, ["essay"])
        if "essay" not in options:
            return self._texts
        names = np.array([self.pool.documents[text].name for text in self._texts])
        if options["essay"] not in names.tolist():
            problem = unknown("essay", options["essay"], set(names.tolist()))
            raise InputError(f"among the excerpts of the {self.arguments.split} split: {problem}")
        return np.asarray(self._texts[names == options["essay"]])


@compiled
def _start_finished(slots: Array, texts: Array) -> None:
    for index in range(len(slots)):
        slot = slots[index]
        if slot.done:
            slot.text = texts[integer(slot, 0, len(texts) - 1)]
            slot.budget = log_uniform(slot, MIN_BUDGET, MAX_BUDGET)
            slot.done = slot.refused = False
            slot.attempts = slot.invalid_attempts = 0
            slot.best_score = slot.last_cost = 0.0
            slot.best_size, slot.last_pipeline = np.nan, -1
