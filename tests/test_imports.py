"""Imports run one way, wherever in a file they stand."""

import ast
import re
import sys
import tomllib

import pytest
from support import ROOT

from rllib_envs import InputError
from rllib_envs.utils import extras

TASKS = ("negotiation", "compression", "webshop", "replay", "openenv")
LAYERS = {"experiments": 4, "callbacks": 3, "rllib": 2, **dict.fromkeys(TASKS, 1)}  # what tasks share is 0
RULES = re.compile(
    r"negotiation\.(\w*rules|contracts|bound|scenario)|compression\.(\w*rules|scoring)|webshop\.(session|reward)"
    r"|validation|outcomes|streams"  # which rules import
)
FACES_OF_RLLIB = {"multi_agent", "replay.multi_agent_env", "registry", "text.groups"}
STARTS_RAY_ON_REQUEST = ("text.groups", "rllib_envs.rllib.compat.cluster")


def modules():
    for folder in ("rllib_envs", "callbacks", "experiments"):
        for path in (ROOT / folder).rglob("*.py"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("rllib_envs.")
            nodes = list(ast.walk(ast.parse(path.read_text())))
            plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
            named = [
                f"{n.module}.{alias.name}"
                for n in nodes
                if isinstance(n, ast.ImportFrom)
                for alias in n.names
            ]
            yield name, plain + named


MODULES = dict(modules())


def offenders(is_wrong):
    assert len(MODULES) > 100
    return [(name, each) for name, imported in MODULES.items() for each in imported if is_wrong(name, each)]


def test_no_layer_imports_a_higher_one_or_another_task():
    def is_wrong(name, imported):
        if (
            not imported.startswith("rllib_envs.")
            or (name, imported.rpartition(".")[0]) == STARTS_RAY_ON_REQUEST
        ):
            return False
        own, other = name.split(".")[0], imported.split(".")[1]
        return own != other and LAYERS.get(other, -1) >= LAYERS.get(own, 0)

    assert offenders(is_wrong) == []


def test_rules_know_no_framework_and_tasks_neither_ray_nor_torch():
    def is_wrong(name, imported):
        library, is_low = imported.split(".")[0], LAYERS.get(name.split(".")[0], 0) < 2
        heavy = is_low and library in ("ray", "torch") and name not in FACES_OF_RLLIB
        return heavy or (library == "gymnasium" and RULES.fullmatch(name))

    assert offenders(is_wrong) == []


def test_only_one_package_reaches_into_ray():
    assert (
        offenders(lambda name, imported: re.match(r"ray\b.*\._", imported) and not name.startswith("rllib."))
        == []
    )


def test_the_base_install_is_what_the_source_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = {"pillow": "PIL", "dm-tree": "tree"}
    declared = {
        names.get(name, name) for name in (re.match(r"[\w-]+", each)[0] for each in project["dependencies"])
    }
    imported = {each.split(".")[0] for all_ in MODULES.values() for each in all_} - {
        *sys.stdlib_module_names,
        "rllib_envs",
        "confinement",  # the fork server runs as a script, beside it
    }
    assert declared - imported == {"plotly", "msgpack-numpy"}  # one is read as a file, and the other by RLlib
    assert imported - declared == {
        "pydantic_core",
        "openenv",
        "starlette",
        "uvicorn",
        "pyspiel",
    }  # the last four after `require`
    sources = "".join(
        path.read_text() for folder in ("rllib_envs", "experiments") for path in (ROOT / folder).rglob("*.py")
    )
    assert set(re.findall(r'require\("[\w.]+", "(\w+)"\)', sources)) == project[
        "optional-dependencies"
    ].keys() - {"test"}
    with pytest.raises(InputError, match=r"needs absent_library; .* pip install '\.\[hf\]'"):
        extras.require("absent_library", "hf")
