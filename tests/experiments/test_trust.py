"""Opening a run executes nothing from it."""

import json
import os
import pickle
import shutil
import sys

import pytest
from ray import cloudpickle
from typer.testing import CliRunner

from rllib_envs import InputError
from rllib_envs.experiments import cli, evaluate, load_policy, resume
from rllib_envs.experiments.runs import pickles
from rllib_envs.utils.trust import Untrusted


class Crafted:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return os.mkdir, (str(self.mark),)


@pytest.fixture
def run(released, tmp_path):
    run = shutil.copytree(released("14f46be") / "single", tmp_path / "run")
    for manifest in run.glob("seed-0/*/manifest.json"):  # whoever crafts a run can write its digests too
        manifest.unlink()
    return run


def open_by_every_route(run, tmp_path):
    """Gives each route's refusal, or None."""
    commands = [
        ["eval", "--episodes=2"],
        ["show"],
        ["report"],
        ["export", f"--out={tmp_path}/out"],
        ["advise"],
    ]
    errors = [
        CliRunner().invoke(cli.app, [name, str(run), *rest], input="quit\n").exception
        for name, *rest in commands
    ]
    try:
        load_policy(run)
    except InputError as error:
        errors.append(error)
    assert all(error is None or isinstance(error, InputError) for error in errors), errors
    return errors


@pytest.mark.parametrize(
    "name",
    [
        "algorithm_state.pkl",
        "class_and_ctor_args.pkl",
        "learner_group/learner/rl_module/class_and_ctor_args.pkl",
        "learner_group/learner/rl_module/default_policy/class_and_ctor_args.pkl",
        "learner_group/learner/rl_module/default_policy/module_state.pkl",
    ],
)
def test_a_crafted_pickle_runs_nothing(name, run, tmp_path):
    for checkpoint in run.glob("seed-0/checkpoint_*"):
        (checkpoint / name).write_bytes(pickle.dumps(Crafted(tmp_path / "ran")))
    assert open_by_every_route(run, tmp_path)[0]
    assert not (tmp_path / "ran").exists()


def test_a_state_that_would_run_code_is_not_resumed(run, tmp_path):
    for path in run.glob("seed-0/checkpoint_*/learner_group/learner/state.pkl"):
        path.write_bytes(pickle.dumps({"optimizer": Crafted(tmp_path / "ran")}))
    with pytest.raises(Untrusted, match="posix:mkdir"):
        resume(run, steps=40_000, quiet=True)
    assert not (tmp_path / "ran").exists()


def test_only_harmless_things_in_a_pickle_are_real(tmp_path):
    mark, path = tmp_path / "ran", tmp_path / "state.pkl"
    payloads = [
        cloudpickle.dumps(lambda: mark.mkdir()),
        f"cbuiltins\neval\n(V__import__('os').mkdir('{mark}')\ntR.".encode(),
        f"(V{mark}\nios\nmkdir\n.".encode(),
        f"cpathlib\nPosixPath.mkdir\n(cpathlib\nPosixPath\n(V{mark}\ntRtR.".encode(),
        f"crllib_envs.utils.files\nos.mkdir\n(V{mark}\ntR.".encode(),
        f"crllib_envs.utils.imports\nimport_named\n(Vos:mkdir\ntR(V{mark}\ntR.".encode(),
    ]
    for payload in payloads:
        path.write_bytes(payload)
        with pytest.raises(Untrusted):
            pickles.read(path, lambda: False)
    assert not mark.exists()


@pytest.mark.parametrize(
    "naming",
    [
        {"env": "inside:Env", "env_config": {}},
        {"wrappers": ["inside:wrapper"]},
        {"live_env": "inside:Env"},
        {"env": "OpenEnv-v0", "env_config": {"env_class": "inside:Env"}},
    ],
)
def test_a_module_inside_a_run_is_not_imported(naming, run, tmp_path):
    (run / "inside.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (run / "onnx.py").write_text("import inside")  # nor is the folder looked in for a library
    record = json.loads((run / "run.json").read_text())
    record["experiment"] |= naming | {"module_folder": str(run)}
    (run / "run.json").write_text(json.dumps(record))
    open_by_every_route(run, tmp_path)
    assert not (tmp_path / "ran").exists() and str(run) not in sys.path


def test_someone_elses_code_is_named_and_runs_once_it_is_trusted(released, tmp_path):
    run = shutil.copytree(released("14f46be") / "guess", tmp_path / "run")
    (run / "run.json").write_text(
        (run / "run.json").read_text() + " "
    )  # so that no other test has trusted it
    with pytest.raises(Untrusted, match=r"would run guessing:\w+.*--trust"):
        evaluate(run)
    assert evaluate(run, trust=True)["trials"]
    with pytest.raises(Untrusted):
        evaluate(run)
    assert CliRunner().invoke(cli.app, ["upgrade", str(run), "--trust"]).exit_code == 0
    assert evaluate(run)["trials"]
    (run / "run.json").write_text((run / "run.json").read_text().replace("guessing:", "os:"))
    with pytest.raises(Untrusted):
        evaluate(run)
