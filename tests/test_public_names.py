"""What programs may rely on. `python tests/test_public_names.py` pins new names, and never drops one."""

import importlib
import inspect
import pickle
import re
import shutil
import tempfile
from pathlib import Path

import typer
from ray import cloudpickle
from ray.rllib.algorithms.ppo import PPOConfig
from rllib_support import config_of
from support import ROOT, STORED, experiment_keys, names_pickled_in, write_corpus
from test_conformance import arguments_for

import rllib_envs
from rllib_envs.core.outcomes import Tally
from rllib_envs.experiments import add_duel_policies, cli, scripted_opponent, text_config
from rllib_envs.experiments.algorithms.configs import metrics_callback
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.runs import upgrade
from rllib_envs.experiments.spec import sections
from rllib_envs.grpo.settings import Model, Training
from rllib_envs.openenv.guard import ROUTES
from rllib_envs.registry import presets, specs
from rllib_envs.rllib.compat.tune_trials import PlannedTrials
from rllib_envs.tasks.negotiation.scenario import Scenario
from rllib_envs.tasks.negotiation.sections import CurriculumSettings, LeagueSettings

PINNED = ROOT / "tests/stored/public-names.txt"
PACKAGES = (
    "",
    ".bargaining",
    ".callbacks",
    ".experiments",
    ".grpo",
    ".negotiation",
    ".openenv",
    ".testing",
    ".text",
    ".trainers",
    ".webshop",
)
SETTINGS = (Model, Training, Scenario, ModelSettings, sections.Evaluating, sections.Stopping, sections.Search)


def python_names():
    for package in (importlib.import_module(f"rllib_envs{suffix}") for suffix in PACKAGES):
        for name in package.__all__:
            yield f"python {package.__name__}.{name}"
            value = getattr(package, name)
            function = vars(value).get("__init__") if inspect.isclass(value) else value
            for place, each in enumerate(
                inspect.signature(function).parameters.values() if callable(function) else ()
            ):
                position = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" at {place}"
                optional = " optional" if each.default is not each.empty else ""
                yield f"python {package.__name__}.{name}: {each.name}{position}{optional}"


def flags(command, path):
    yield from (f"command {path}: {flag}" for parameter in command.params for flag in parameter.opts)
    for name, child in getattr(command, "commands", {}).items():
        yield f"command {path} {name}"
        yield from flags(child, f"{path} {name}")


def env_names(corpus):
    for env_id, spec in specs().items():
        yield from (f"env {env_id}: {name}" for name in spec.settings.model_fields)
        yield from (f"baseline {env_id}: {name}" for name in spec.load_baselines())
        more = {"regret": True} if env_id == "Compression-v0" else {}
        metrics = Tally(
            rllib_envs.make(env_id, **arguments_for(env_id, corpus), **more).outcome_schema
        ).metrics()
        metrics_callback(spec)().extend(metrics)
        yield from (f"metric {env_id}: {spec.task}/{key}" for key in metrics)


def pickled_names():
    """From every kind of config, since a checkpoint holds its config and a run holds Tune's."""
    dataset = {
        "env_config.dataset_path": ROOT / "tests/golden/steps.csv",
        "env_config.columns.reward": "reward",
    }
    local = {"transcripts": True, "learners.num_gpus_per_learner": 0}
    experiments = [load_experiment(name, dataset if "replay" in name else local) for name in presets()]
    experiments += [
        load_experiment(name, {"algorithm": algorithm})
        for name in ("negotiation-duel", "negotiation-curriculum", "webshop", "CartPole-v1")
        for algorithm in ("PPO", "APPO", "IMPALA")
    ]
    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(STORED / "run.tar.xz", folder)
        configs = [
            *map(
                config_of,
                [*experiments, load_experiment("negotiation-multi", {"start_from": f"{folder}/run"})],
            )
        ]
    configs.append(add_duel_policies(PPOConfig()))
    configs += [text_config(env_id, list) for env_id in ("NegotiationText-v0", "NegotiationDuelText-v0")]
    kept = [*configs, *map(scripted_opponent, ("buyer", "supplier")), PlannedTrials(iter(()))]
    return names_pickled_in(cloudpickle.dumps(kept))


def public_names(corpus):
    models = (*SETTINGS, CurriculumSettings, LeagueSettings)
    return {
        *python_names(),
        *flags(typer.main.get_command(cli.app), "rllib-envs"),
        *env_names(corpus),
        *pickled_names(),
        *(f"setting {model.__name__}: {name}" for model in models for name in model.model_fields),
        *(f"setting Experiment: {name}" for name in experiment_keys()),
        *(f"preset {name}" for name in presets()),
        *(f"route {route}" for route in ROUTES),
    }


def test_nothing_pinned_is_gone_and_nothing_new_is_unpinned(corpus):
    pinned, now = set(PINNED.read_text().splitlines()), public_names(corpus)
    assert [line for line in sorted(pinned - now) if not line.startswith("pickled")] == [], (
        "a released name cannot be removed or changed"
    )
    assert sorted(now - pinned) == [], "run: python tests/test_public_names.py"


def test_public_docstrings_explain_every_parameter():
    unexplained = []
    for package in (importlib.import_module(f"rllib_envs{suffix}") for suffix in PACKAGES):
        for name in package.__all__:
            if callable(value := getattr(package, name)):
                function = vars(value).get("__init__") if inspect.isclass(value) else value
                is_own = callable(function) and not getattr(value, "_is_protocol", False)
                parameters = {*inspect.signature(function).parameters} - {"self", "task"} if is_own else set()
                explained = re.findall(r"^ +\**(\w+): \S", value.__doc__ or "", re.MULTILINE)
                unexplained += [f"{name}: {each}" for each in sorted(parameters - {*explained})]
                unexplained += [name] * (not value.__doc__)
    assert unexplained == []


def test_what_checkpoints_name_can_still_be_loaded():
    names = [
        line.split()[1].split(":") for line in PINNED.read_text().splitlines() if line.startswith("pickled")
    ]
    assert len(names) > 20
    for module, name in names:
        texts = b"".join(
            pickle.SHORT_BINUNICODE + bytes([len(text)]) + text.encode() for text in (module, name)
        )
        assert callable(
            pickle.loads(upgrade.pickled(pickle.PROTO + b"\4" + texts + pickle.STACK_GLOBAL + pickle.STOP))
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        names = public_names(write_corpus(Path(folder))) | set(PINNED.read_text().splitlines())
    PINNED.write_text("\n".join(sorted(names)) + "\n")
