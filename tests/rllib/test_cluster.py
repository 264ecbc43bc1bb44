import ipaddress
import json
import os

import pytest
from support import python

PROBE = """
import json, os, pathlib, psutil, ray
from rllib_envs.experiments import local_ray  # after Ray, which has read its settings by now

before = dict(os.environ)
with local_ray(num_cpus=1), local_ray():
    worker_home = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
    me = psutil.Process()
    servers = [p for p in me.children() if p.status() != psutil.STATUS_ZOMBIE]
    report = {
        "worker_home": worker_home,
        "servers": [p.environ() for p in servers],
        "has_config": [pathlib.Path(p.environ()["HOME"], "ray_bootstrap_config.yaml").is_file() for p in servers],
        "listening": [c.laddr.ip for p in [me, *me.children(True)] for c in p.net_connections() if c.status == "LISTEN"],
    }
report["left_running"] = [p.pid for p in psutil.wait_procs(servers, 10)[1]]
report["changed"] = [k for k in ("HOME", "RAY_AUTH_TOKEN", "RAY_AUTH_MODE") if os.environ.get(k) != before.get(k)]
with local_ray(num_cpus=1):
    report["restarted"] = ray.get(ray.put(1))
print(json.dumps(report))
"""


@pytest.mark.slow
def test_local_ray_protects_itself(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    report = json.loads(python(PROBE, env=environment | {"HOME": str(tmp_path)}).splitlines()[-1])
    assert len(report["servers"]) >= 3
    assert all(report["has_config"])
    for server in report["servers"]:
        assert (server["RAY_USAGE_STATS_ENABLED"], server["RAY_AUTH_MODE"]) == ("0", "token")
        assert server["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert len(server["RAY_AUTH_TOKEN"]) == 64
    addresses = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in report["listening"]]
    assert addresses
    assert all(address.is_loopback for address in addresses)
    assert report["worker_home"] == str(tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert (report["left_running"], report["changed"], report["restarted"]) == ([], [], 1)
