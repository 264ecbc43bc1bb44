import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.parametrize("check", ["ruff check .", "ruff format --check .", "mypy --strict"])
def test_static_checks_pass(check):
    done = subprocess.run([sys.executable, "-m", *check.split()], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
