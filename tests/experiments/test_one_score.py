"""A policy scores the same by every route, and a run goes on as it was trained."""

import json
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest
from onnx_support import Exported
from pettingzoo.classic.tictactoe import tictactoe
from support import results_of

from rllib_envs import InputError
from rllib_envs.experiments import evaluate, export, load_policy, record, resume, train
from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
from rllib_envs.experiments.envs.factory import SMALL_FIRST_SEED

pytestmark = pytest.mark.usefixtures("ray_cluster")

EPISODES = 6
SMALL = {"evaluation.final_episodes": EPISODES, "evaluation.episodes": 2, "model.fcnet_hiddens": [16]}
NORMALISED = ["gymnasium.wrappers:NormalizeObservation", "gymnasium.wrappers:NormalizeReward"]
PREVIOUS = {"name": "PrevActionsPrevRewards", "n_prev_actions": 2}
CASES = {
    "plain": ("CartPole-v1", {}),
    "wrapped": ("Pendulum-v1", {"wrappers": ["user_wrappers:rescaled"]}),
    "statistics": ("Pendulum-v1", {"wrappers": NORMALISED}),
    "recurrent": ("CartPole-v1", {"model.use_lstm": True}),
    "skipping": (
        "CartPole-v1",
        {"wrappers": ["user_wrappers:skipping", "gymnasium.wrappers:TimeAwareObservation"]},
    ),
    "normalised": ("Pendulum-v1", {"normalize": True, "transcripts": True}),
    "connected": ("CartPole-v1", {"connectors": [PREVIOUS], "normalize": True}),
    "game": ("pettingzoo.classic.tictactoe.tictactoe:env", {"critic": "shared", "normalize": True}),
}


@pytest.fixture(scope="module")
def runs(ray_cluster, tmp_path_factory):
    class Runs(dict):
        def __missing__(self, name):
            env, overrides = CASES[name]
            folder = tmp_path_factory.mktemp(name) / "run"
            return self.setdefault(
                name, train(env, folder, steps=4000, overrides=SMALL | overrides, quiet=True)
            )

    return Runs()


def by_hand(env, policy, reads_reward=False):
    returns = []
    for number in range(EPISODES):
        (observation, _), total, is_over = env.reset(seed=SMALL_FIRST_SEED + number), 0.0, False
        policy.reset()
        last = {"reward": 0.0} if reads_reward else {}
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation, **last))
            last = last and {"reward": reward}
            total, is_over = total + reward, terminated or truncated
        returns.append(total)
    return np.mean(returns)


def scores_in_tables(run, metric):
    evaluations = json.loads((run / "evaluation.json").read_text()), evaluate(run)
    return [evaluation["trials"][0]["metrics"][metric] for evaluation in evaluations]


@pytest.mark.parametrize("name", [name for name in CASES if name != "game"])
def test_the_table_eval_a_loop_and_onnx_agree(name, runs, tmp_path):
    run, env = runs[name], gym.make(CASES[name][0])
    closing, again = scores_in_tables(run, "episode_return_mean")
    assert again == closing
    assert by_hand(env, load_policy(run), name == "connected") == pytest.approx(closing, rel=1e-6)
    if name in ("skipping", "connected"):
        with pytest.raises(InputError, match=r"TimeAwareObservation|MaxAndSkipObservation|PrevActions"):
            export(run, tmp_path / "onnx")
    else:
        assert by_hand(env, Exported(run, tmp_path / "onnx")) == pytest.approx(closing, rel=1e-3)


def test_they_agree_in_a_pettingzoo_game(runs, tmp_path):
    run, env = runs["game"], tictactoe.env()

    def first_players_return(policy):
        total = 0.0
        for number in range(EPISODES):
            env.reset(seed=SMALL_FIRST_SEED + number)
            for agent in env.agent_iter():
                observation, reward, terminated, truncated, _ = env.last()
                total += reward if agent == "player_1" else 0
                env.step(None if terminated or truncated else int(policy(observation)))
        return total / EPISODES

    routes = [first_players_return(load_policy(run)), first_players_return(Exported(run, tmp_path / "onnx"))]
    assert len({*scores_in_tables(run, "player_1_return_mean"), *routes}) == 1


def test_a_wrapper_never_changes_the_score(runs):
    """Normalised rewards are near 0, and a pendulum that has hardly trained loses hundreds."""
    scores = [result["score"] for result in results_of(runs["statistics"] / "seed-0")]
    assert all(-2000 < score < -500 for score in scores)


