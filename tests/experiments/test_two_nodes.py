"""Training on two nodes that share the run's folder, and nothing else."""

import signal
import subprocess

import psutil
import pytest
from cluster_support import free_port, kill_tree, two_nodes
from support import PROGRAM, command, results_of, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "head-only").mkdir()
    with two_nodes(tmp_path / "head-only", cpus=2) as nodes:
        yield nodes


def test_an_unseen_folder_is_named_and_training_outlives_a_runner_and_a_node(cluster, tmp_path):
    address, env, worker, run = cluster.address, cluster.env, cluster.worker, tmp_path / "run"
    unseen = tmp_path / "head-only/run"
    refused = command("train", "negotiation-single", "--out", unseen, "--address", address, env=env)
    assert f"cannot see the run's folder {unseen}; give --out a URI" in refused.stderr
    assert (refused.returncode, unseen.exists()) == (2, False)

    # A trial takes all four CPUs, so the head alone cannot hold it as it is.
    settings = "env_runners.num_env_runners=3", "evaluation.episodes=100", "evaluation.final_episodes=100"
    arguments = "train", "negotiation-single", "--steps=200000", "--out", run, "--address", address
    trial = run / "seed-0"
    with subprocess.Popen([PROGRAM, *arguments, *(f"--set={s}" for s in settings)], env=env) as driver:
        try:
            wait_for(lambda: len(results_of(trial)) > 1)
            on_worker = psutil.Process(worker.pid).children(recursive=True)
            next(p for p in on_worker if "ray::ArrayEnvRunner" in " ".join(p.cmdline())).send_signal(
                signal.SIGKILL
            )
            wait_for(lambda: len(results_of(trial)) > 8)
            kill_tree(worker)
            assert driver.wait(300) == 0
        finally:
            driver.kill()
    results = results_of(trial)
    assert [result["training_iteration"] for result in results] == list(range(1, len(results) + 1))
    assert results[-1]["num_env_steps_sampled_lifetime"] >= 200_000 and results[-1]["score"] > 0.35
    healthy = [result["fault_tolerance"]["num_healthy_workers"] for result in results]
    assert (healthy[0], 2 in healthy, healthy[-1]) == (3, True, 1)


def test_an_address_with_no_cluster_is_refused_at_once(tmp_path):
    done = command("train", "negotiation-single", "--out", tmp_path, "--address", f"127.0.0.1:{free_port()}")
    assert (done.returncode, "cannot join the Ray cluster" in done.stderr) == (2, True)
