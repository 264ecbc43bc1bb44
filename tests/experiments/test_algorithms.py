"""Other algorithms than PPO, other envs than ours, and duel analysis."""

import json

import pytest
from rllib_support import config_of
from support import command, results_of

from rllib_envs import InputError
from rllib_envs.experiments import cross_play, evaluate, exploitability, load_policy, train
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.testing import assert_score

pytestmark = pytest.mark.usefixtures("ray_cluster")

OWN_ENV = """
import gymnasium as gym

class Guess(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, Sides):
        self.observation_space = gym.spaces.Dict({"side": gym.spaces.Discrete(Sides)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(self.observation_space["side"].n))
        return {"side": self.side}, {}

    def step(self, action):
        right = {0: "even", 1: "odd"}[action] == ("odd" if self.side % 2 else "even")
        return {"side": 0}, 5.0 * right, True, False, {"outcome": {"right": right, "side": str(self.side)}}
"""


@pytest.mark.parametrize(
    ("algorithm", "preset"),
    [("APPO", "negotiation-curriculum"), ("APPO", "webshop"), ("IMPALA", "negotiation-duel")],
)
def test_asynchronous_algorithms_report_the_same_metrics(algorithm, preset, tmp_path):
    small = {"training.train_batch_size_per_learner": 32, "env_runners": {"rollout_fragment_length": 32}}
    overrides = {"algorithm": algorithm, "steps": 10_000, "evaluation.episodes": 5, **small}
    experiment = load_experiment(preset, overrides)
    built, spec = config_of(experiment).build_algo(), experiment.declared
    result = built.train()
    while not any("total_loss" in module for module in result.get("learners", {}).values()):
        assert built.iteration < 30
        result = built.train()
    built.save_to_path(tmp_path)
    built.stop()
    assert type(built).__name__ == algorithm and built.config.env_runner_cls is None
    assert result["env_runners"][spec.task]["episodes"] > 0
    assert result["score"] == result["evaluation"]["env_runners"][spec.task][f"{spec.headline}_mean"]
    policy = load_policy(tmp_path, agent="buyer" if spec.multi_agent else None)
    assert policy.action_space.contains(policy(policy.observation_space.sample()))


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_asynchronous_algorithms_learn(algorithm, tmp_path):
    (tmp_path / "guessing.py").write_text(OWN_ENV)
    (path := tmp_path / "mine.toml").write_text(
        'env = "guessing:Guess"\nheadline = "right"\nenv_config.Sides = 16'
    )
    overrides = {"algorithm": algorithm, "stop.score": 1, "evaluation.interval": 1, "checkpoint_interval": 1}
    run = train(path, tmp_path / "run", steps=60_000, overrides=overrides, quiet=True)
    assert_score(run, at_least=0.9, beats="random")  # an untrained network gets about half


def test_a_users_env_trains_on_the_fast_path_and_is_scored_by_its_outcome(tmp_path):
    (tmp_path / "guessing.py").write_text(OWN_ENV)
    (path := tmp_path / "mine.toml").write_text(
        'env = "guessing:Guess"\nheadline = "right"\nenv_config.Sides = 4'
    )
    with pytest.raises(InputError, match="did you mean 'right'"):
        train(path, tmp_path / "run", overrides={"headline": "rihgt"})
    run = train(path, tmp_path / "run", steps=6000, quiet=True)
    last = results_of(run / "seed-0")[-1]
    assert last["score"] == 1 == last["evaluation"]["env_runners"]["outcome"]["by_side"]["3"]["right_rate"]
    assert "stock RLlib" not in (run / "ray.log").read_text()
    (trial,) = json.loads(command("eval", run, "--json", cwd="/").stdout)["trials"]
    assert (trial["metrics"]["right_rate"], trial["metrics"]["episode_return_mean"]) == (1, 5)
    assert trial["differences"]["random"]["interval"][0] > 0.3


def test_cross_play_and_best_responses(stored_run, tmp_path):
    overrides = {"league.interval": 4000, "league.opponents": 1, "evaluation.episodes": 200}
    run = train("negotiation-league", tmp_path / "run", steps=10_000, overrides=overrides, quiet=True)
    table, own = cross_play(run, episodes=1000), evaluate(run, episodes=1000)
    assert table["cells"]["run/seed-0"]["run/seed-0"]["grade"]["mean"] == pytest.approx(
        own["trials"][0]["metrics"]["grade_mean"]
    )
    scripts = table["cells"]["time_based"]
    assert scripts["time_based"]["welfare"]["mean"] == pytest.approx(
        own["baselines"]["time_based"]["metrics"]["welfare_mean"]
    )
    assert scripts["time_based_soft"]["grade"]["mean"] > scripts["time_based_hard"]["grade"]["mean"]
    row = [
        cell["grade"]["mean"] for name, cell in table["cells"]["run/seed-0"].items() if "time_based" in name
    ]
    assert table["strangers"]["run"]["mean"] == pytest.approx(sum(row) / 3)

    bounds = exploitability(run, steps=40_000, episodes=1000)
    gains = [bounds["trials"]["run/seed-0"][agent] for agent in ("buyer", "supplier")]
    assert all(gain["interval"][0] > 0 for gain in gains)  # so short a run leaves much on the table
    assert (bounds["steps"], bounds["lower_bound"]["mean"]) == (40_000, sum(gain["mean"] for gain in gains))
    with pytest.raises(InputError, match="not on NegotiationDuel-v0"):
        cross_play([run, stored_run])
