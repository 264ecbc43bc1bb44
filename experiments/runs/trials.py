"""A trial's folder, as Tune writes it and as a kill may leave it."""

import dataclasses
import json
import math
import re
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pydantic_core

from rllib_envs.core.outcomes import NO_SCORE
from rllib_envs.experiments.runs.checkpoints import iteration_of, numbered_checkpoints
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import replace_file, whole_lines, writing
from rllib_envs.utils.storage import set_aside

STEPS = "num_env_steps_sampled_lifetime"
ITERATION = "training_iteration"
TRANSCRIPTS_FILE = "transcripts.jsonl"

_NAME = re.compile(r"(?:variant-(\d+)-)?seed-(\d+)")
_CONFIG = b'"config": {'
_OF_ONE_START = ("failure.txt", "error.txt", "error.pkl", "progress.csv", "events.out.tfevents.*")

Result = dict[str, Any]


def trial_name(seed: int, variant: int | None = None) -> str:
    return f"seed-{seed}" if variant is None else f"variant-{variant}-seed-{seed}"


def _config_in(line: bytes) -> bytes:
    """The text of a result's config, with its key."""
    if (start := line.find(_CONFIG)) < 0:
        return b""
    text = line[start:].decode()
    return text[: json.JSONDecoder().raw_decode(text, len(_CONFIG) - 1)[1]].encode()


def steps_of(result: Result) -> int | None:
    """Other programs, and RLlib's old API stack, have other names for them."""
    names = (STEPS, "timesteps_total", "num_env_steps_sampled")
    places = (result, result.get("env_runners", {}))
    return next((place[name] for name in names for place in places if place.get(name) is not None), None)


def mean_return(result: Result) -> float | None:
    names = ("episode_return_mean", "episode_reward_mean")
    places = (result.get("env_runners", {}), result, result.get("sampler_results", {}))
    return next((place[name] for name in names for place in places if place.get(name) is not None), None)


def score_of(result: Result) -> float:
    """Minus infinity if there is none, so that it never ranks first."""
    score = result.get("score", mean_return(result))
    return score if isinstance(score, int | float) and NO_SCORE < score < math.inf else -math.inf


def measured_score(result: Result) -> float:
    """The score only if this iteration's weights earned it. Between evaluations, results repeat the last one."""
    measured_at = result.get("scored_at", result[ITERATION])
    runners = result.get("evaluation", result).get("env_runners", {})
    for metrics in runners.values() if "scored_at" not in result else ():
        if isinstance(metrics, Mapping) and "episodes" in metrics:
            has_played = metrics["episodes"] or math.isfinite(runners.get("episode_return_mean", math.nan))
            measured_at = metrics.get("evaluated_at", measured_at) if has_played else None
    return score_of(result) if measured_at == result[ITERATION] else -math.inf


@dataclasses.dataclass(frozen=True)
class Trial:
    path: Path

    @property
    def variant(self) -> int | None:
        match = _NAME.fullmatch(self.path.name)
        return int(match[1]) if match and match[1] else None

    @property
    def seed(self) -> int | None:
        match = _NAME.fullmatch(self.path.name)
        return int(match[2]) if match else None

    def results(self) -> Iterator[Result]:
        """Without the config, which is most of each line and the same in all."""
        path, config = self.path / "result.json", None
        for number, line in enumerate(whole_lines(path), 1):
            try:
                config = _config_in(line) if config is None else config
                if config and line.startswith(config, start := line.find(_CONFIG)):
                    line = b'%s"config": null%s' % (line[:start], line[start + len(config) :])
                result = pydantic_core.from_json(line, cache_strings="keys")
                result.pop("config", None)
                yield result
            except ValueError as error:
                raise InputError(f"line {number} of {path} is damaged: {error}") from None

    def checkpoints(self) -> dict[Path, Result]:
        """The whole ones, oldest first, each with its iteration's result."""
        results = {result[ITERATION]: result for result in self.results()}
        found = {path: iteration_of(path) for path in numbered_checkpoints(self.path)}
        # Of copies of one checkpoint, the first is Tune's own.
        whole = {at: path for path, at in reversed(found.items()) if at is not None}
        return {whole[at]: results.get(at, {ITERATION: at}) for at in sorted(whole)}

    def best_checkpoint(self) -> tuple[float, int, Path] | None:
        """Its score, iteration and path. Of equals, or if none was evaluated, it is the latest."""
        kept = self.checkpoints().items()
        return max(((measured_score(result), result[ITERATION], path) for path, result in kept), default=None)

    def is_finished(self) -> bool:
        done = [result[ITERATION] for result in self.results() if result.get("done")]
        return bool(done) and any(
            iteration_of(path) in done for path in reversed(numbered_checkpoints(self.path))
        )

    def damaged_checkpoints(self) -> list[Path]:
        """Those that hold files and are not whole."""
        return [
            p for p in numbered_checkpoints(self.path) if any(p.glob("[!.]*")) and iteration_of(p) is None
        ]

    def failure(self) -> str | None:
        path = self.path / "failure.txt"
        return path.read_text(encoding="utf-8") if path.is_file() else None

    def fail(self, cause: str) -> None:
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
        replace_file(self.path / "failure.txt", cause)

    def reopen(self) -> None:
        """Lets a finished trial go on."""
        log = self.path / "result.json"
        *lines, last = whole_lines(log)
        replace_file(log, b"".join([*lines, json.dumps(json.loads(last) | {"done": False}).encode(), b"\n"]))

    def rewind(self, iteration: int) -> None:
        """Sets aside what came after this iteration, so that going on from it repeats no point."""
        numbers, log = numbered_checkpoints(self.path), self.path / "result.json"
        restored = next((numbers[path] for path in numbers if iteration_of(path) == iteration), -1)
        later = [path for path, number in numbers.items() if number > restored]
        lines = list(zip(whole_lines(log), (result[ITERATION] for result in self.results()), strict=True))
        dropped = b"".join(line for line, at in lines if at > iteration)
        logs = [path for pattern in _OF_ONE_START for path in self.path.glob(pattern)]
        set_aside(self.path, later + logs, {"later-results.jsonl": dropped} if dropped else None)
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
        replace_file(log, b"".join(line for line, at in lines if at <= iteration))


def best_score(trials: list[Trial]) -> float:
    """What variants are ranked by: the mean, over seeds, of the best validation score that was kept."""
    scores = [best[0] for trial in trials if (best := trial.best_checkpoint())]
    return statistics.fmean(scores) if scores else -math.inf
