"""Run folders: an ordinary Tune experiment, with a `run.json` that says what was run."""

import contextlib
import dataclasses
import importlib.metadata
import os
import platform
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rllib_envs.core.task import EnvSpec, Metric
from rllib_envs.experiments.runs import inputs
from rllib_envs.experiments.runs.checkpoints import MODULES_IN_CHECKPOINT, numbered_checkpoints
from rllib_envs.experiments.runs.trials import (
    ITERATION,
    STEPS,
    Trial,
    best_score,
    own_score,
    score_of,
    trial_name,
)
from rllib_envs.experiments.spec.experiment import STORED, Experiment, Overrides, Source
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import (
    appearing_whole,
    is_clutter,
    locked,
    read_record,
    replace_file,
    set_aside,
    to_json,
    writing,
)

RUN_FILE = "run.json"
OWN_DATASET = "dataset"  # the folder of what a run records for itself
FORMAT = 1  # of every JSON file that we put in a run

_CONCLUSIONS = ("evaluation", "episodes", "cross_play", "exploitability")
_NAMING_INPUTS = ("env_config", "live_env_config", "module_folder")
_LIBRARIES = ("rllib-envs", "ray", "torch", "gymnasium", "numpy", "numba", "pyppmd", "zstandard", "brotli")


def stored(folder: Path, name: str) -> dict[str, Any] | None:
    path = folder / f"{name}.json"
    return read_record(path, FORMAT) if path.is_file() else None


def store(folder: Path, name: str, record: dict[str, Any]) -> None:
    replace_file(folder / f"{name}.json", to_json({"version": FORMAT} | record))
    storage.publish(folder / f"{name}.json")


