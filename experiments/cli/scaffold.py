"""Writing a new task's package from the template, in which the task is called `my-task`."""

import dataclasses
import importlib.util
import keyword
import os
import re
from pathlib import Path

import gymnasium as gym

from rllib_envs import registry
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import is_clutter, writing

_TEMPLATE = Path(__file__).with_name("template")
_DESTINATIONS = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "init.py": "my_task/__init__.py",
    "task.py": "my_task/task.py",
    "rules.py": "my_task/rules.py",
    "baselines.py": "my_task/baselines.py",
    "charts.py": "my_task/charts.py",
    "preset.toml": "my_task/presets/my-task.toml",
    "test.py": "tests/test_my_task.py",
}
_PLACEHOLDERS = re.compile("my-task|my_task|MyTask")


@dataclasses.dataclass(frozen=True)
class Names:
    preset: str
    package: str
    title: str

    @classmethod
    def of(cls, name: str) -> "Names":
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name) or len(name) > 40:
            raise InputError(
                f"a task's name is up to 40 letters, digits and hyphens, such as house-sale, not {name!r}"
            )
        words = re.split("[-_]", name)
        names = cls(name.lower(), "_".join(words).lower(), "".join(w[0].upper() + w[1:] for w in words))
        if (
            names.package in registry.tasks()
            or names.preset in registry.presets()
            or names.env_id in gym.registry
        ):
            raise InputError(f"{name} is the name of an installed task, preset or env; choose another")
        module = importlib.util.find_spec(names.package)
        if keyword.iskeyword(names.package) or names.package == "tests" or (module and module.origin):
            raise InputError(
                f"{names.package} is a Python keyword or an installed module; choose another name"
            )
        return names

    @property
    def env_id(self) -> str:
        return f"{self.title}-v0"

    def filled(self, text: str) -> str:
        own = {"my-task": self.preset, "my_task": self.package, "MyTask": self.title}
        return _PLACEHOLDERS.sub(lambda match: own[match[0]], text)


def write_package(names: Names, out: Source) -> Path:
    folder = Path(out).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or not all(map(is_clutter, os.listdir(folder)))):
        raise InputError(f"{folder} already exists, and nothing is overwritten; choose another --out")
    with writing(folder):
        for source, destination in _DESTINATIONS.items():
            path = folder / names.filled(destination)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (_TEMPLATE / f"{source}.in").read_text(encoding="utf-8")
            path.write_text(names.filled(text), encoding="utf-8")
    return folder
