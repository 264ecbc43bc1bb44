import functools
import os
import runpy
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

os.environ["PYTHONPATH"] = str(ROOT / "tests")  # Ray's workers unpickle the classes in support.py
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["XDG_DATA_HOME"] = (_data_home := tempfile.TemporaryDirectory()).name  # where trust is recorded

runpy.run_path(ROOT / "tests/sitecustomize.py")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

LONGEST = (
    "test_manual",
    "test_storage",
    "test_two_nodes",
    "test_resume",
    "test_user_envs",
    "test_runs",
    "test_search",
    "test_static",
    "test_install",
    "test_bridge",
    "test_plugins",
    "test_docs",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest files go first, so that neither worker is left alone with one at the end."""
    for item in items:
        if "ray_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.stem not in LONGEST)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RLLIB_ENVS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def ray_cluster():
    from rllib_envs import register
    from rllib_envs.rllib.compat import cluster, preloading

    with cluster.own_ray(preloading.import_rllib, num_cpus=4, log_to_driver=False):
        register()
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from support import write_corpus

    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def shared_data():
    """Real files that are not ours to ship."""
    folder = Path(os.environ.get("RLLIB_ENVS_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        from support import missing

        missing(f"no test data in {folder}; set RLLIB_ENVS_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def stored_run(tmp_path_factory):
    from support import STORED

    shutil.unpack_archive(STORED / "run.tar.xz", folder := tmp_path_factory.mktemp("stored"))
    return folder / "run"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Gives the folder of what a release wrote. Tests that change any of it take a copy."""

    @functools.cache
    def unpacked(release):
        shutil.unpack_archive(
            ROOT / f"tests/stored/{release}.tar.xz", folder := tmp_path_factory.mktemp(release)
        )
        for path in folder.glob("*/run.json"):
            path.write_text(path.read_text().replace("/home/user/study", str(folder)))
        return folder

    return unpacked


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from language_support import write_model

    return write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright
    from support import missing

    program = shutil.which("chromium") or shutil.which("google-chrome") or missing("install Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