def statistics_in(checkpoint):
    return pickle.loads((checkpoint / "wrappers.pkl").read_bytes())["state"][-1]["obs_rms"]


def test_running_statistics_go_on_after_a_resume(runs, tmp_path):
    run = shutil.copytree(runs["statistics"], tmp_path / "run")
    before = statistics_in(max(run.glob("seed-0/checkpoint_*")))["count"]
    resume(run, steps=6000, quiet=True)
    assert 1.2 * before < statistics_in(max(run.glob("seed-0/checkpoint_*")))["count"] < 2.1 * before


def test_normalize_goes_on_after_a_resume_and_in_a_run_that_starts_from_it(runs, tmp_path):
    def counted(run):
        ((state,),) = (
            each.values() for each in Checkpoint(max(run.glob("seed-0/checkpoint_*"))).filter_states()
        )
        return state["running_stats"][0]["num_pushes"]

    run, before = shutil.copytree(runs["normalised"], tmp_path / "run"), counted(runs["normalised"])
    assert all(-2000 < result["score"] < -500 for result in results_of(run / "seed-0"))
    resume(run, steps=6000, quiet=True)
    assert 1.2 * before < counted(run) < 2.1 * before
    later = SMALL | {"start_from": runs["normalised"]}
    with pytest.raises(InputError, match="on another scale"):
        train("Pendulum-v1", tmp_path / "refused", steps=1000, overrides=later, quiet=True)
    other = train(
        "Pendulum-v1", tmp_path / "other", steps=1000, overrides=later | {"normalize": True}, quiet=True
    )
    assert 1000 < counted(other) - before < 3000


def test_a_policy_behind_wrappers_is_recorded_in_the_bare_env(runs, tmp_path):
    record(runs["statistics"], tmp_path / "dataset", episodes=1)
    replay = gym.make("rllib_envs:Replay-v0", dataset_path=tmp_path / "dataset", split="all")
    assert np.hypot(*replay.reset()[0][:2]) == pytest.approx(1)  # a cosine and a sine


def test_sac_keeps_its_temperature_and_its_buffer(tmp_path):
    settings = {
        "algorithm": "SAC",
        "training.num_steps_sampled_before_learning_starts": 200,
        "training.alpha_lr": 0.02,
    }
    settings |= {"evaluation.interval": 25, "checkpoint_interval": 25}
    run = train("Pendulum-v1", tmp_path / "run", steps=500, overrides=SMALL | settings, quiet=True)
    count = len(results_of(run / "seed-0"))
    resume(run, steps=550, quiet=True)
    last, following = (
        each["learners"]["default_policy"]["alpha_value"]
        for each in results_of(run / "seed-0")[count - 1 :][:2]
    )
    assert last < 0.6 and following == pytest.approx(last, abs=0.1)
    buffer = pickle.loads((max(run.glob("seed-0/checkpoint_*")) / "replay_buffer.pkl").read_bytes())["state"]
    assert buffer["added"] >= 550


COUNTER = """
import gymnasium as gym
from user_envs import Cue

class Counting(Cue):
    built = 0

    def __init__(self):
        type(self).built += 1
        self.number = self.built

    def step(self, action):
        return self.shown(), float(self.number), True, False, {}
"""


def test_each_seed_meets_a_users_code_afresh_and_an_edit_is_noticed(tmp_path, monkeypatch, caplog):
    (module := tmp_path / "counting.py").write_text(COUNTER)
    monkeypatch.chdir(tmp_path)
    settings = {"env_runners.num_envs_per_env_runner": 1, "training.train_batch_size_per_learner": 64}
    settings |= {"training.minibatch_size": 64, "evaluation.interval": 0}
    run = train("counting:Counting", "run", seeds=5, steps=64, overrides=SMALL | settings, quiet=True)
    assert len({results_of(run / f"seed-{seed}")[0]["score"] for seed in range(5)}) == 1

    module.write_text(COUNTER + "\n# A comment changes nothing.\n")
    evaluate(run)
    assert "changed" not in caplog.text
    module.write_text(COUNTER.replace("float(self.number)", "2.0 * self.number"))
    evaluate(run)
    assert "the env's code has changed since this run" in caplog.text
    with pytest.raises(InputError, match="the env's code has changed"):
        resume(run, steps=128)
