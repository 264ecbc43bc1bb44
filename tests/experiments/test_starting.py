"""What happens between the command and its first result, and on machines that are not like this one."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import support
from rich.console import Console
from support import PROGRAM, ROOT, Countdown, private_mounts, python, results_of, wait_for

from rllib_envs import InputError, registry
from rllib_envs.experiments import TrainingFailed, baseline, console, resume, train
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import algorithm_class

SMALL = {"evaluation.episodes": 100, "evaluation.final_episodes": 100}
MISTAKES = """
import sys
from rllib_envs.experiments import train
for overrides in ({"training.gama": 1}, {"model.fcnet_hidens": [8]}, {"env_runners.num_env_runner": 1}):
    try:
        train("negotiation-single", overrides=overrides, quiet=True)
    except ValueError as error:
        print(error)
print({"ray", "torch"} & set(sys.modules))
"""


def test_a_misspelt_setting_is_refused_before_ray_and_torch_are_imported():
    first, second, third, imported = python(MISTAKES).splitlines()
    assert "did you mean 'gamma'" in first and "did you mean 'fcnet_hiddens'" in second
    assert "did you mean 'num_env_runners'" in third and imported == "set()"
    with pytest.raises(InputError, match="unknown env_runners setting 'runners'"):
        train("negotiation-single", overrides={"env_runners.runners": 1}, dry_run=True)
    with pytest.raises(InputError, match=r"training\.lr must be a number"):
        train("negotiation-single", overrides={"training.lr": "fast"}, dry_run=True)


def test_the_early_check_passes_every_setting_that_can_have_an_effect():
    for preset in registry.presets():
        experiment = load_experiment(preset)
        algorithm = algorithm_class(experiment)
        every = {name: dict.fromkeys(keys, 1) for name, keys in algorithm.known_settings(experiment).items()}
        algorithm.refuse_misspelt(experiment.model_copy(update=every))
    with pytest.raises(InputError, match="unknown learners setting 'num_learner'"):
        load_experiment("negotiation-single", {"learners.num_learner": 1})


def test_a_dry_run_checks_everything_and_writes_nothing(tmp_path, capsys):
    train("negotiation-multi", tmp_path / "run", seeds=3, steps=5000, dry_run=True)
    output = capsys.readouterr().out
    assert '"minibatch_size"' in output and "3 trial(s) train Negotiation-v0 for 5,000 steps" in output
    with pytest.raises(InputError, match="has no effect"):
        train("negotiation-multi", tmp_path / "run", overrides={"training.kl_coeff": 0.5}, dry_run=True)
    assert not any(tmp_path.iterdir())


def test_a_wait_is_described_in_a_pipe_until_it_ends(monkeypatch, tmp_path):
    monkeypatch.setattr(console, "_SILENCE_SECONDS", 0.01)
    with (log := tmp_path / "log").open("w") as file:
        with console.filling_silence(Console(file=file), lambda: "Thinking", 0.01):
            wait_for(lambda: log.read_text().count("Thinking (") > 1)
        lines = log.read_text()
        time.sleep(0.3)
    assert log.read_text() == lines


def test_ray_client_is_refused_by_name(monkeypatch, tmp_path):
    monkeypatch.setattr("ray.util.client.ray.is_connected", lambda: True)
    with pytest.raises(InputError, match="under Ray Client"):
        train("negotiation-single", tmp_path / "run")


@pytest.mark.slow
def test_seeds_share_a_process_and_get_what_they_would_alone(tmp_path):
    code = f"""
from rllib_envs.experiments import local_ray, train
with local_ray(num_cpus=1):
    for name, seeds in (("both", [0, 1]), ("alone", [1])):
        train("negotiation-league", {str(tmp_path)!r} + "/" + name, seeds=seeds, steps=25_000, overrides={SMALL})
"""
    python(code)
    first, second, alone = (
        results_of(tmp_path / name) for name in ("both/seed-0", "both/seed-1", "alone/seed-1")
    )
    assert first[0]["pid"] == second[0]["pid"] != alone[0]["pid"]
    scores = [
        [(each["score"], each["env_runners"]["episode_return_mean"]) for each in trial]
        for trial in (first, second, alone)
    ]
    assert scores[0] != scores[1] == scores[2]


@pytest.mark.slow
def test_a_kill_leaves_no_process_and_a_resume_can_give_up_a_gpu(ray_cluster, tmp_path):
    run, settings = tmp_path / "run", (f"--set={key}={value}" for key, value in SMALL.items())
    with subprocess.Popen(
        [PROGRAM, "train", "negotiation-single", "--steps=200000", "--out", run, *settings]
    ) as process:
        wait_for(lambda: process.poll() is not None or list(run.glob("seed-0/*/manifest.json")))
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)

    def is_gone(each):
        try:
            return each.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(started) > 5
    wait_for(lambda: all(map(is_gone, started)), seconds=12)

    record = json.loads((run / "run.json").read_text())
    record["experiment"]["learners"] = {"num_gpus_per_learner": 64}
    (run / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"needs 64 GPU.*resume --set"):
        resume(run, quiet=True)
    with pytest.raises(InputError, match=r"training\.lr has no effect on a resumed run"):
        resume(run, overrides={"training.lr": 0.1}, quiet=True)
    resume(run, overrides={"learners.num_gpus_per_learner": 0}, quiet=True)
    assert results_of(run / "seed-0")[-1]["done"]
    assert json.loads((run / "run.json").read_text())["experiment"]["learners"] == {"num_gpus_per_learner": 0}


@pytest.mark.slow
def test_the_loops_that_are_compiled_early_are_those_that_training_calls():
    code = """
