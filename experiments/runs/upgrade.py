"""Turning what earlier releases stored into today's formats. Nothing else knows that they exist.

Files are upgraded in memory as they are read, so a read-only run opens. `on_disk` also rewrites them, for RLlib's
own loaders and before a run is resumed. Both releases of version 0.1.0 wrote format 1, and the first wrote less.
"""

import abc
import contextlib
import dataclasses
import pickle
import pickletools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rllib_envs import registry
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import RETURN, EnvSpec, Metric
from rllib_envs.experiments.spec.identity import digest, episodes_id
from rllib_envs.utils import storage, trust
from rllib_envs.utils.files import replace_file, visible_files, writing
from rllib_envs.utils.terminal import warn

if TYPE_CHECKING:
    from rllib_envs.experiments.runs.store import Record, Run
    from rllib_envs.experiments.spec.experiment import Experiment

_ORIGINALS = Path(storage.SET_ASIDE, "format-1")
_OF_SIZES = "of sizes: "  # marks a fingerprint of the first release, which did not cover all of the content
# Each env that has gone, with the one that has taken its place.
_ENVS = {"CompressionCode-v0": "CompressionCode-v1"}

# Modules that checkpoints name, each with where its contents are now.
_MODULES = {
    "negotiation.baselines": "tasks.negotiation.baselines",
    "rllib.candidates": "rllib.modules.candidates",
    "rllib.connector": "rllib.fast.connector",
    "rllib.learner": "rllib.fast.learner",
    "rllib.matchmaking": "tasks.negotiation.matchmaking",
    "rllib.modules": "rllib.modules.basic",
    "rllib.restoring": "rllib.compat.restoring",
    "rllib.rollout": "rllib.policy_mapping",
    "rllib.runner": "rllib.fast.runner",
    "rllib.seating": "rllib.policy_mapping",
    "rllib.seeding": "rllib.compat.seeding",
    "rllib.targets": "rllib.modules.targets",
    "rllib.text": "rllib.modules.text",
    "rllib.tune_trials": "rllib.compat.tune_trials",
    "rllib.compat.reuse": "rllib.compat.tune_trials",
}
# Classes and functions that have changed their name or their form, in whichever module of ours.
_NAMES = {
    **dict.fromkeys(
        ("Scenario", "Issue", "NamedIssue", "ColumnNames", "ActionMap"), f"{__name__}:StoredTable"
    ),
    **dict.fromkeys(("ForeignEnv", "UserEnv"), "rllib_envs.adapters.user_env:FlatEnv"),
    "UserAgents": "rllib_envs.adapters.user_agents:FlatMultiAgentEnv",
    "SpaceMap": f"{__name__}:StoredSpaceMap",
    "Duel": f"{__name__}:StoredDuel",
    "ReplayData": "rllib_envs.rllib.offline:DatasetFeed",
    "step_aside_for_subclasses": "rllib_envs.rllib.fast.runner:fall_back_for_subclasses",
    "_Halving": "ray.tune.schedulers:ASHAScheduler",
}


class StoredTable(dict[str, Any]):
    """Unpickles what was an object as the plain table that stands for it now."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        given = state.get("__pydantic_fields_set__")
        self.update(state if given is None else {name: state["__dict__"][name] for name in given})


class StoredSpaceMap(StoredTable):
    def __setstate__(self, state: dict[str, Any]) -> None:
        actions = {name: state["actions"][name] for name in ("space", "sizes", "is_joint")}
        self.update({name: state[name] for name in ("images", "frames", "needs_mask", "left_out")})
        self.update(version=2, inputs=state["_parts"], mask_size=state["_tail"])
        self["actions"] = actions | {"env_space": state["actions"]["own"]}


class StoredDuel(abc.ABC):  # noqa: B024, since it has to be laid out as a game is
    """A scripted opponent held a whole game, for its terms alone. This becomes today's game with those terms."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        game = registry.spec_of("NegotiationDuel-v0").make_game({"task": state["scenario"]}, state["size"])
        self.__class__, self.__dict__ = type(game), vars(game)  # type: ignore[assignment]


