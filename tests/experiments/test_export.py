import json

import gymnasium as gym
import numpy as np
import pytest
from support import command, python

from rllib_envs.experiments import load_policy

ALONE = """
import json, sys
import numpy as np, onnxruntime
session, about = onnxruntime.InferenceSession("onnx/policy.onnx"), json.load(open("onnx/policy.json"))
for vector in about["test_vectors"]:
    feed = {name: np.array(rows, about["inputs"][name]["dtype"]) for name, rows in vector["inputs"].items()}
    assert session.run(None, feed)[0].tolist() == vector["outputs"]["action"]
np.save("actions.npy", session.run(None, {"observation": np.load("seen.npy")})[0])
print({"torch", "ray", "rllib_envs"} & set(sys.modules))
"""


@pytest.mark.slow
def test_a_released_run_agrees_on_ten_thousand_observations_without_torch_or_ray(stored_run, tmp_path):
    assert command("export", stored_run, "--out", tmp_path / "onnx").returncode == 0
    policy = load_policy(stored_run)
    envs = gym.make_vec(policy.env, 1000, **policy.env_config)
    envs.action_space.seed(0)
    seen = np.concatenate(
        [envs.reset(seed=0)[0], *(envs.step(envs.action_space.sample())[0] for _ in range(9))]
    )
    np.save(tmp_path / "seen.npy", seen)
    assert python(ALONE, cwd=tmp_path) == "set()\n"
    np.testing.assert_array_equal(np.load(tmp_path / "actions.npy"), policy(seen))
    about = json.loads((tmp_path / "onnx/policy.json").read_text())
    quote = next(field for field in about["observation_fields"] if field["name"] == "quote")
    opening = policy.env_config["task"]["opening"]
    assert opening[0] - 1 < (seen[0, quote["index"]] - quote["offset"]) / quote["scale"] < opening[1] + 1
    assert about["action_fields"][0]["options"] == ["make_offer", "accept", "reject", "bundle"]
