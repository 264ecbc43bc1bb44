"""Run folders: an ordinary Tune experiment, with a `run.json` that says what was run."""

import dataclasses
import importlib.metadata
import json
import math
import pickle
import platform
from pathlib import Path

import pydantic_core

from rllib_envs.experiments.experiment import Experiment, Source
from rllib_envs.validation import InputError

RUN_FILE = "run.json"
RUN_FORMAT = 1
MODULES_IN_CHECKPOINT = Path("learner_group", "learner", "rl_module")

_LIBRARIES = ("rllib-envs", "ray", "torch", "gymnasium", "numpy", "numba", "pyppmd", "zstandard", "brotli")


class TrainingFailed(RuntimeError):
    """A trial ended with an error."""


@dataclasses.dataclass(frozen=True)
class Run:
    path: Path
    experiment: Experiment
    seeds: list[int]
    fingerprint: str | None

    def create(self) -> None:
        record = {
            "version": RUN_FORMAT,
            "experiment": self.experiment.model_dump(mode="json"),
            "seeds": self.seeds,
            "fingerprint": self.fingerprint,
            "libraries": {"python": platform.python_version()}
            | {n: importlib.metadata.version(n) for n in _LIBRARIES},
        }
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / RUN_FILE).open("x") as file:  # of two runs racing for a folder, one stops here
                json.dump(record, file, indent=2)
        except OSError as error:
            raise InputError(f"cannot create a run in {self.path}: {error.strerror}") from None


def to_json(value: object) -> str:
    """Strict JSON, with null for NaN."""
    return pydantic_core.to_json(value, indent=2, inf_nan_mode="null").decode()


def trial_name(seed: int) -> str:
    return f"seed-{seed}"


def unused_folder(out: Source | None, name: str) -> Path:
    """`out` if nothing is in it, or by default the first free one of runs/NAME, runs/NAME-2 and so on."""
    if out is None:
        path, number = Path("runs", name), 1
        while path.exists():
            number += 1
            path = Path("runs", f"{name}-{number}")
        return path.resolve()
    path = Path(out).expanduser().resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists, and a run never overwrites anything; choose another --out")
    return path


def open_run(source: Source) -> Run:
    path = Path(source).expanduser().resolve()
    try:
        record = json.loads((path / RUN_FILE).read_bytes())
        if record["version"] > RUN_FORMAT:
            raise InputError(
                f"{path} was written by a newer rllib-envs (format {record['version']}); upgrade"
            )
        return Run(
            path, Experiment.parse(record["experiment"], RUN_FILE), record["seeds"], record["fingerprint"]
        )
    except OSError as error:
        raise InputError(
            f"{path} is not a run folder: cannot read its {RUN_FILE} ({error.strerror})"
        ) from None
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path / RUN_FILE} is damaged: {error!r}") from None


def best_checkpoint(run: Source, seed: int | None = None) -> Path:
    """The checkpoint with the highest `score`, and of equals the latest, in a Tune experiment or trial."""
    folder = Path(run).expanduser().resolve()
    trials = [folder, *sorted(folder.glob("*/"))] if seed is None else [folder / trial_name(seed)]
    ranked = []
    for trial in trials:
        scores = _scores(trial / "result.json")
        for state_file in trial.glob("checkpoint_*/algorithm_state.pkl"):
            try:
                iteration = pickle.loads(state_file.read_bytes())["training_iteration"]
            except (EOFError, pickle.UnpicklingError):  # the run was killed while it was being written
                continue
            ranked.append((scores.get(iteration, -math.inf), iteration, state_file.parent))
    if not ranked:
        raise InputError(f"{folder} has no checkpoint" + ("" if seed is None else f" for seed {seed}"))
    return max(ranked)[2]


def _scores(results: Path) -> dict[int, float]:
    """By iteration, leaving out those that are not finite."""
    scores = {}
    for line in results.read_text().splitlines(keepends=True) if results.is_file() else []:
        if line.endswith("\n"):  # else the run was killed in the middle of it
            row = json.loads(line)
            score = row.get("score", row.get("env_runners", {}).get("episode_return_mean"))
            if score is not None and math.isfinite(score):
                scores[row["training_iteration"]] = score
    return scores
