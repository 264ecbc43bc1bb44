import subprocess
import sys

import huggingface_hub
import pytest
from support import ROOT, missing

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.slow
def test_every_command_and_program_in_the_manual_runs(tmp_path, monkeypatch, corpus, tiny_model):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # or the library retries the hub for each of the model's files
    if not isinstance(huggingface_hub.try_to_load_from_cache(MODEL, "model.safetensors"), str):
        missing(f"run: hf download {MODEL}")
    (folder := tmp_path / "work").mkdir()
    with (log := tmp_path / "log").open("w") as output:
        arguments = sys.executable, ROOT / "tests/manual.py", corpus, tiny_model
        done = subprocess.run(arguments, cwd=folder, stdout=output, stderr=output, timeout=1800)
    assert done.returncode == 0, log.read_text()[-5000:]
    assert log.read_text().count("@ran ") > 4 * log.read_text().count("@parsed ") > 20
