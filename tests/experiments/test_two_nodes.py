"""A real cluster of two nodes on loopback. The worker has a file system of its own."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support import PROGRAM, command, private_mounts, results_of, wait_for

pytestmark = pytest.mark.slow

# What `ray start` does, which refuses to join a second node unless it may leave loopback.
NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

address, head = sys.argv[1:]
place = {"gcs_server_port": int(address.partition(":")[2])} if head else {"gcs_address": address}
settings = {"num_cpus": 2, "object_store_memory": 10**8, "include_dashboard": False, "dashboard_agent_listen_port": 0}
node = Node(RayParams(node_ip_address="127.0.0.1", **place, **settings), head=bool(head))
print("ready")
signal.pause()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


@pytest.fixture
def cluster(tmp_path):
    (hidden := tmp_path / "head-only").mkdir()
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())  # short, since Ray keeps sockets there
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")  # see `local_ray`
        env = os.environ | {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
        env |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "PYTHONUNBUFFERED": "1"}
        address = f"127.0.0.1:{free_port()}"

        def start(head, prefix=()):
            arguments = [*prefix, sys.executable, "-c", NODE, address, head]
            node = subprocess.Popen(arguments, env=env, stdout=subprocess.PIPE, text=True)
            stack.callback(kill_tree, node)
            assert "ready\n" in node.stdout
            return node

        start("head")
        hiding = *private_mounts(), "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden
        yield address, env, hidden, start("", hiding)


def test_unseen_data_is_named_and_training_outlives_a_runner_and_a_node(cluster, corpus, tmp_path):
    address, env, hidden, worker = cluster
    texts, run = shutil.copytree(corpus, hidden / "texts"), tmp_path / "run"
    refused = command(
        "train",
        "compression",
        f"--set=env_config.corpus={texts}",
        "--out",
        run,
        "--address",
        address,
        env=env,
    )
    assert (refused.returncode, f"cannot see the corpus {texts}" in refused.stderr, run.exists()) == (
        2,
        True,
        False,
    )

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