@dataclasses.dataclass(frozen=True)
class Run:
    path: Path
    experiment: Experiment
    fingerprint: str | None  # of its data
    other_inputs: dict[str, str]  # the same of any other files that it reads
    stored_spec: Mapping[str, Any] | None = None  # runs of version 0.1.0 have none
    stand_ins: Mapping[str, str] = dataclasses.field(
        default_factory=dict
    )  # copies of inputs that are not here

    @property
    def spec(self) -> EnvSpec:
        """The metrics and roles of its env, which are known even where its plug-in is not installed."""
        if self.stored_spec is None:
            return self.experiment.spec
        metrics = [Metric(**metric) for metric in self.stored_spec["metrics"]]
        return EnvSpec(
            id=self.experiment.env,
            metrics=metrics,
            roles=self.stored_spec["roles"],
            meanings=self.stored_spec.get("meanings", {}),
        )

    def create(self, own_dataset: Path | None = None) -> None:
        spec = self.spec.given(self.experiment.env_config)
        record = {
            "experiment": self.experiment.model_dump(mode="json", exclude={"seeds"}),
            "seeds": self.experiment.seeds,
            "spec": {"metrics": list(map(dataclasses.asdict, spec.metrics)), "roles": spec.roles}
            | {"meanings": spec.meanings},
            "fingerprint": self.fingerprint,
            "other_inputs": self.other_inputs,
            "libraries": {"python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        }
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot create a run in {self.path}: {error.strerror}") from None
        with self.locked(), writing(self.path):
            _refuse_used(self.path)  # another process may have got here first
            if own_dataset:
                with appearing_whole(self.path / OWN_DATASET) as unfinished:
                    shutil.copytree(own_dataset, unfinished, dirs_exist_ok=True)
                storage.publish(self.path / OWN_DATASET)
            store(self.path, "run", record)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        mirror = storage.mirror_of(self.path)
        return mirror.locked() if mirror else locked(self.path)

    def keep_copies(self, originals: inputs.Inputs) -> None:
        places = inputs.copy_into(self.path, originals)
        storage.publish(self.path / inputs.FOLDER)
        store(self.path, "inputs", {"copies": _copies(self.path) | places})

    def for_trials(self, experiment: Experiment) -> Experiment:
        """With the run's own copies in place of the originals, since every node can reach those."""
        if not (copies := inputs.copies_in(self.path, _copies(self.path))):
            return experiment
        return experiment.overridden(
            inputs.replaced(experiment.model_dump(include={*_NAMING_INPUTS}), copies)
        )

    def with_resources(self, resources: Overrides) -> "Run":
        changed = self.experiment.with_resources(resources).model_dump(mode="json")
        with self.locked():
            record = stored(self.path, "run") or {}
            record["experiment"] |= {
                name: changed[name] for name in ("learners", "env_runners", "by_algorithm")
            }
            store(self.path, "run", record)
        return open_run(self.path)

    def variants(self) -> list[dict[str, Any]]:
        """The settings that the search has chosen so far. Without a search there is one, which is empty."""
        if not self.experiment.search.space:
            return [{}]
        chosen = (stored(self.path, "variants") or {"variants": []})["variants"]
        return list(inputs.replaced(chosen, self.stand_ins))

    def trials_of(self, variant: int) -> list[Trial]:
        number = variant if self.experiment.search.space else None
        return [Trial(self.path / trial_name(seed, number)) for seed in self.experiment.seeds]

    @property
    def is_population(self) -> bool:
        return self.experiment.search.scheduler == "pbt"

    def lineage(self) -> list[dict[str, Any]]:
        """Each generation that has ended: its `steps`, and its `members` with their scores, parents and settings."""
        return list((stored(self.path, "lineage") or {"generations": []})["generations"])

    def best_members(self) -> list[Trial]:
        """One for each population, so that each counts as one seed."""
        begun = [trial for trial in self.trials() if trial.checkpoints()]
        populations = ([trial for trial in begun if trial.seed == seed] for seed in self.experiment.seeds)
        return [max(members, key=lambda trial: best_score([trial])) for members in populations if members]

    def lengthened(self, steps: int) -> "Run":
        """With more steps for every trial that nothing else has ended. Doing it again changes nothing."""
        experiment, record = self.experiment, stored(self.path, "run") or {}
        if any(key.lower() == "steps" for key in experiment.search.space):
            raise InputError("this run searches steps, so it cannot be made longer")
        most = max([experiment.steps, *(own["steps"] for own in experiment.by_algorithm.values())])
        if steps < most:
            raise InputError(f"steps is the run's new total, so it must be at least {most:,}")
        with self.locked():
            for table in (record["experiment"], *record["experiment"].get("by_algorithm", {}).values()):
                table["steps"] = steps
            store(self.path, "run", record)
            for trial in filter(Trial.is_finished, self.trials()):
                last, stop = [*trial.results()][-1], experiment.stop
                is_stopped = (
                    self.stopped_at(trial.variant or 0)
                    or (stop.score is not None and score_of(last) >= stop.score)
                    or (stop.seconds and last["time_total_s"] >= stop.seconds)
                )
                if last[STEPS] < steps and not is_stopped:
                    set_aside(self.path, [p for name in _CONCLUSIONS for p in self.path.glob(f"{name}.json")])
                    trial.reopen()
        return open_run(self.path)

    def stopped_at(self, variant: int) -> int | None:
        """The steps at which ASHA ended this variant, if it did."""
        decisions = (stored(self.path, "halving") or {"passed": {}})["passed"].get(str(variant), {})
        return min((int(rung) for rung, passed in decisions.items() if not passed), default=None)

    def trials(self) -> list[Trial]:
        """Every one that the run is to have, started or not."""
        return [t for variant in range(self.experiment.search.variants) for t in self.trials_of(variant)]


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes a folder that `unused_folder` chose, and holds its lock."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            _refuse_used(folder)  # another process may have got here first
            yield
            storage.publish(folder)


def unused_folder(out: Source | None, name: str) -> Path:
    """`out` if nothing is in it, or by default the first free one of runs/NAME, runs/NAME-2 and so on."""
    if out is None:
        path, number = Path("runs", name), 1
        while path.exists():
            number += 1
            path = Path("runs", f"{name}-{number}")
        return path.resolve()
    path = storage.place_of(out)
    if storage.is_uri(out) and (mirror := storage.mirror_of(path)):
        if "/" not in mirror.remote.strip("/") and mirror.filesystem.type_name in ("s3", "gcs"):
            raise InputError(f"{out} is a whole bucket; add a name, as in {mirror.uri_of(path / 'NAME')}")
        if not mirror.is_unused():
            raise InputError(
                f"{out} already exists, and a run never overwrites; resume it, or choose another --out"
            )
    _refuse_used(path)
    return path


def _refuse_used(path: Path) -> None:
    if (path / RUN_FILE).is_file():
        raise InputError(
            f"{path} holds a run, and a run never overwrites; resume it, or choose another --out"
        )
    if path.exists() and (not path.is_dir() or not all(map(is_clutter, os.listdir(path)))):
        raise InputError(f"{path} already exists, and a run never overwrites anything; choose another --out")


def as_paths(sources: Source | Iterable[Source]) -> list[Path]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not listed:
        raise InputError("name at least one run")
    return list(dict.fromkeys(storage.local(source) for source in listed))


def is_run(source: Source) -> bool:
    return (storage.local(source) / RUN_FILE).is_file()


def _copies(run: Path) -> dict[str, str]:
    return dict((stored(run, "inputs") or {"copies": {}})["copies"])


def open_run(source: Source) -> Run:
    path = storage.local(source)
    if (record := stored(path, "run")) is None:
        raise InputError(f"{path} is not a run folder: it has no {RUN_FILE}")
    try:
        stand_ins = inputs.copies_in(path, _copies(path), only_absent=True)
        fields = inputs.replaced(record["experiment"], stand_ins) | {"seeds": record["seeds"]}
        experiment = Experiment.parse(fields, RUN_FILE, STORED)
        if (
            "spec" not in record and (spec := experiment.spec).env
        ):  # version 0.1.0 accepted these, and ignored them
            idle = spec.load("arguments").parse(experiment.env_config, RUN_FILE).idle_arguments()
            kept = {key: value for key, value in experiment.env_config.items() if key not in idle}
            experiment = experiment.model_copy(update={"env_config": kept})
        if "spec" not in record and not spec.game and not spec.is_text:
            experiment = experiment.model_copy(update={"flatten": True})
        recorded_here = (
            Path((experiment.env_config.get("dataset_path") or "").partition("?")[0]).name == OWN_DATASET
        )
        if recorded_here and any(path.glob(f"{OWN_DATASET}/episodes-*.parquet")):  # the run may have moved
            moved = experiment.env_config | {"dataset_path": str(storage.as_given(path / OWN_DATASET))}
            experiment = experiment.model_copy(update={"env_config": moved})
        return Run(
            path,
            experiment,
            record["fingerprint"],
            record.get("other_inputs", {}),
            record.get("spec"),
            stand_ins,
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{path / RUN_FILE} is damaged: {error!r}") from None


def trials_in(folder: Path) -> list[Trial]:
    """Those that have begun, in a run or any Tune experiment; or the folder itself, if it is a trial's."""
    if is_run(folder):
        candidates = open_run(folder).trials()
    elif (folder / "result.json").is_file():
        candidates = [Trial(folder)]
    else:
        candidates = [
            Trial(path)
            for path in (folder, *sorted(folder.glob("*/")))
            if path == folder or not is_clutter(path.name)
        ]
    begun = [
        trial
        for trial in candidates
        if (trial.path / "result.json").is_file() or trial.failure() or numbered_checkpoints(trial.path)
    ]
    return sorted(begun, key=lambda trial: (trial.variant or 0, trial.seed or 0))


def best_checkpoint(run: Source, seed: int | None = None) -> Path:
    """The checkpoint with the highest `score` of its own. Of equals, or if none was evaluated, the latest.

    Args:
        run: A run, any Tune experiment, or one trial's folder.
        seed: Look only at the trials with this seed.
    """
    folder = storage.local(run)
    ranked = [
        (own_score(result), result[ITERATION], path)
        for trial in trials_in(folder)
        if seed in (None, trial.seed)
        for path, result in trial.checkpoints().items()
    ]
    if not ranked:
        raise InputError(f"{folder} has no checkpoint" + ("" if seed is None else f" for seed {seed}"))
    return max(ranked)[2]


def holds_checkpoints(path: Path) -> bool:
    return (path / MODULES_IN_CHECKPOINT).is_dir() or any(
        numbered_checkpoints(t.path) for t in trials_in(path)
    )
