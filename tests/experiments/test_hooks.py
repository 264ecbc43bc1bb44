"""An experiment file's own callbacks, wrappers, module and learner."""

import json
import shutil
import sys

import pytest
from rllib_support import config_of
from support import command, results_of

from rllib_envs import InputError
from rllib_envs.experiments import evaluate, train
from rllib_envs.experiments.errors import TrainingFailed
from rllib_envs.experiments.loading import load_experiment

PARTS = """
import gymnasium as gym
import torch
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.distribution.torch.torch_distribution import TorchMultiCategorical
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule

from rllib_envs.experiments import ArrayLearner


class Stamp(RLlibCallback):
    def on_train_result(self, *, result, **_):
        result["stamp"] = result["score"]


class Generous(gym.RewardWrapper):
    def reward(self, reward):
        return 10 * reward


def stacked(env):
    return gym.wrappers.FrameStackObservation(env, 2)


class Linear(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        size, parts = self.observation_space.shape[0], getattr(self.action_space, "nvec", None)
        self.policy = torch.nn.Linear(size, int(self.action_space.n if parts is None else parts.sum()))
        if parts is not None:
            self.action_dist_cls = TorchMultiCategorical.get_partial_dist_cls(input_lens=parts.tolist())
        self.value = torch.nn.Linear(size, 1)

    def _forward(self, batch, **_):
        return {"action_dist_inputs": self.model_config.get("gain", 1) * self.policy(batch["obs"])}

    def compute_values(self, batch, embeddings=None):
        return self.value(batch["obs"])[:, 0]


class Narrow(Linear):
    def setup(self):
        self.policy = torch.nn.Linear(1, 2)


class NoCritic(TorchRLModule):
    pass


class Crashing(RLlibCallback):
    def on_episode_step(self, **_):
        raise KeyError("mine")


class Counting(ArrayLearner):
    def compute_loss_for_module(self, *, module_id, **others):
        self.metrics.log_value((module_id, "own_losses"), 1, reduce="sum")
        return super().compute_loss_for_module(module_id=module_id, **others)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder := tmp_path / "project").mkdir()
    (folder / "parts.py").write_text(PARTS)

    def write(text):
        (folder / "mine.toml").write_text(text)
        return folder / "mine.toml"

    yield write
    sys.modules.pop("parts", None)


@pytest.mark.slow
def test_custom_parts_train_on_a_remote_runner_and_keep_the_table_and_report(write, ray_cluster, tmp_path):
    path = write(
        """env = "Negotiation-v0"
        callbacks = "parts:Stamp"
        module = "parts:Linear"
        learner = "parts:Counting"
        model.gain = 2
        env_runners.num_env_runners = 1
        evaluation = { episodes = 200, final_episodes = 500 }"""
    )
    run = train(path, tmp_path / "run", steps=20_000, quiet=True)
    last = results_of(run / "seed-0")[-1]
    assert last["stamp"] == last["score"] and last["learners"]["default_policy"]["own_losses"] > 0
    summary = json.loads((run / "evaluation.json").read_text())
    assert "time_based" in summary["baselines"] and "Deal prices" in (run / "report.html").read_text()
    shutil.rmtree(path.parent)
    assert json.loads(command("eval", run, "--json").stdout) == summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "headline", "most"), [("CartPole-v1", "episode_return", 500), ("Negotiation-v0", "grade", 1)]
)
def test_wrappers_shape_what_is_learnt_and_not_the_score(env, headline, most, write, ray_cluster, tmp_path):
    path = write(
        f"""env = "{env}"
        wrappers = ["parts:Generous", "parts:stacked"]
        env_runners.num_envs_per_env_runner = 16
        training = {{ train_batch_size = 1024, minibatch_size = 256 }}
        evaluation = {{ interval = 1, episodes = 32, final_episodes = 40 }}"""
    )
    run = train(path, tmp_path / "run", steps=4000, quiet=True)
    evaluated = results_of(run / "seed-0")[-1]["evaluation"]["env_runners"]
    (group,) = (own for own in evaluated.values() if isinstance(own, dict) and "episodes" in own)
    assert evaluated["episode_return_mean"] == pytest.approx(10 * group[f"{headline}_mean"], rel=1e-4)
    summary = json.loads((run / "evaluation.json").read_text())
    assert 0 < summary["trials"][0]["metrics"][f"{headline}_max"] <= most and "random" in summary["baselines"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('callbacks = "parts:Stomp"', "cannot load the callback, 'parts:Stomp'.*no attribute"),
        ('callbacks = "absent:Stamp"', "No module named 'absent'"),
        ('callbacks = "Stamp"', "write a hook as module:Name"),
        ('callbacks = "parts:Linear"', "not a subclass of RLlibCallback"),
        ('module = "parts:Stamp"', "not a subclass of RLModule"),
        ('module = "parts:Narrow"', "the module parts:Narrow cannot act in CartPole-v1: RuntimeError: mat1"),
        ('module = "parts:NoCritic"', "lacks ValueFunctionAPI, which PPO needs"),
        ('learner = "parts:Stamp"', "not a subclass of PPOTorchLearner"),
        ('wrappers = "parts:absent"', "cannot load the wrapper"),
        ('wrappers = "parts:Stamp"', "the wrapper parts:Stamp failed"),
        ('algorithm = "parts:Stamp"', "not a subclass of AlgorithmConfig"),
    ],
)
def test_a_bad_hook_is_named_before_anything_is_written(text, cause, write, tmp_path):
    with pytest.raises(InputError, match=cause):
        train(write(f'env = "CartPole-v1"\n{text}'), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_hook_that_always_fails_on_a_remote_runner_ends_the_trial(write, ray_cluster, tmp_path):
    path = write(
        """env = "CartPole-v1"
        callbacks = "parts:Crashing"
        env_runners = { num_env_runners = 1, sample_timeout_s = 5 }"""
    )
    with pytest.raises(TrainingFailed, match="a remote runner failed 3 times in a row"):
        train(path, tmp_path / "run", quiet=True)


def test_wrappers_are_refused_for_several_agents(write):
    with pytest.raises(InputError, match="wrappers are for a single agent"):
        train(write('env = "NegotiationDuel-v0"\nwrappers = "parts:Generous"'), dry_run=True)


@pytest.mark.slow
def test_appo_gives_anyones_module_a_target(write, ray_cluster, tmp_path):
    path = write('env = "CartPole-v1"\nalgorithm = "APPO"\nmodule = "parts:Linear"')
    experiment = load_experiment(path, {"steps": 20_000, "evaluation.interval": 0})
    algorithm = config_of(experiment).build_algo()
    assert any(
        "total_loss" in algorithm.train().get("learners", {}).get("default_policy", ()) for _ in range(10)
    )
    algorithm.save_to_path(tmp_path / "saved")
    algorithm.stop()
    assert evaluate(tmp_path / "saved", episodes=2)["trials"][0]["metrics"]["episodes"] == 2
