"""The data and code that a run reads: their fingerprints, and copies in the run that other machines can reach."""

import dataclasses
import filecmp
import hashlib
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils import storage
from rllib_envs.utils.files import appearing_whole, files_in, visible_files, writing

FOLDER = "inputs"

Inputs = dict[Path, list[Path]]  # each path that an experiment names, with the files that it stands for


@dataclasses.dataclass(frozen=True)
class Fingerprints:
    """What a run learns from, by content, so that it never goes on with something else. None is unknown."""

    data: str | None = None  # that its episodes are drawn from
    code: str | None = None  # of a user's env
    others: dict[str, str] = dataclasses.field(default_factory=dict)  # of each other input, by a name for it


def searched_paths(experiment: Experiment) -> list[tuple[str, str]]:
    """The scenario files and data that a search chooses among, each with its key."""

    def paths_in(value: object) -> Iterable[str]:
        if isinstance(value, list):
            return (path for part in value for path in paths_in(part))
        is_stored = isinstance(value, str) and storage.is_uri(value) and not value.startswith("http")
        return [value] if isinstance(value, str) and (is_stored or Path(value).is_absolute()) else []

    space = experiment.search.space
    return [(key, path) for key, dimension in space.items() for path in paths_in(list(dimension.values()))]


def inputs_of(searching: Experiment, variants: Iterable[Experiment], run: Path) -> Inputs:
    """Those on this machine and outside the run. Of `module_folder`, only the modules that have been imported."""
    data, folders = set(), set()
    for key, name in searched_paths(searching):
        is_read = (
            name.lower().endswith(".toml") or key.removeprefix("env_config.") in searching.path_arguments
        )
        data |= {Path(name)} if is_read and not storage.is_uri(name) else set()
    for experiment in (each for variant in variants for each in (variant, variant.live())):
        given = (experiment.env_config.get(key) for key in experiment.path_arguments)
        data |= {Path(value) for value in given if value and not storage.is_uri(value)}
        folders |= {experiment.module_folder} - {None}
    inputs = {path: list(files_in(path)) for path in data}
    for folder in filter(None, folders):
        inputs[folder] = list(dict.fromkeys([*inputs.get(folder, ()), *_imported_from(folder)]))
    return {
        path: files
        for path, files in sorted(inputs.items())
        if files and not path.is_relative_to(run) and not storage.mirror_of(path)
    }


def _imported_from(folder: Path) -> Iterable[Path]:
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in ("rllib_envs", "__main__"):
            spec = getattr(module, "__spec__", None)
            if getattr(spec, "origin", None) == str(folder / f"{name}.py"):
                yield folder / f"{name}.py"
            elif str(folder / name) in (getattr(spec, "submodule_search_locations", None) or ()):
                yield from visible_files(folder / name)


def copy_into(run: Path, inputs: Inputs) -> dict[str, str]:
    """Returns where in the run each one is. A copy that is up to date is left alone."""
    places = {}
    for path, files in inputs.items():
        home = run / FOLDER / hashlib.sha256(str(path).encode()).hexdigest()[:8]
        names = {Path(path.name, file.relative_to(path)): file for file in files}
        with writing(run):
            if not all(_is_same(file, home / name) for name, file in names.items()):
                storage.set_aside(run, [home] if home.exists() else [])
                home.parent.mkdir(exist_ok=True)
                with appearing_whole(home) as unfinished:
                    for name, file in names.items():
                        (unfinished / name).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copyfile(file, unfinished / name)
        places[str(path)] = (home / path.name).relative_to(run).as_posix()
    return places


def _is_same(file: Path, copy: Path) -> bool:
    return copy.is_file() and filecmp.cmp(file, copy, shallow=False)


def copies_in(run: Path, places: Mapping[str, str], only_absent: bool = False) -> dict[str, str]:
    """From each original's path to its copy's, or to the copy's URI."""

    def is_absent(original: Path, copy: Path) -> bool:
        return not all((original / file.relative_to(copy)).exists() for file in files_in(copy))

    return {
        original: str(storage.as_given(run / place))
        for original, place in places.items()
        if not only_absent or is_absent(Path(original), run / place)
    }


def replaced(value: Any, copies: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: replaced(part, copies) for key, part in value.items()}
    if isinstance(value, list):
        return [replaced(part, copies) for part in value]
    return copies.get(str(value), value) if isinstance(value, str | Path) else value
