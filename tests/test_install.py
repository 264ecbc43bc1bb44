"""The package as users get it: from a wheel or a git URL, outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, finding, install, python

pytestmark = pytest.mark.slow

TRAIN = """
import callbacks, rllib_envs
from rllib_envs.experiments import local_ray, ppo_config

assert callbacks.MINE and "site" in rllib_envs.__file__, rllib_envs.__file__
with local_ray(num_cpus=2):
    config = ppo_config("Negotiation-v0", {"task": "multi_issue"})
    config.env_runners(num_env_runners=1, sample_timeout_s=600)  # its first sample waits for the compiler
    algorithm = config.build_algo()
    print(algorithm.train()["env_runners"]["negotiation"]["episodes"])
    homes = algorithm.env_runner_group.foreach_env_runner(lambda _: __import__("rllib_envs").__file__)
    assert set(homes) == {rllib_envs.__file__}
"""


def run(*arguments, cwd):
    subprocess.run(list(map(str, arguments)), cwd=cwd, check=True, capture_output=True)


def installed_files(requirement, site):
    install(requirement, site)
    return {
        path.relative_to(site): path.read_bytes()
        for path in (site / "rllib_envs").rglob("*")
        if path.is_file()
    }


@pytest.fixture
def source(tmp_path):
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "tests")
    return shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored)


def test_a_wheel_and_a_git_url_install_the_same_files_and_train_beside_a_users_callbacks(source, tmp_path):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run(
        "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Source", cwd=source
    )
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"rllib_envs"}
    assert installed_files(wheel, tmp_path / "site") == installed_files(
        f"git+{source.as_uri()}", tmp_path / "site-from-git"
    )

    (tmp_path / "project").mkdir()
    (tmp_path / "project/callbacks.py").write_text("MINE = True\n")
    output = python(TRAIN, cwd=tmp_path / "project", **finding(tmp_path / "site"))
    assert int(output.splitlines()[-1]) > 100


def test_with_both_distributions_installed_everything_works_and_importing_warns(source, tmp_path):
    options = install(source / "slim", tmp_path / "site")
    code = "import rllib_envs.callbacks.outcome as ours; print(ours.__file__)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, **options
    )
    assert done.stdout.startswith(str(tmp_path / "site")) and "are both installed" in done.stderr
