"""What keeps the slim distribution whole. `.ci/trainers` also type-checks and runs it on Python 3.10."""

import ast
import re
import sys
import tomllib

from support import ROOT
from test_imports import MODULES

from rllib_envs.utils.slim import FULL_ONLY, is_full_only

SLIM, FULL = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text()) for folder in ("slim", "."))
SLIM_MODULES = {name: imports for name, imports in MODULES.items() if not is_full_only(f"rllib_envs.{name}")}
# Each of these comes after `require_full`, or is the trainer that the module adapts.
ON_REQUEST = {
    "__main__": {"rllib_envs.experiments"},
    "registry": {"ray"},
    "text.groups": {"ray", "rllib_envs.rllib"},
    "utils.storage": {"pyarrow"},
    "openenv.__init__": {"rllib_envs.openenv"},
    "tasks.compression.sandbox.server": {"confinement"},  # the script beside it
    "trainers.gem": {"gem"},
    "trainers.skyrl": {"skyrl_gym"},
    "trainers.trl": {"datasets"},
    "trainers.verifiers": {"verifiers"},
}
NEWER_THAN_3_10 = re.compile(
    r"tomllib\b|typing\.(Self|NotRequired|Required|Never|Unpack|LiteralString|assert_\w+)$|enum\.StrEnum|datetime\.UTC"
)


def names_of(project):
    return {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in project["project"]["dependencies"]}


def test_slim_code_imports_what_slim_installs_and_nothing_else():
    beyond, libraries = {}, set()
    for name, imports in SLIM_MODULES.items():
        for imported in imports:
            library = imported.split(".")[0]
            libraries.add(library)
            if is_full_only(imported) or NEWER_THAN_3_10.match(imported):
                beyond.setdefault(name, set()).add(".".join(imported.split(".")[:2]))
            elif library not in {*sys.stdlib_module_names, *names_of(SLIM), "rllib_envs"}:
                beyond.setdefault(name, set()).add(library)
    assert beyond == ON_REQUEST and len(SLIM_MODULES) > 100
    assert names_of(SLIM) <= libraries & names_of(FULL)
    assert all(any(f"{name}.".startswith(f"{each}.") for name in MODULES) for each in FULL_ONLY)


def test_possessive_patterns_are_left_to_the_regex_library():
    """`re` has them only from Python 3.11."""
    users = set()
    for name in SLIM_MODULES:
        tree = ast.parse((ROOT / "rllib_envs" / f"{name.replace('.', '/')}.py").read_text())
        texts = (node.value for node in ast.walk(tree) if isinstance(getattr(node, "value", None), str))
        if "re" in MODULES[name] or "regex" in MODULES[name]:
            without_sets = (re.sub(r"\\.|\[(?:\\.|[^\]\\])+\]", "x", text) for text in texts)
            users |= {name for text in without_sets if re.search(r"[*+?}]\+|\(\?>", text)}
    assert "text.answers" in users and all("regex" in MODULES[name] for name in users), users


def test_both_distributions_have_one_version_and_the_same_data():
    assert SLIM["project"]["version"] == FULL["project"]["version"]
    assert SLIM["tool"]["setuptools"]["package-data"] == FULL["tool"]["setuptools"]["package-data"]