from rllib_envs.experiments import local_ray, ppo_config
from rllib_envs.rllib.fast import kernels
kernels.compile_for_choices()
with local_ray(num_cpus=1):
    ppo_config("Negotiation-v0").build_algo().train()
print({len(function.signatures) for function in kernels.SIGNATURES})
"""
    assert python(code).splitlines()[-1] == "{1}"


@pytest.mark.slow
def test_a_read_only_install_and_home_compile_into_the_cache(tmp_path):
    (home := tmp_path / "home").mkdir()
    env = {
        name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    env |= {"HOME": str(home), "RLLIB_ENVS_CACHE": str(tmp_path / "cache")}
    script = (
        'for f in "$1" "$HOME"; do mount --bind "$f" "$f" && mount -o remount,bind,ro "$f" || exit; done; '
    )
    script += 'exec "$2" -c "$3"'
    code = "import rllib_envs; rllib_envs.make('Sourcing-v0').reset(seed=0)"
    arguments = *private_mounts(), "sh", "-c", script, "sh", ROOT, sys.executable, code
    done = subprocess.run(arguments, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list((tmp_path / "cache/compiled").rglob("*.nbc"))


def test_a_trial_asks_only_for_what_one_node_has(monkeypatch, tiny_model):
    from rllib_support import config_of

    from rllib_envs.experiments.training import nodes

    cluster = [{"CPU": 64}, {"CPU": 16, "GPU": 2}]
    monkeypatch.setattr(nodes, "_resources_by_node", lambda: cluster)
    monkeypatch.setattr(nodes, "available_resources", lambda: {"CPU": 80, "GPU": 2})
    on_a_gpu = {"model.name": tiny_model, "learners.num_gpus_per_learner": 1}
    assert config_of(load_experiment("negotiation-lm", on_a_gpu)).num_cpus_for_main_process == 16
    with pytest.raises(InputError, match="which no one node has"):
        nodes.require_room([{"CPU": 32, "GPU": 1}])


def test_a_step_that_does_not_return_is_told_of(monkeypatch, tmp_path, stored_run):
    from rllib_envs.experiments.runs.store import open_run
    from rllib_envs.experiments.training import progress

    for module in (console, progress):
        monkeypatch.setattr(module, "STALL_SECONDS", 0.05)
    run = open_run(stored_run)
    with (log := tmp_path / "log").open("w") as file:
        shown = progress.TrainingProgress(run, run.spec, Console(file=file, soft_wrap=True))
        shown.on_trial_start(0, [], "seed-0")
        with shown.showing():
            wait_for(lambda: "s since seed 0 began, with no step reported" in log.read_text())

        class Stuck(Countdown):
            def step(self, action):
                wait_for(lambda: "s since the env's last step returned" in log.read_text())
                return super().step(action)

        monkeypatch.setattr(support, "Stuck", Stuck, raising=False)
        with console.waiting(Console(file=file), "Evaluating"):
            baseline("support:Stuck", "random", episodes=1)


DYING = """
import os, pathlib, ray, support

class Dying(support.Countdown):
    def __init__(self, config):
        super().__init__()
        deaths = pathlib.Path(config["deaths"])
        if ray.is_initialized() and ray.get_runtime_context().get_actor_id() and (left := deaths.read_text()):
            deaths.write_text(left[1:])
            os._exit(1)
"""


@pytest.mark.slow
def test_a_trial_whose_process_dies_as_it_starts_gets_one_more_try(ray_cluster, tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    (deaths := tmp_path / "deaths").write_text("xxx")
    (file := tmp_path / "dying.toml").write_text(f'env = "dying:Dying"\nenv_config.deaths = "{deaths}"')
    with pytest.raises(TrainingFailed, match=r"died before training began: .*worker process has died"):
        train(file, tmp_path / "run", steps=200, overrides=SMALL, quiet=True)
    assert deaths.read_text() == "x"
    resume(tmp_path / "run", quiet=True)
    assert not deaths.read_text() and results_of(tmp_path / "run/seed-0")[-1]["done"]
