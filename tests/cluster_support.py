"""A real cluster of two nodes and a real S3 server, on loopback. The worker has a file system of its own."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import psutil
from pyarrow import fs
from support import missing, private_mounts, wait_for

# What `ray start` does, which refuses to join a second node unless it may leave loopback.
NODE = """
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address

settings = {"object_store_memory": 10**8, "include_dashboard": False} | json.loads(sys.argv[1])
node = Node(RayParams(node_ip_address="127.0.0.1", **settings), head="gcs_server_port" in settings)
write_ray_address(node.gcs_address, node.get_temp_dir_path())  # so that a job finds this Ray, and not another test's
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


@contextlib.contextmanager
def two_nodes(hidden, cpus, more_env=None, jobs=False):
    """Only the head sees the folder `hidden`, which also holds each node's cache."""
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())  # short, since Ray keeps sockets there
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")  # see `local_ray`
        env = os.environ | {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
        env |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "PYTHONUNBUFFERED": "1"}
        env |= {"RLLIB_ENVS_CACHE": str(hidden / "cache"), **(more_env or {})}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        port, dashboard = free_port(), free_port()

        def start(prefix=(), **settings):
            settings |= {"num_cpus": cpus, "dashboard_agent_listen_port": free_port()}
            arguments = [*prefix, sys.executable, "-c", NODE, json.dumps(settings)]
            node = subprocess.Popen(arguments, env=env, stdout=subprocess.PIPE, text=True)
            stack.callback(kill_tree, node)
            assert "ready\n" in node.stdout
            return node

        start(
            gcs_server_port=port, include_dashboard=jobs, dashboard_host="127.0.0.1", dashboard_port=dashboard
        )
        hiding = *private_mounts(), "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden
        worker = start(hiding, gcs_address=f"127.0.0.1:{port}", runtime_env_dir_name="workers_resources")
        yield types.SimpleNamespace(
            address=f"127.0.0.1:{port}",
            jobs=f"http://127.0.0.1:{dashboard}",
            env=env,
            worker=worker,
            home=Path(home),
        )


class Store(contextlib.ExitStack):
    """SeaweedFS, with a bucket called `bucket`. Its S3 gateway can be stopped and started again."""

    def __init__(self, folder):
        super().__init__()
        self._program = shutil.which("weed") or missing("install SeaweedFS, such as conda-forge's seaweedfs")
        self._folder, self._ports = (
            folder,
            {name: free_port() for name in ("master", "volume", "filer", "s3")},
        )
        keys = {"accessKey": f"ID{secrets.token_hex(8)}", "secretKey": secrets.token_hex(16)}
        self.keys = list(keys.values())
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        self.alices = {"AWS_ACCESS_KEY_ID": "alice", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
        alice = {
            "name": "alice",
            "credentials": [dict(zip(keys, self.alices.values(), strict=True))],
            "actions": ["List:bucket", "Read:bucket/team/alice/*", "Write:bucket/team/alice/*"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity, alice]}))
        self.env = {
            "AWS_ACCESS_KEY_ID": keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3']}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        ports = [f"-{name}.port={self._ports[name]}" for name in ("master", "volume", "filer")]
        grpc = {name: free_port() for name in ("master", "volume", "filer")}
        self._filer = f"127.0.0.1:{self._ports['filer']}.{grpc['filer']}"
        ports += [f"-{name}.port.grpc={port}" for name, port in grpc.items()]
        sizes = (
            "-master.volumeSizeLimitMB=64",
            "-volume.max=40",
            "-master.peers=none",
            "-master.telemetry=false",
        )
        self._run("server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-filer", *ports, *sizes)
        self.start()
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.files = fs.S3FileSystem(
            access_key=self.keys[0],
            secret_key=self.keys[1],
            region="us-east-1",
            endpoint_override=self.env["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )
        wait_for(self._is_ready, 90)
        return self

    def start(self):
        ports = f"-port={self._ports['s3']}", f"-port.grpc={free_port()}", "-port.iceberg=0"
        self._gateway = self._run(
            "s3", "-ip.bind=127.0.0.1", f"-filer={self._filer}", "-config=s3.json", *ports
        )

    def stop(self):
        kill_tree(self._gateway)

    def names(self, folder):
        found = self.files.get_file_info(fs.FileSelector(f"bucket/{folder}", True, recursive=True))
        return sorted(info.path.removeprefix(f"bucket/{folder}/") for info in found if info.is_file)

    def read(self, name):
        with self.files.open_input_stream(f"bucket/{name}", compression=None) as stream:
            return stream.read()

    def write(self, name, content):
        with self.files.open_output_stream(f"bucket/{name}", compression=None) as stream:
            stream.write(content)

    def _is_ready(self):
        with contextlib.suppress(OSError):
            self.files.create_dir("bucket")
            self.write("ready", b"yes")
            return True

    def _run(self, *arguments):
        log = self.enter_context((self._folder / "weed.log").open("a"))
        process = subprocess.Popen([self._program, *arguments], cwd=self._folder, stdout=log, stderr=log)
        self.callback(kill_tree, process)
        return process
