"""These tests run in the environments that `.ci/trainers` makes, on the installed wheel."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RLLIB_ENVS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
