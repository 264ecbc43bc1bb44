"""The Ray to run on: a private one on this machine, or a cluster that the user names."""

import contextlib
import os
import secrets
import site
import socket
import tempfile
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader, Config

from rllib_envs.utils.errors import InputError

_LOOPBACK_ONLY = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite its name, "0" works on Linux too
_running = False


@contextlib.contextmanager
def local_ray(**init_arguments: Any) -> Iterator[None]:
    """Start a Ray that listens on loopback only, needs a random token and contacts no other host.

    Use it in a `with` statement, which stops Ray at its end. Inside another `local_ray`, this reuses that one.

    Args:
        **init_arguments: Keywords for `ray.init`, such as `num_cpus`.
    """
    global _running
    if _running and ray.is_initialized():
        yield
        return
    if ray.is_initialized():
        raise InputError("Ray is already running, so it cannot be made private; call ray.shutdown() first")
    protections = {
        _LOOPBACK_ONLY: "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    runtime_env = dict(init_arguments.pop("runtime_env", None) or {})
    runtime_env["env_vars"] = {"HOME": str(Path.home()), **runtime_env.get("env_vars", {})}
    with contextlib.ExitStack() as stack:
        stack.callback(_reread_settings, ray_constants.ENABLE_RAY_CLUSTER)
        stack.enter_context(environment(protections))
        _reread_settings(allow_other_hosts=False)
        # Unless its home has this file, Ray asks cloud metadata addresses which provider it runs on.
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="rllib-envs-"))
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        stack.callback(ray.shutdown)
        with environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
            ray.init(address="local", include_dashboard=False, runtime_env=runtime_env, **init_arguments)
        _running = True
        try:
            yield
        finally:
            _running = False


@contextlib.contextmanager
def any_ray(address: str | None = None) -> Iterator[None]:
    """The cluster at `address`, or else the Ray that is running, or else a private one."""
    if address is None:
        with contextlib.nullcontext() if ray.is_initialized() else local_ray():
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