def pickled(content: bytes) -> bytes:
    """Rewrites the names in a pickle, without loading it."""
    if b"rllib_envs" not in content:
        return content
    try:
        operations = list(pickletools.genops(content))
    except ValueError:  # it is damaged, which its reader will say
        return content
    parts, pushed, memo, is_changed = list[bytes](), list[Any](), dict[int, Any](), False
    ends = [*(start for *_, start in operations[1:]), None]
    for (operation, argument, start), end in zip(operations, ends, strict=True):
        part = content[start:end]
        if operation.name == "FRAME":  # its length would be wrong, and frames are optional
            continue
        if operation.name == "STACK_GLOBAL" and (new := _renamed(*pushed[-2:])):
            texts = (pickle.SHORT_BINUNICODE + bytes([len(text)]) + text for text in new.encode().split(b":"))
            part, is_changed = b"".join([pickle.POP * 2, *texts, part]), True
        if operation.name == "MEMOIZE":
            memo[len(memo)] = pushed[-1] if pushed else None
        else:
            pushed = [*pushed[-1:], memo.get(argument) if operation.name.endswith("GET") else argument]  # type: ignore[arg-type]
        parts.append(part)
    return b"".join(parts) if is_changed else content


def _renamed(module: object = None, name: object = None) -> str | None:
    if not (isinstance(module, str) and isinstance(name, str) and module.startswith("rllib_envs.")):
        return None
    home = _MODULES.get(module.removeprefix("rllib_envs."))
    return _NAMES.get(name) or (home and f"rllib_envs.{home}:{name}")


