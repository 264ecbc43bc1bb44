"""Run folders: an ordinary Tune experiment, with a `run.json` that says what was run."""

import contextlib
import dataclasses
import importlib.metadata
import os
import platform
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from rllib_envs.core.task import EnvSpec, Metric
from rllib_envs.experiments.runs import inputs, upgrade
from rllib_envs.experiments.runs.checkpoints import MODULES_IN_CHECKPOINT, numbered_checkpoints
from rllib_envs.experiments.runs.inputs import Fingerprints
from rllib_envs.experiments.runs.trials import STEPS, Trial, best_score, score_of, trial_name
from rllib_envs.experiments.spec.experiment import STORED, Experiment, Overrides, Source
from rllib_envs.utils import storage, trust
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import (
    appearing_whole,
    is_clutter,
    locked,
    read_record,
    replace_file,
    to_json,
    writing,
)

RUN_FILE = "run.json"
OWN_DATASET = "dataset"  # the folder of what a run records for itself
FORMAT = 2  # of every JSON file that we put in a run

Record: TypeAlias = dict[str, Any]  # one of those files

_CONCLUSIONS = ("evaluation", "episodes", "cross_play", "exploitability")
_NAMING_CODE = ("run", "variants", "lineage", "inputs")  # the files that decide what a run executes
_NAMING_INPUTS = ("env_config", "live_env_config", "module_folder")
_LIBRARIES = ("rllib-envs", "ray", "torch", "gymnasium", "numpy", "numba", "pyppmd", "zstandard", "brotli")


def _read(folder: Path, name: str) -> Record | None:
    path = folder / f"{name}.json"
    return read_record(path, FORMAT) if path.is_file() else None


