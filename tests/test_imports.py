"""Imports run one way, wherever in a file they stand."""

import ast
import graphlib
import re
import sys
import tomllib

import pytest
from support import ROOT

from rllib_envs import InputError, registry
from rllib_envs.utils import extras

LAYERS = ["utils", "core", "text", "adapters", "rllib", "grpo", "callbacks", "experiments", "testing"]
EXPERIMENTS = [
    *(
        "errors",
        "console",
        "spec",
        "runs",
        "envs",
        "algorithms",
        "plan",
        "loading",
        "configs",
        "fingerprints",
    ),
    *("evaluation", "reports", "self_play", "training", "bench", "cli"),
]
BELOW_TASKS = {"utils", "core", "text", "adapters"}
RULES = re.compile(
    r"tasks\.(bargaining\.(domains|tactics|opponents)|sourcing\.rules|negotiation\.(\w*rules|contracts|bound|scenario)|compression\.(\w*rules|scoring)|webshop\.(session|reward))"
    r"|core\.(game|outcomes|settings|streams)"
)
NEED_RAY = {
    "adapters.multi_agent",
    "adapters.user_agents",
    "adapters.user_env",
    "tasks.replay.multi_agent_env",
    "registry",
    "text.groups",
}
STARTS_RAY_ON_REQUEST = ("text.groups", "rllib_envs.rllib.compat.cluster")

# Besides the tasks themselves: their callbacks, the demo, the benchmarks, the upgrade of what they stored,
# and the list of modules that the slim distribution refuses.
TASK_CODE = re.compile(
    r"rllib_envs/(tasks/.*|(webshop|negotiation|bargaining)/__init__.py|utils/slim.py)"
    r"|callbacks/(negotiation|bargaining|sourcing|compression|webshop|replay|league|curriculum|duel|__init__).py"
    r"|experiments/(bench/.*|cli/(demo|bench).py|runs/upgrade.py|__init__.py)"
)
TASK_WORDS = re.compile(
    r"(?i:negotiat|bargaining|negmas|sourcing|web_?shop|buyer|supplier|duel(?!ing)|league|curriculum|deal_|time_based|\bshop|\bcorpus|compressor)"
    r"|(?i:\breplay(?![_ ]?buffer))"
    r"|Compression|compression(?!=)"  # a library's argument is not the task
)


def modules(statements=ast.walk):
    for folder in ("rllib_envs", "callbacks", "experiments"):
        for path in (ROOT / folder).rglob("*.py"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("rllib_envs.")
            nodes = list(statements(ast.parse(path.read_text())))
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


def test_no_layer_imports_a_higher_one():
    def is_wrong(name, imported):
        own, other = name.split(".")[0], [*imported.split("."), ""][1]
        if (
            not imported.startswith("rllib_envs.")
            or (name, imported.rpartition(".")[0]) == STARTS_RAY_ON_REQUEST
        ):
            return False
        if own == "tasks":
            return other not in BELOW_TASKS and imported.split(".")[1:3] != name.split(".")[:2]
        if own in ("openenv", "trainers"):
            return other not in {*BELOW_TASKS, "registry", own}
        if own in ("utils", "core") and other not in LAYERS:
            return True
        return own in LAYERS and other in LAYERS and LAYERS.index(other) > LAYERS.index(own)

    assert offenders(is_wrong) == []


def test_the_parts_of_experiments_import_one_way():
    def is_wrong(name, imported):
        own, other = name.split(".")[:2], imported.split(".")[1:3]
        is_inside = own[0] == "experiments" and other[:1] == ["experiments"] and own[1] != "__init__"
        return (
            is_inside and other[1] in EXPERIMENTS and EXPERIMENTS.index(other[1]) > EXPERIMENTS.index(own[1])
        )

    assert {name.split(".")[1] for name in MODULES if name.startswith("experiments.")} == {
        *EXPERIMENTS,
        "__init__",
    }
    assert offenders(is_wrong) == []


def test_any_module_can_be_imported_first():
    def with_packages(name):
        return {".".join(name.split(".")[: end + 1]) for end in range(name.count(".") + 1)}

    at_top = {name.removesuffix(".__init__"): imported for name, imported in modules(lambda tree: tree.body)}
    needs = {name: set() for name in at_top}
    for name, imported in at_top.items():
        for each in imported:
            if each.startswith("rllib_envs."):
                needs[name] |= with_packages(each.removeprefix("rllib_envs.")) - with_packages(name)
    order = list(graphlib.TopologicalSorter(needs).static_order())  # raises, and names any cycle
    assert order.index("experiments.plan") < order.index("experiments.training.train")


def test_no_generic_code_imports_or_names_a_task():
    files = [
        path.relative_to(ROOT).as_posix()
        for folder in ("rllib_envs", "callbacks", "experiments")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".js", ".html", ".css", ".toml")
    ]
    generic = [name for name in files if not TASK_CODE.fullmatch(name)]
    assert len(generic) > 100 and sum(name.endswith(".js") for name in generic) > 3
    named = [
        (name, line.strip())
        for name in generic
        for line in (ROOT / name).read_text().splitlines()
        if TASK_WORDS.search(line) or "rllib_envs.tasks." in line
    ]
    assert named == [
        ("rllib_envs/registry.py", f'"{ref}",') for ref in registry._BUILT_IN if ".tasks." in ref
    ]


