"""The cache keeps to its bound, and removes only what can be built again and is not in use."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import python

from rllib_envs.utils import cache


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 3000), ("MAX_ENTRIES", 3)])
def test_the_oldest_unused_entries_go(tmp_path, monkeypatch, limit, value):
    monkeypatch.setenv("RLLIB_ENVS_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, limit, value)
    for name in (
        "storage/run/weights",
        "notes/mine",
        "built/old/data",
        "built/older/data",
        "built/used/data",
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(bytes(1000))
    cache.built_once("used", pytest.fail)
    for age, name in enumerate(("storage", "notes", "built/used", "built/older", "built/old")):
        os.utime(tmp_path / name, (age, age))
    cache.built_once("new", lambda folder: (folder / "data").write_bytes(bytes(1000)))
    kept = {path.parent.name for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size}
    assert kept == {"run", "notes", "used", "old", "new"}


@pytest.mark.slow
def test_an_entry_is_kept_for_as_long_as_the_process_that_uses_it(tmp_path, monkeypatch):
    monkeypatch.setenv("RLLIB_ENVS_CACHE", str(tmp_path))
    build = "from rllib_envs.utils import cache; cache.MAX_ENTRIES = 0; cache.built_once({!r}, id)"
    cache.built_once("ours", id)
    python(build.format("first"))
    python(build.format("second"))
    assert {path.name for path in tmp_path.glob("built/*/")} == {"ours", "second"}


def test_many_threads_that_use_one_entry_keep_one_descriptor_and_close_no_other():
    entry = cache.built_once("shared", id)

    def use(_):
        with open(__file__, "rb") as file:  # its descriptor is one that a second close could hit
            assert cache.built_once("shared", pytest.fail) == entry
            return file.read(1)

    before = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(32) as threads:
        assert all(threads.map(use, range(3000)))
    assert len(os.listdir("/proc/self/fd")) == before