@dataclasses.dataclass(frozen=True)
class Run:
    path: Path
    experiment: Experiment
    spec: EnvSpec  # the metrics and roles of its env, which are known even where its plug-in is not installed
    fingerprints: Fingerprints
    episodes_id: str  # of its final evaluation
    is_trusted: bool = True
    stand_ins: Mapping[str, str] = dataclasses.field(
        default_factory=dict
    )  # copies of inputs that are not here

    def read(self, name: str) -> Record | None:
        record = _read(self.path, name)
        return record and upgrade.record(name, record, self)

    def write(self, name: str, record: Mapping[str, Any]) -> None:
        content = to_json({"version": FORMAT, **record}).encode()
        if self.is_trusted and name in _NAMING_CODE:
            trust.remember(content)
        replace_file(self.path / f"{name}.json", content)
        storage.publish(self.path / f"{name}.json")

    def adopt(self) -> None:
        """Makes a run that the user has chosen to trust their own, so that they need not say so again."""
        for content in _what_names_code(self.path):
            trust.remember(content)

    def create(self, own_dataset: Path | None = None) -> None:
        record = {
            "version": FORMAT,
            "experiment": self.experiment.model_dump(mode="json", exclude={"seeds"}),
            "seeds": self.experiment.seeds,
            "spec": self.spec.as_stored(),
            "fingerprints": dataclasses.asdict(self.fingerprints),
            "episodes_id": self.episodes_id,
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
            self.write("run", record)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        mirror = storage.mirror_of(self.path)
        return mirror.locked() if mirror else locked(self.path)

    def keep_copies(self, originals: inputs.Inputs) -> None:
        places = inputs.copy_into(self.path, originals)
        storage.publish(self.path / inputs.FOLDER)
        self.write("inputs", {"copies": _copies(self.path) | places})
        if self.is_trusted:
            self.adopt()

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
            record = self.read("run") or {}
            record["experiment"] |= {
                name: changed[name] for name in ("learners", "env_runners", "by_algorithm")
            }
            self.write("run", record)
        return open_run(self.path)

    def variants(self) -> list[dict[str, Any]]:
        """The settings that the search has chosen so far. Without a search there is one, which is empty."""
        if not self.experiment.search.space:
            return [{}]
        chosen = (self.read("variants") or {"variants": []})["variants"]
        return list(inputs.replaced(chosen, self.stand_ins))

    def experiment_of(self, trial: Trial) -> Experiment:
        settings = dict(enumerate(self.variants())).get(trial.variant or 0)
        return self.experiment.overridden(settings) if settings else self.experiment

    def trials(self) -> list[Trial]:
        """Every one that the run is to have, started or not."""
        return [t for variant in range(self.experiment.search.variants) for t in self.trials_of(variant)]

    def trials_of(self, variant: int) -> list[Trial]:
        number = variant if self.experiment.search.space else None
        return [Trial(self.path / trial_name(seed, number)) for seed in self.experiment.seeds]

    @property
    def is_population(self) -> bool:
        return self.experiment.search.scheduler == "pbt"

    def lineage(self) -> list[Record]:
        """Each generation that has ended: its `steps`, and its `members` with their scores, parents and settings."""
        return list((self.read("lineage") or {"generations": []})["generations"])

    def best_trials(self) -> list[Trial]:
        """One for each seed: those of the best variant, or each population's best member."""
        if not self.is_population:
            trials = max(map(self.trials_of, range(len(self.variants()))), key=best_score, default=[])
            return [trial for trial in trials if trial.checkpoints()]
        begun = [trial for trial in self.trials() if trial.checkpoints()]
        populations = ([trial for trial in begun if trial.seed == seed] for seed in self.experiment.seeds)
        return [max(members, key=lambda trial: best_score([trial])) for members in populations if members]

    def stop_score(self) -> float | None:
        """The `score` at which a trial ends. For a cost, that is minus the one that the user gave."""
        limit = self.experiment.stop.score
        return None if limit is None else limit * self.spec.metrics[0].sign

    def lengthened(self, steps: int) -> "Run":
        """With more steps for every trial that nothing else has ended. Doing it again changes nothing."""
        experiment, record = self.experiment, self.read("run") or {}
        if any(key.lower() == "steps" for key in experiment.search.space):
            raise InputError("this run searches steps, so it cannot be made longer")
        most = max([experiment.steps, *(tuned["steps"] for tuned in experiment.by_algorithm.values())])
        if steps < most:
            raise InputError(f"steps is the run's new total, so it must be at least {most:,}")
        with self.locked():
            for table in (record["experiment"], *record["experiment"].get("by_algorithm", {}).values()):
                table["steps"] = steps
            self.write("run", record)
            for trial in filter(Trial.is_finished, self.trials()):
                last, score, seconds = [*trial.results()][-1], self.stop_score(), experiment.stop.seconds
                is_stopped = (
                    self.stopped_at(trial.variant or 0)
                    or (score is not None and score_of(last) >= score)
                    or (seconds and last["time_total_s"] >= seconds)
                )
                if last[STEPS] < steps and not is_stopped:
                    conclusions = [path for name in _CONCLUSIONS for path in self.path.glob(f"{name}.json")]
                    storage.set_aside(self.path, conclusions)
                    trial.reopen()
        return open_run(self.path)

    def stopped_at(self, variant: int) -> int | None:
        """The steps at which ASHA ended this variant, if it did."""
        decisions = (self.read("halving") or {"passed": {}})["passed"].get(str(variant), {})
        return min((int(rung) for rung, passed in decisions.items() if not passed), default=None)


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
        if "/" not in mirror.remote.strip("/") and mirror.is_bucket:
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
    return dict((_read(run, "inputs") or {"copies": {}})["copies"])


def _what_names_code(run: Path) -> Iterator[bytes]:
    """Yields the content of each file that decides what the run executes, and of its copies of modules."""
    yield from (path.read_bytes() for name in _NAMING_CODE if (path := run / f"{name}.json").is_file())
    folder = (_read(run, "run") or {}).get("experiment", {}).get("module_folder")
    if place := _copies(run).get(folder):
        for compiled in list((run / place).rglob("__pycache__")):  # Python would trust these over the source
            shutil.rmtree(compiled, ignore_errors=True)
        yield trust.listing(run / place)


def open_run(source: Source) -> Run:
    """Reads data alone. What someone else's run names is refused when a `Plan` comes to need it."""
    path = storage.local(source)
    if (record := _read(path, "run")) is None:
        raise InputError(f"{path} is not a run folder: it has no {RUN_FILE}")
    try:
        record = upgrade.run_record(record)
        stand_ins = inputs.copies_in(path, _copies(path), only_absent=True)
        fields = inputs.replaced(record["experiment"], stand_ins) | {"seeds": record["seeds"]}
        recorded_here = (
            Path((fields["env_config"].get("dataset_path") or "").partition("?")[0]).name == OWN_DATASET
        )
        if recorded_here and any(path.glob(f"{OWN_DATASET}/episodes-*.parquet")):  # the run may have moved
            fields["env_config"]["dataset_path"] = str(storage.as_given(path / OWN_DATASET))
        experiment = Experiment.parse(fields, RUN_FILE, STORED)
        if not (is_trusted := all(map(trust.is_trusted, _what_names_code(path)))):
            experiment = experiment.untrusted(path)
        metrics = [Metric(**metric) for metric in record["spec"]["metrics"]]
        roles, meanings = record["spec"]["roles"], record["spec"]["meanings"]
        spec = EnvSpec(id=experiment.env, metrics=metrics, roles=roles, meanings=meanings)
        fingerprints = Fingerprints(**record["fingerprints"])
        return Run(path, experiment, spec, fingerprints, record["episodes_id"], is_trusted, stand_ins)
    except (KeyError, TypeError, AttributeError) as error:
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
    trials = [trial for trial in trials_in(folder) if seed in (None, trial.seed)]
    if not (ranked := [best for trial in trials if (best := trial.best_checkpoint())]):
        raise InputError(f"{folder} has no checkpoint" + ("" if seed is None else f" for seed {seed}"))
    return max(ranked)[2]


def holds_checkpoints(path: Path) -> bool:
    return (path / MODULES_IN_CHECKPOINT).is_dir() or any(
        numbered_checkpoints(t.path) for t in trials_in(path)
    )
