"""A GEM env in our own GRPO and `eval`, which need the full package."""

import json
import subprocess
import sys
from pathlib import Path

from episodes import snippet


def command(*words, cwd):
    done = subprocess.run(
        [Path(sys.executable).with_name("rllib-envs"), *words], cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_manuals_file_is_evaluated_and_trained(tmp_path):
    (tmp_path / "guess.toml").write_text(snippet("Their envs in our GRPO"))
    (tmp_path / "counter.py").write_text(
        "def reply(turns):\n    return [f'\\\\boxed{{{len(turn.history) + 1}}}' for turn in turns]\n"
    )
    result = json.loads(command("eval", "guess.toml", "--policy", "counter:reply", "--json", cwd=tmp_path))
    rows = result["over_seeds"], result["baselines"]["random"]
    assert [row["metrics"]["episode_return_mean"] > 0.5 for row in rows] == [True, False]
    small = ["training.groups=1", "training.group_size=2", "training.max_tokens=8", "evaluation.episodes=1"]
    settings = [f"--set={each}" for each in (*small, "evaluation.final_episodes=2")]
    assert "GRPO, seed 0" in command("train", "guess.toml", "--steps=2", *settings, cwd=tmp_path)
