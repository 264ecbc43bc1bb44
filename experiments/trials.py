"""A trial's folder, as Tune writes it and as a kill may leave it."""

import dataclasses
import math
import pickle
import pickletools
import re
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic_core

from rllib_envs.experiments.experiment import Source
from rllib_envs.files import replace_file, whole_lines, writing
from rllib_envs.outcomes import NO_SCORE
from rllib_envs.validation import InputError

STEPS = "num_env_steps_sampled_lifetime"
ITERATION = "training_iteration"
MODULES_IN_CHECKPOINT = Path("learner_group", "learner", "rl_module")

_NAME = re.compile(r"(?:variant-(\d+)-)?seed-(\d+)")
_CONFIG = re.compile(rb'"config": \{.*\}, (?="time_since_restore")')
_FILES_PER_COMPONENT = 3  # its metadata, its class and its state

Result = dict[str, Any]


def trial_name(seed: int, variant: int | None = None) -> str:
    return f"seed-{seed}" if variant is None else f"variant-{variant}-seed-{seed}"


def score_of(result: Result) -> float:
    """Minus infinity if there is none, so that it never ranks first."""
    score = result.get("score", result.get("env_runners", {}).get("episode_return_mean"))
    return score if score is not None and NO_SCORE < score < math.inf else -math.inf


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
            if config is None:
                config = match[0] if (match := _CONFIG.search(line)) else b""
            start = line.find(b'"config": {')
            if start > 0 and line.startswith(config, start):
                line = line[:start] + line[start + len(config) :]
            try:
                yield pydantic_core.from_json(line, cache_strings="keys")
            except ValueError as error:
                raise InputError(f"line {number} of {path} is damaged: {error}") from None

    def checkpoints(self) -> dict[Path, Result]:
        """The whole ones, oldest first, each with its iteration's result."""
        results = {result[ITERATION]: result for result in self.results()}
        found = {path: _iteration_of(path) for path in sorted(self.path.glob("checkpoint_*/"))}
        return {path: results.get(at, {ITERATION: at}) for path, at in found.items() if at is not None}

    def is_finished(self) -> bool:
        done = [result[ITERATION] for result in self.results() if result.get("done")]
        latest = sorted(self.path.glob("checkpoint_*/"))[-1:]
        return any(_iteration_of(path) in done for path in latest)

    def failure(self) -> str | None:
        path = self.path / "failure.txt"
        return path.read_text(encoding="utf-8") if path.is_file() else None

    def fail(self, cause: str) -> None:
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
        replace_file(self.path / "failure.txt", cause)

    def rewind(self, iteration: int) -> None:
        """Drop what came after this iteration, so that going on from it repeats no point."""
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
            for path in self.path.glob("checkpoint_*/"):
                if (_iteration_of(path) or math.inf) > iteration:
                    shutil.rmtree(path)
            for pattern in ("failure.txt", "error.*", "progress.csv", "events.out.tfevents.*"):
                for path in self.path.glob(pattern):
                    path.unlink()
            log = self.path / "result.json"
            pairs = zip(whole_lines(log), self.results(), strict=True)
            size = sum(len(line) for line, result in pairs if result[ITERATION] <= iteration)
            with log.open("ab") as file:
                file.truncate(size)


def _iteration_of(checkpoint: Path) -> int | None:
    """None if the checkpoint is not whole. Tune makes its folders first, then fills them in any order."""
    for folder in (checkpoint, *checkpoint.rglob("*/")):
        files = [path for path in folder.iterdir() if path.is_file() and path.stat().st_size]
        if len(files) < _FILES_PER_COMPONENT or not all(map(_is_whole, files)):
            return None
    state = checkpoint / "algorithm_state.pkl"
    return int(pickle.loads(state.read_bytes())[ITERATION]) if state.is_file() else None


def _is_whole(path: Path) -> bool:
    if path.suffix != ".pkl":
        return True
    content = path.read_bytes()
    if len(content) % 4096 or not content.endswith(pickle.STOP):  # writes are cut between pages
        return content.endswith(pickle.STOP)
    try:
        return all(pickletools.genops(content))
    except ValueError:
        return False


def trials_in(folder: Path) -> list[Trial]:
    """In a run or any Tune experiment; or the folder itself, if it is a trial's."""
    folders = (folder, *sorted(folder.glob("*/")))
    signs = ("result.json", "failure.txt", "checkpoint_*/")
    found = [Trial(path) for path in folders if any(any(path.glob(sign)) for sign in signs)]
    return sorted(found, key=lambda trial: (trial.variant or 0, trial.seed or 0))


def best_checkpoint(run: Source, seed: int | None = None) -> Path:
    """The checkpoint with the highest `score`, and of equals the latest, in a Tune experiment or trial."""
    folder = Path(run).expanduser().resolve()
    ranked = [
        (score_of(result), result[ITERATION], path)
        for trial in trials_in(folder)
        if seed in (None, trial.seed)
        for path, result in trial.checkpoints().items()
    ]
    if not ranked:
        raise InputError(f"{folder} has no checkpoint" + ("" if seed is None else f" for seed {seed}"))
    return max(ranked)[2]


def best_score(trials: list[Trial]) -> float:
    """What variants are ranked by: the mean, over seeds, of the best validation score that was kept."""
    scores = [max(map(score_of, kept.values())) for trial in trials if (kept := trial.checkpoints())]
    return statistics.fmean(scores) if scores else -math.inf
