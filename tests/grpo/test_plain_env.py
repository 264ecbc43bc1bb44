"""A Gymnasium env with text spaces, which no task declares."""

import pytest
from support import results_of

from rllib_envs import InputError
from rllib_envs.experiments import baseline, evaluate, export, train
from rllib_envs.experiments.runs.store import best_checkpoint

ECHO = """
import gymnasium as gym
import numpy as np


class Echo(gym.Env):
    observation_space = action_space = gym.spaces.Text(20)

    def __init__(self, turns=1):
        self.turns = turns

    def reset(self, *, seed=None, options=None):
        self.word, self.left = str(np.random.RandomState(seed).choice(["north", "south"])), self.turns
        return self.word, {}

    def step(self, action):
        self.left -= 1
        return self.word, float(action == self.word), not self.left, False, {}


def repeat(turns):
    return [turn.observation for turn in turns]
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "echo_env.py").write_text(ECHO)
    (tmp_path / "echo.toml").write_text('env = "echo_env:Echo"\nenv_config.turns = 2\nalgorithm = "GRPO"')
    return tmp_path / "echo.toml"


def test_eval_plays_it_as_text_from_seeds_that_any_generator_takes(file):
    result = baseline(file, "echo_env:repeat", episodes=20, transcripts=file.with_name("log"))
    means = [
        row["metrics"]["episode_return_mean"] for row in (result["over_seeds"], result["baselines"]["random"])
    ]
    assert means == [2, 0] and result["trials"][0]["usage"]["replies"] == 40
    assert {line["steps"][0]["reply"] for line in results_of(file.parent, "log")} == {"north", "south"}


def test_a_numeric_algorithm_is_pointed_to_grpo(file):
    with pytest.raises(InputError, match='set algorithm = "GRPO"'):
        train(file, file.with_name("run"), overrides={"algorithm": "PPO"}, quiet=True)


def test_grpo_learns_it_and_its_checkpoint_knows_its_env(ray_cluster, file):
    from language_support import write_compass_model

    settings = {"groups": 4, "group_size": 8, "max_tokens": 2, "lr": 0.02, "warm_start": "echo_env:repeat"}
    overrides = {f"training.{key}": value for key, value in settings.items()}
    overrides |= {"model.name": write_compass_model(file.with_name("model")), "evaluation.final_episodes": 20}
    run = train(file, file.with_name("run"), steps=600, overrides=overrides, quiet=True)
    result = evaluate(run)
    score = result["over_seeds"]["metrics"]["episode_return_mean"]
    assert score > result["baselines"]["untrained"]["metrics"]["episode_return_mean"] + 0.5
    assert (
        evaluate(best_checkpoint(run), episodes=20)["over_seeds"]["metrics"]["episode_return_mean"] == score
    )
    adapter = export(run, file.with_name("adapter"))
    assert (
        baseline(file, f"hf:{adapter}", episodes=20)["over_seeds"]["metrics"]["episode_return_mean"] == score
    )