def _current_env(env: str, arguments: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    if env not in _ENVS:
        return env, dict(arguments)
    return _ENVS[env], {
        key: value for key, value in arguments.items() if (key, value) != ("scoring", "holdout")
    }


def run_record(record: "Record") -> "Record":
    if record["version"] > 1:
        return record
    experiment, data = dict(record["experiment"]), record["fingerprint"]
    experiment["env"], experiment["env_config"] = _current_env(experiment["env"], experiment["env_config"])
    if experiment.get("league"):  # it met no simulated suppliers, and must not when it is resumed
        experiment["league"] = experiment["league"] | {"suppliers": ["agent"]}
    spec = registry.find_spec(experiment["env"]) or EnvSpec(id=experiment["env"])
    if "spec" not in record:  # the first release
        data = data and _OF_SIZES + data
        if spec.env:  # it accepted these, and ignored them
            idle = spec.settings.parse(experiment["env_config"], "run.json").idle_arguments()
            experiment["env_config"] = {k: v for k, v in experiment["env_config"].items() if k not in idle}
        if not spec.game and not spec.is_text:
            experiment["flatten"] = True
        if headline := experiment.get("headline"):
            spec = dataclasses.replace(spec, metrics=tuple(dict.fromkeys([Metric(headline), *spec.metrics])))
    played = registry.find_spec(live := experiment.get("live_env") or experiment["env"])
    arguments = experiment["live_env_config" if experiment.get("live_env") else "env_config"]
    arguments = {
        **(played.final_arguments if played else {}),
        **{k: arguments[k] for k in arguments.keys() - {"split"}},
    }
    if played and played.offline:
        arguments["split"] = "test"
    limit, opponent = experiment.get("max_episode_steps"), experiment["training"].get("opponent")
    known = None if experiment.get("live_env") else data
    others = {
        name: each
        for name, each in record.get("other_inputs", {}).items()
        if each != f"{derive_seed(None):016x}"
    }
    return {key: record[key] for key in ("seeds", "libraries") if key in record} | {
        "version": 2,
        "experiment": experiment,
        "spec": spec.as_stored() | record.get("spec", {}),
        "fingerprints": {"data": data, "others": others},
        "episodes_id": episodes_id(live, arguments, experiment.get("env_paths", []), known, limit, opponent),
    }


def record(name: str, stored: "Record", run: "Run") -> "Record":
    """Any of a run's JSON files."""
    if stored["version"] > 1:
        return stored
    if name == "run":
        return run_record(stored)
    if name == "evaluation":
        stored = _evaluation(stored, run)
    elif name == "episodes" and "charts" not in stored:
        stored = stored | {"charts": _charts(stored, run.read("evaluation"))}
    elif name == "cross_play":
        stored = {"seats": list(run.spec.roles), "payoff": next(iter(run.spec.roles.values()), None)} | stored
    return stored | {"version": 2}


def _evaluation(stored: "Record", run: "Run") -> "Record":
    from rllib_envs.experiments.runs.trials import best_score  # which reads pickles through this module

    known = {metric.name: metric for spec in registry.specs().values() for metric in spec.metrics}
    labels = [dataclasses.asdict(known.get(name, Metric(name))) for name in stored["shown"]]
    defaults: Record = {
        "labels": labels,
        "ranges": {},
        "optimum": None,
        "unscored_episodes": 0,
        "failures": {},
    }
    upgraded: Record = defaults | stored | {"episodes_id": run.episodes_id}
    upgraded["env"], upgraded["env_config"] = _current_env(stored["env"], stored["env_config"])
    for row in (*upgraded["trials"], *upgraded["baselines"].values()):
        row.setdefault("counts", {})
    for row in upgraded["trials"]:
        searched = {
            key: v for key, v in row.get("settings", {}).items() if key.lower().startswith("env_config")
        }
        row.setdefault("trial", f"seed-{row['seed']}")
        row["episodes_id"] = digest(run.episodes_id, searched) if searched else run.episodes_id
    for variant in upgraded.get("variants", ()):  # an env with no outcome was given no score
        if any(trial.checkpoints() for trial in run.trials_of(variant["variant"])):
            variant["validation_score"] = best_score(run.trials_of(variant["variant"]))
    return upgraded


def _charts(episodes: "Record", evaluation: "Record | None") -> list["Record"]:
    from rllib_envs.core.charts import ChartData

    charts = resolve_name("rllib_envs.tasks.negotiation.charts:charts_of")(episodes)
    if evaluation and (spec := registry.find_spec(evaluation["env"])) and spec.charts:
        rows = {evaluation["algorithm"]: evaluation["over_seeds"], **evaluation["baselines"]}
        charts += spec.load(spec.charts)(ChartData({}, {name: row["metrics"] for name, row in rows.items()}))
    return [dataclasses.asdict(chart) for chart in charts]


def transcript(line: "Record") -> "Record":
    """One line of an evaluation's file. It has no identities, so its description alone tells it from others."""
    if line["version"] > 1 or not (about := line.get("evaluation")):
        return line
    env, arguments = _current_env(about["env"], about.get("env_config", {}))
    labels = (
        [] if registry.find_spec(env) else [dataclasses.asdict(Metric(next(iter(line["outcome"]), RETURN)))]
    )
    # The first release drew every episode from its seed.
    current = {"env": env, "env_config": arguments} | ({} if "data" in about else {"is_ordered": False})
    if env == "CompressionCode-v1" and arguments.get("scoring") != "reference":
        current["data"] = "scored while removing a container still paid"  # so that it is never added to
    elif (spec := registry.find_spec(env)) and not registry.is_built_in(registry.task_of(spec)):
        current["data"] = "played from seeds beyond 32 bits"  # likewise
    elif env == "WebShopText-v0":
        if "split_by" not in arguments:  # as `--set env_config.split_by=goal` now has it
            current["env_config"] = {
                "split_by": "goal",
                "hold_out": arguments.get("split") != "train",
            } | arguments
        if not arguments.get(
            "data"
        ):  # the generated catalogue's fingerprint has changed, and its scores have not
            about = {key: value for key, value in about.items() if key != "data"}
    return {"labels": labels} | line | {"evaluation": about | current}


def is_same_data(fingerprint: str, experiment: "Experiment") -> bool:
    """Whether a fingerprint that is not today's is what an earlier release would take of this data."""
    if not fingerprint.startswith(_OF_SIZES):
        return experiment.declared.task == "webshop" and fingerprint == _with_css_colors(experiment)
    from rllib_envs.adapters.datasets.opening import open_dataset

    spec, stored = experiment.declared, fingerprint.removeprefix(_OF_SIZES)
    if spec.game:
        game: Any = spec.make_game(experiment.env_config, 1)
        if spec.task != "webshop":
            return bool(stored == game.fingerprint())
        arrays = game._goals.catalogue.arrays
        return stored == f"{derive_seed(*(arrays[name].tobytes() for name in ('ends', 'low_prices'))):016x}"
    arguments: Any = spec.parse(experiment.env_config)
    path = arguments.dataset_path
    every = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    visible = list(visible_files(path)) if path.is_dir() else [path]
    holding = [
        file for file in visible if file.suffix.lower() in (".parquet", ".pq", ".hdf5", ".arrow", ".json")
    ]
    sizes = ([(file.name, file.stat().st_size) for file in files] for files in (every, visible, holding))
    if (is_same := stored in (f"{derive_seed(each):016x}" for each in sizes)) and open_dataset(
        arguments
    ).agents > 1:
        warn(
            "this run divided its dataset by agent, and not by episode, so its test split may hold what it trained on."
        )
    return is_same


def _with_css_colors(experiment: "Experiment") -> str:
    """The second release took Pillow's colour names where a catalogue had no list of its own."""
    from PIL import ImageColor

    arguments: Any = experiment.declared.parse(experiment.env_config)
    content = arguments.load_goals().catalogue.arrays["digest"].tobytes()
    return f"{derive_seed(content, tuple(sorted(ImageColor.colormap))):016x}"


def on_disk(folder: Path, run: "Run | None") -> int:
    """Rewrites a run, a Tune folder or a checkpoint, and returns how many files changed. The caller holds a lock.

    Each original is first copied to `set-aside/format-1`, and each file is replaced in one step. Every reader takes
    any mixture of old files and new, so a kill loses nothing, and doing it again finishes the job.
    """
    from rllib_envs.experiments.runs import checkpoints  # which reads pickles through this module

    files = [
        path for path in visible_files(folder) if storage.SET_ASIDE not in path.relative_to(folder).parts
    ]
    homes = {path.parent for path in files if path.name == "rllib_checkpoint.json"}
    count = 0
    for home in sorted(homes):
        if not (new := _rewritten(path for path in files if path.is_relative_to(home))):
            continue
        manifest, iteration = home / checkpoints.MANIFEST, checkpoints.iteration_of(home)
        if iteration is None:  # a new manifest would pass it off as whole
            continue
        is_trusted, is_listed = checkpoints.is_trusted(home), manifest.is_file()
        _keep_originals(folder, [*new, manifest] if is_listed else new)
        if is_listed:
            checkpoints.write_manifest(home, iteration, leaving_out=frozenset(new))
        count += _replace(new)
        if is_listed:
            checkpoints.write_manifest(home, iteration)
        if is_trusted:
            checkpoints.remember(home)
    new = _rewritten(path for path in files if not homes.intersection(path.parents))
    _keep_originals(folder, new)
    count += _replace(new)
    for home in homes if trust.is_trusting() else ():
        checkpoints.remember(home)
    if run and trust.is_trusting():
        run.adopt()
    for name in ("evaluation", "episodes", "cross_play", "run") if run else ():
        path = folder / f"{name}.json"
        if run and path.is_file() and re.match(rb'\{\s*"version": 1\b', path.read_bytes()):
            _keep_originals(folder, [path])
            run.write(name, run.read(name) or {})
            count += 1
    if count:
        storage.publish(folder)
    return count


def _rewritten(paths: Iterable[Path]) -> dict[Path, bytes]:
    """Gives the new content of those that change. Tune's snapshot holds pickles as hexadecimal text."""

    def in_text(match: re.Match[bytes]) -> bytes:
        with contextlib.suppress(ValueError):
            return pickled(bytes.fromhex(match[0].decode())).hex().encode()
        return match[0]

    changed: dict[Path, bytes] = {}
    for path in paths:
        if path.suffix == ".pkl" or path.name.startswith("experiment_state-"):
            old = path.read_bytes()
            new = pickled(old) if path.suffix == ".pkl" else re.sub(rb'(?<=")800[45][0-9a-f]+', in_text, old)
            changed |= {} if new == old else {path: new}
    return changed


def _keep_originals(folder: Path, paths: Iterable[Path]) -> None:
    for path in paths:
        if not (kept := folder / _ORIGINALS / path.relative_to(folder)).exists():
            with writing(kept):
                kept.parent.mkdir(parents=True, exist_ok=True)
            replace_file(kept, path.read_bytes())


def _replace(contents: Mapping[Path, bytes]) -> int:
    for path, content in contents.items():
        replace_file(path, content)
    return len(contents)
