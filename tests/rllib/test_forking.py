"""Workers that are forked from a process with RLlib imported."""

import json
import os
import shlex
import subprocess

import psutil
import pytest
from support import python, wait_for

from rllib_envs.rllib.compat import forking, preloading

pytestmark = pytest.mark.slow

WORKER = """
import json, os, random, sys
was_imported = "ray.rllib" in sys.modules
import numpy, torch
draws = [random.random(), numpy.random.rand(), torch.rand(1).item()]
print(json.dumps([os.getpid(), was_imported, draws, sys.argv[1:], os.getcwd(), os.environ["MINE"]]), flush=True)
sys.stdin.read()
"""


def started(command, folder):
    (folder / "worker.py").write_text(WORKER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    arguments = *shlex.split(command), "worker.py", "a b"
    process = subprocess.Popen(arguments, cwd=folder, env=os.environ | {"MINE": "é"}, **pipes)
    pid, was_imported, draws, *given = json.loads(process.stdout.readline())
    assert given == [["a b"], str(folder), "é"]
    return process, pid, was_imported, draws


def test_forks_have_their_own_random_numbers_and_end_with_their_stand_ins(tmp_path):
    with forking.server(preloading.import_rllib) as command:
        killed, pid, was_imported, draws = started(command, tmp_path)
        ended, _, _, others = started(command, tmp_path)
        with killed, ended:
            assert was_imported and not set(draws) & set(others)
            killed.kill()
            wait_for(lambda: not psutil.pid_exists(pid), seconds=20)
            assert ended.poll() is None
        assert ended.returncode == 0


def test_without_its_server_a_worker_starts_afresh(tmp_path):
    with forking.server(os.getcwdb) as command:
        pass
    process, pid, was_imported, _ = started(command, tmp_path)
    with process:
        assert pid == process.pid and not was_imported


def test_nothing_asks_for_a_gpu_before_the_fork():
    """A fork of a process that has done so cannot use CUDA."""
    code = """
import torch
asked = []
torch.cuda.is_available = torch.cuda.device_count = lambda: asked.append(1)
from rllib_envs.rllib.compat import preloading
preloading.import_and_compile()
print(asked)
"""
    assert python(code).strip() == "[]"
