"""Runs that are killed, interrupted or out of disk, through the command line."""

import csv
import itertools
import shutil
import signal
import subprocess

import pytest
from ray import tune
from support import PROGRAM, private_mounts, results_of, stopped
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rllib_envs import InputError
from rllib_envs.experiments import best_checkpoint, load_policy, resume
from rllib_envs.experiments.runs.store import open_run
from rllib_envs.experiments.runs.trials import Trial

pytestmark = pytest.mark.slow

INTERVAL = 5


def test_kills_and_ctrl_c_cost_at_most_an_interval_and_leave_whole_curves(ray_cluster, tmp_path):
    run, trial = tmp_path / "run", tmp_path / "run/seed-0"
    settings = "transcripts=true", "curriculum.grades=[0.1, 0.9]", "evaluation.episodes=200"
    start = [
        "train",
        "negotiation-curriculum",
        "--out",
        run,
        "--steps",
        250_000,
        *(f"--set={s}" for s in settings),
    ]

    def past(iteration):
        return lambda: len(results_of(trial)) > iteration

    moments = [
        (start, past(7), signal.SIGKILL),
        (["resume", run], (trial / "checkpoint_000002").exists, signal.SIGKILL),  # while it is being written
        (["resume", run], past(18), signal.SIGINT),
    ]
    before = []
    for arguments, when, how in moments:
        status, output = stopped(arguments, when, how)
        kept = max(len(before) - INTERVAL, 0)
        assert [r["timestamp"] for r in results_of(trial)[:kept]] == [r["timestamp"] for r in before[:kept]]
        before = results_of(trial)
    assert (status, "rllib-envs resume" in output, "Traceback" in output) == (130, True, False)
    assert (run / "report.html").exists() and not before[-1]["done"]

    with open_run(run).locked(), pytest.raises(InputError, match="another process"):
        resume(run, quiet=True)
    resume(run, quiet=True)
    results = results_of(trial)
    iterations = list(range(1, len(results) + 1))
    steps = [result["num_env_steps_sampled_lifetime"] for result in results]
    assert [result["training_iteration"] for result in results] == iterations
    assert all(4000 < later - earlier < 10_000 for earlier, later in itertools.pairwise(steps))
    assert sum(result["iterations_since_restore"] == 1 for result in results) >= 3
    stages = [result["curriculum"]["stage"] for result in results]
    assert stages == sorted(stages) and stages[6] == stages[-1] == 1
    assert results[-1]["env_runners"]["negotiation"]["by_task"]["single_issue"]["episodes"] == 0
    with (trial / "progress.csv").open() as file:
        assert [float(row["score"]) for row in csv.DictReader(file)] == [
            result["score"] for result in results
        ]
    assert [
        event.step for event in EventAccumulator(str(trial)).Reload().Scalars("ray/tune/score")
    ] == iterations
    samples = [t["iteration"] for t in results_of(trial, "transcripts.jsonl") if t["kept_as"] == "sample"]
    assert samples == [1, *iterations[4::5]]
    (restored,) = tune.Tuner.restore(str(run), "PPO").get_results()
    assert restored.metrics["num_env_steps_sampled_lifetime"] == steps[-1] >= 250_000
    assert resume(run, quiet=True) == run and len(results_of(trial)) == len(results)


def test_a_checkpoint_with_any_file_missing_or_cut_short_is_passed_over(stored_run, tmp_path):
    trial = Trial(shutil.copytree(stored_run / "seed-0", tmp_path / "seed-0"))
    *earlier, last = trial.checkpoints()
    for path in [path for path in last.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        for size in {0, 4096 * (len(content) // 4096)} - {len(content)}:
            path.write_bytes(content[:size])
            assert list(trial.checkpoints()) == earlier
        path.unlink()
        assert not trial.is_finished()
        path.write_bytes(content)
    assert trial.is_finished()


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = f"""mount -t tmpfs -o size=2200k none "$1" && "$2" train negotiation-single --steps 300000 --out "$1/run"
    status=$?; cp -r "$1/run" "{tmp_path}"; exit $status"""
    done = subprocess.run(
        [*private_mounts(), "sh", "-c", script, "sh", disk, PROGRAM], capture_output=True, text=True
    )
    assert done.returncode in (1, 2) and "No space left" in done.stderr and "Traceback" not in done.stderr
    assert load_policy(tmp_path / "run").action_space.shape == (3,)
    assert best_checkpoint(tmp_path / "run") in Trial(tmp_path / "run/seed-0").checkpoints()


def test_an_unwritable_folder_is_named(stored_run, tmp_path):
    script = 'mount -t tmpfs -o ro none "$1" && "$2" report "$3" --out "$1/a.html"; '
    script += '"$2" train negotiation-single --out "$1/b"'
    arguments = *private_mounts(), "sh", "-c", script, "sh", tmp_path, PROGRAM, stored_run
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("Read-only file system"), done.stderr.count("\n")) == (2, 2, 2)