def test_rules_know_no_framework_and_tasks_neither_ray_nor_torch():
    def is_wrong(name, imported):
        library, is_low = imported.split(".")[0], name.split(".")[0] not in LAYERS[LAYERS.index("rllib") :]
        heavy = is_low and library in ("ray", "torch") and name not in NEED_RAY
        return heavy or (library == "gymnasium" and RULES.fullmatch(name))

    assert sum(bool(RULES.fullmatch(name)) for name in MODULES) > 10
    assert offenders(is_wrong) == []


def test_only_one_package_reaches_into_ray():
    assert (
        offenders(
            lambda name, imported: re.match(r"ray\b.*\._", imported) and not name.startswith("rllib.compat.")
        )
        == []
    )


def test_private_attributes_of_other_objects_are_used_only_beside_ray():
    """The fast path and our modules subclass RLlib's. Elsewhere, such a name must be one that its own file defines."""
    beside_ray, known = (
        ("rllib/compat", "rllib/fast", "rllib/modules"),
        {"_replace", "_asdict", "_fields", "_exit"},
    )
    others = {"compiled.py": {"_cache", "_index_key"}, "pickles.py": {"_Unpickler"}, "upgrade.py": {"_goals"}}
    others["linear.py"] = {"_linear_pointwise"}  # torch's
    for path in (
        path
        for folder in ("rllib_envs", "callbacks", "experiments")
        for path in (ROOT / folder).rglob("*.py")
    ):
        if not any(part in path.as_posix() for part in beside_ray):
            source = path.read_text()
            used = {
                node.attr
                for node in ast.walk(ast.parse(source))
                if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)
                if ast.unparse(node.value) not in ("self", "cls", "super()")
            }
            defined = set(re.findall(r"(?:def |self\.|^    )(_\w+)", source, re.MULTILINE))
            assert used - defined - known <= others.get(path.name, set()), path


def test_the_base_install_is_what_the_source_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = {"pillow": "PIL", "dm-tree": "tree", "typing-extensions": "typing_extensions"}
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
        "llvmlite",
        "openenv",
        "starlette",
        "uvicorn",
        "pyspiel",
        *("datasets", "gem", "skyrl_gym", "verifiers"),  # which come with the user's trainer
    }  # the four before them come after `require`
    sources = "".join(
        path.read_text() for folder in ("rllib_envs", "experiments") for path in (ROOT / folder).rglob("*.py")
    )
    assert set(re.findall(r'require\("[\w.]+", "(\w+)"\)', sources)) == project[
        "optional-dependencies"
    ].keys() - {"test"}
    with pytest.raises(InputError, match=r"needs absent_library; .* pip install '\.\[hf\]'"):
        extras.require("absent_library", "hf")
