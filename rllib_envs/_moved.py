"""Where the modules and names of earlier releases are now, so that old imports and pickles keep working."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_PACKAGE = "rllib_envs"

OLDER_OPPONENT_FLAG = "--supplier"
OLDER_CHARTS = "rllib_envs.tasks.negotiation.charts:charts_of"  # draws what runs of version 0.1.0 stored

# From an old package and a new one, to the modules that went from one to the other under the same name.
_REHOUSED = {
    ("", "core"): "compiled lifecycle outcomes streams",
    ("", "utils"): "cache extras files terminal",
    ("", "adapters"): "multi_agent",
    ("", "tasks"): "compression replay",
    (
        "compression",
        "tasks.compression",
    ): "baselines code_env code_rules codecs context_model corpus features "
    "game generated pipelines pool sandbox sandbox.client sandbox.confinement sandbox.server scoring "
    "submissions transforms",
    ("negotiation", "tasks.negotiation"): "baselines bound contracts duel_rules duel_text_env encoding games "
    "language oracle rules scenario table text_env time_based views",
    ("webshop", "tasks.webshop"): "analyzer baselines catalogue features game generated goals indexing pages "
    "products reward session stemmer text_env verl",
    ("replay", "tasks.replay"): "env multi_agent_env",
    (
        "replay",
        "adapters.datasets",
    ): "agreement arguments cells columns dataset minari opening openrl parquet "
    "pickles rllib_episodes rllib_format rllib_steps shards",
    ("rllib", "rllib.compat"): "cluster noise private restoring seeding tensorboard tune_trials",
    ("rllib", "rllib.fast"): "blocks categorical connector fallback learner loss mlp runner",
    ("rllib", "rllib.modules"): "acting candidates targets text",
    ("experiments", "experiments.algorithms"): "text_configs",
    ("experiments", "experiments.cli"): "demo",
    ("experiments", "experiments.evaluation"): "intervals recording",
    ("experiments", "experiments.runs"): "curves",
    ("experiments", "experiments.spec"): "experiment loading sections",
    ("experiments", "experiments.training"): "logs nodes progress search trackers tuning",
}
_OLD_PACKAGES = ("compression", "compression.sandbox", "replay")

# From each old module to those that have its contents.
MODULES = {
    f"{old}.{name}".lstrip("."): f"{new}.{name}"
    for (old, new), names in _REHOUSED.items()
    for name in names.split()
} | {
    "compression.story": "tasks.compression.narration",
    "experiments.arena": "experiments.evaluation.evaluator",
    "experiments.baselines": "experiments.released",
    "experiments.cloning": "experiments.algorithms.offline",
    "experiments.configs": "experiments.algorithms.configs experiments.released callbacks.league",
    "experiments.duels": "experiments.evaluation.cross_playing",
    "experiments.models": "experiments.algorithms.language_models",
    "experiments.play": "experiments.evaluation.playing",
    "experiments.policies": "experiments.evaluation.trained experiments.released rllib.modules.basic",
    "experiments.summaries": "experiments.evaluation.summaries core.episodes",
    "experiments.tables": "experiments.evaluation.printing",
    "experiments.text_play": "experiments.evaluation.text_log",
    "experiments.trials": "experiments.runs.trials experiments.runs.store",
    "faces": "adapters.gym_envs",
    "foreign": "adapters.user_env",
    "game": "core.game core.episodes",
    "negotiation.regimes": "tasks.negotiation.sections",
    "negotiation.story": "tasks.negotiation.narration",
    "openenv.codecs": "openenv.encodings",
    "replay.table": "adapters.datasets.plain_table",
    "rllib.descent": "rllib.fast.sgd",
    "rllib.matchmaking": "tasks.negotiation.matchmaking",
    "rllib.rollout": "rllib.fast.rollout rllib.seating",
    "transcripts": "adapters.episodes",
    "validation": "utils.errors core.settings utils.files",
    "webshop.story": "tasks.webshop.narration",
}

# Names that changed, and those that left a module which is still there.
NAMES = {
    "experiments.evaluation:evaluate": "rllib_envs.experiments:evaluate",
    "experiments.runs:EvaluationFailed": "rllib_envs.experiments:EvaluationFailed",
    "experiments.runs:TrainingFailed": "rllib_envs.experiments:TrainingFailed",
    "experiments.runs:open_run": "rllib_envs.experiments.runs.store:open_run",
    "experiments.training:resume": "rllib_envs.experiments:resume",
    "experiments.training:train": "rllib_envs.experiments:train",
    "experiments.tuning:_Halving": "ray.tune.schedulers:ASHAScheduler",
    "foreign:ForeignEnv": "rllib_envs.adapters.user_env:UserEnv",
    "replay.arguments:ReplayArguments": "rllib_envs.adapters.datasets.arguments:DatasetArguments",
    "rllib.acting:Policy": "rllib_envs.rllib.modules.acting:ModulePolicy",
    "rllib.modules:MaskedModule": "rllib_envs.rllib.modules.basic:MaskedModule",
    "rllib.modules:OrdinalModule": "rllib_envs.rllib.modules.basic:OrdinalModule",
    "rllib.modules:ScriptedModule": "rllib_envs.rllib.modules.basic:ScriptedModule",
    "rllib.offline:ReplayData": "rllib_envs.rllib.offline:DatasetFeed",
}


def older_names(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which finds what it once had."""
    old = module.removeprefix(f"{_PACKAGE}.")

    def find(name: str) -> Any:
        if ref := NAMES.get(f"{old}:{name}"):
            return resolve_name(ref)
        for home in [] if name.startswith("__") or old in _OLD_PACKAGES else MODULES.get(old, "").split():
            if name in (contents := vars(importlib.import_module(f"{_PACKAGE}.{home}"))):
                return contents[name]
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _OldModules(importlib.abc.Loader):
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        package, _dot, old = name.partition(".")
        if package != _PACKAGE or old not in MODULES:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=old in _OLD_PACKAGES)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = older_names(module.__name__)


def install() -> None:
    # First, because an upgrade in place can leave an old package's folder behind, with only its caches.
    finder: Any = _OldModules()
    sys.meta_path.insert(0, finder)
