"""The Ray to run on: a private one on this machine, or a cluster that the user names."""

import contextlib
import io
import os
import secrets
import site
import socket
import subprocess
import sys
import tempfile
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.util.client
from ray._private import ray_constants
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader, Config

from rllib_envs.rllib.compat import forking, preloading
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.garbage import collect_less_often

_LOOPBACK_ONLY = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite its name, "0" works on Linux too
_HOMES = ("HOME", "USERPROFILE")  # the second is Windows'
_GUARD = """
import contextlib, psutil, sys
agents = []
for pid in sys.argv[1:]:
    with contextlib.suppress(psutil.Error):
        agents.append(psutil.Process(int(pid)))
sys.stdin.read()
for agent in agents:
    with contextlib.suppress(psutil.Error):
        agent.kill()
"""
# Elsewhere, a fork of a process with torch is not safe. Ray 2.58 reads a worker's job only as it is imported.
_CAN_FORK = sys.platform == "linux" and tuple(map(int, ray.__version__.split(".")[:2])) >= (2, 61)
_running = False
_unlogged = io.StringIO()  # what Ray said as it started, before there was a run to keep it in
_ready = contextlib.ExitStack()  # holds the Ray of `ready_ray`


@contextlib.contextmanager
def local_ray(**init_arguments: Any) -> Iterator[None]:
    """Start a Ray that listens on loopback only, needs a random token and contacts no other host.

    Use it in a `with` statement, which stops Ray at its end. Inside another `local_ray`, this reuses that one.

    Args:
        **init_arguments: Keywords for `ray.init`, such as `num_cpus`.
    """
    with _private_ray(None, init_arguments):
        yield


@contextlib.contextmanager
def _private_ray(prepare: Callable[[], None] | None, init_arguments: dict[str, Any]) -> Iterator[None]:
    global _running
    if _running and ray.is_initialized():
        yield
        return
    if ray.is_initialized():
        raise InputError("Ray is already running, so it cannot be made private; call ray.shutdown() first")
    protections = {
        _LOOPBACK_ONLY: "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_prestart_worker_first_driver": "0",  # those would lack the runtime env below, and never be used
        "RAY_worker_register_timeout_seconds": "600",  # one may wait for `prepare` to compile
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    runtime_env = dict(init_arguments.pop("runtime_env", None) or {})
    runtime_env["env_vars"] = dict.fromkeys(_HOMES, str(Path.home())) | {**runtime_env.get("env_vars", {})}
    with contextlib.ExitStack() as stack:
        stack.callback(_reread_settings, ray_constants.ENABLE_RAY_CLUSTER)
        stack.enter_context(environment(protections))
        _reread_settings(allow_other_hosts=False)
        if prepare and _CAN_FORK:
            runtime_env["py_executable"] = stack.enter_context(forking.server(prepare))
        # Unless its home has this file, Ray asks cloud metadata addresses which provider it runs on.
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="rllib-envs-"))
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        stack.callback(ray.shutdown)
        with environment(dict.fromkeys(_HOMES, home) | {"PYTHONUSERBASE": site.getuserbase()}):
            ray.init(address="local", include_dashboard=False, runtime_env=runtime_env, **init_arguments)
            _guard_agents(stack)
        _running = True
        try:
            yield
        finally:
            _running = False


def _guard_agents(stack: contextlib.ExitStack) -> None:
    """If this process is killed, Ray's agents would spend minutes trying to tell a server that has died with it."""
    (raylet,) = ray._private.worker._global_node.all_processes[ray_constants.PROCESS_TYPE_RAYLET]
    agents = [str(child.pid) for child in psutil.Process(raylet.process.pid).children()]
    guard = subprocess.Popen(
        [sys.executable, "-c", _GUARD, *agents], stdin=subprocess.PIPE, start_new_session=True
    )
    stack.enter_context(guard)
    stack.callback(guard.kill)


@contextlib.contextmanager
def own_ray(prepare: Callable[[], None] | None = None, **init_arguments: object) -> Iterator[None]:
    """A private Ray that runs nothing but our trials, so it can be ended without waiting for its workers.

    They are forked from a process that has called `prepare`, if that is given and they can be.
    """
    hook = f"{collect_less_often.__module__}.{collect_less_often.__name__}"
    with _private_ray(prepare, {"runtime_env": {"worker_process_setup_hook": hook}} | init_arguments):
        node = ray._private.worker._global_node
        kill_all = node.kill_all_processes

        def kill_at_once(**_: Any) -> None:
            for info in (info for infos in node.all_processes.values() for info in infos):
                with contextlib.suppress(psutil.Error):
                    for child in psutil.Process(info.process.pid).children(recursive=True):
                        with contextlib.suppress(psutil.Error):
                            child.kill()
            kill_all(check_alive=False, allow_graceful=False, wait=True)

        node.kill_all_processes = kill_at_once
        yield


@contextlib.contextmanager
def ready_ray(compiling: bool, is_kept: bool = False) -> Iterator[None]:
    """A private Ray whose workers start with RLlib imported; or nothing, if there is another Ray to use.

    Unless it is kept for several runs, it ends with the first `any_ray` that uses it.
    """
    if ray.is_initialized() or is_ray_job():
        yield
        return
    with contextlib.ExitStack() if is_kept else _ready as stack:
        with ray_output_to(_unlogged):
            stack.enter_context(
                own_ray(preloading.import_and_compile if compiling else preloading.import_rllib)
            )
        yield


@contextlib.contextmanager
def any_ray(address: str | None = None) -> Iterator[None]:
    """The cluster at `address`, or else the Ray that is running, or a job's own, or else a private one."""
    refuse_ray_client()
    if address is None and is_ray_job() and not ray.is_initialized():
        address = os.environ.get("RAY_ADDRESS", "auto")
    if address is None:
        with _ready if ray.is_initialized() else own_ray():
            sys.stderr.write(_unlogged.getvalue())
            _unlogged.truncate(_unlogged.seek(0))
            yield
        return
    if ray.is_initialized():
        raise InputError("Ray is already running in this process; leave out the address, or shut it down")
    if "://" in address:
        raise InputError(
            f"give the head's HOST:PORT and not {address}, and run this on a node of the cluster"
        )
    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            parts = urllib.parse.urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 6379), timeout=10).close()
        ray.init(address=address)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def is_ray_job() -> bool:
    """Whether `ray job submit` started this process."""
    return RAY_JOB_CONFIG_JSON_ENV_VAR in os.environ


def job_folder() -> Path | None:
    """The working directory that Ray has unpacked for this job, if there is one."""
    return Path.cwd() if is_ray_job() and "working_dir_files" in Path.cwd().parts else None


def refuse_ray_client() -> None:
    if ray.util.client.ray.is_connected():
        raise InputError(
            "under Ray Client, Tune runs on the cluster and cannot reach this process's files; "
            "use ray job submit, or run this on one of the cluster's nodes"
        )


def available_resources() -> dict[str, float]:
    """Those of the running Ray, or else what a local one would have."""
    if ray.is_initialized():
        return dict(ray.cluster_resources())
    import torch

    return {"CPU": get_num_cpus(override_docker_cpu_warning=True), "GPU": torch.cuda.device_count()}


def _reread_settings(allow_other_hosts: bool) -> None:
    """Ray reads these from the environment when it is imported, which may have been long ago."""
    ray_constants.ENABLE_RAY_CLUSTER = allow_other_hosts
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
