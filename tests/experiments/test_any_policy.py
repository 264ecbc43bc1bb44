"""A function, a checkpoint, someone's own Tune folder or a numeric run, wherever a policy is taken."""

import json

import gymnasium as gym
import numpy as np
import pytest
from onnx_support import Exported
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from support import command

from rllib_envs import InputError, make
from rllib_envs.experiments import baseline, best_checkpoint, evaluate, load_policy, ppo_config, record
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan


def metrics(summary):
    return summary["trials"][0]["metrics"]


def accept(observation):
    return [1, 0, 0]


class AcceptsSecond:
    """Needs its memory to be kept by slot, and cleared for each episode."""

    def __init__(self):
        self.moves = {}

    def reset(self, slots):
        self.moves |= dict.fromkeys(slots.tolist(), 0)

    def act(self, batch):
        self.moves |= {slot: self.moves[slot] + 1 for slot in batch.slots.tolist()}
        return [[1 if self.moves[slot] > 1 else 2, 0, 0] for slot in batch.slots.tolist()]


def test_a_function_scores_as_the_baseline_that_it_copies():
    summary = baseline("Negotiation-v0", f"{__name__}:accept", episodes=300)
    np.testing.assert_equal(metrics(summary), summary["baselines"]["accept"]["metrics"])
    assert summary["trials"][0]["differences"]["accept"]["mean"] == 0


def test_a_policy_with_memory_starts_each_episode_afresh():
    experiment = load_experiment("Negotiation-v0")
    played = Plan(experiment).final(4100).envs.play(AcceptsSecond())  # more than one batch
    rounds = played.numbers("rounds")[played.columns["deal"]]
    assert len(rounds) > 3000 and rounds.min() == 2


def test_a_function_gets_a_users_observations_as_the_env_gives_them():
    def stick_on_17(hand):
        return int(hand[0] < 17)

    summary = baseline("Blackjack-v1", stick_on_17, episodes=500)
    assert summary["trials"][0]["differences"]["random"]["interval"][0] > 0


@pytest.mark.parametrize(
    ("env", "policy", "cause"),
    [
        ("Negotiation-v0", lambda seen: 1, r"gave 1, but an action is MultiDiscrete.*shape \(3,\)"),
        ("Negotiation-v0", lambda seen: "accept", "but an action is"),
        ("Negotiation-v0", lambda seen: seen[99], r"failed on an observation of shape .*IndexError"),
        ("Negotiation-v0", lambda: 1, "is not a function of an observation"),
        ("Negotiation-v0", "math:pi", "is not a function of an observation"),
        ("Negotiation-v0", "absent:act", "No module named 'absent'"),
        ("Negotiation-v0", "time_baesd", "did you mean 'time_based'"),
        ("Negotiation-v0", "hf:model", "language models are for text envs"),
        ("CartPole-v1", lambda seen: 2, "gave 2.0, which is not in Discrete"),
        ("NegotiationText-v0", lambda turns: "accept", "repl"),
    ],
)
def test_a_policy_of_the_wrong_shape_is_refused(env, policy, cause):
    with pytest.raises(InputError, match=cause):
        baseline(env, policy, episodes=3)


def test_a_checkpoint_plays_as_its_run_does_in_numbers_and_in_words(stored_run):
    checkpoint, few = best_checkpoint(stored_run), {"episodes": 60}
    of_run = evaluate(stored_run, **few)
    np.testing.assert_equal(metrics(evaluate(checkpoint, **few)), metrics(of_run))
    task = {"env_config.task": of_run["env_config"]["task"]}
    in_words = metrics(baseline("NegotiationText-v0", stored_run, overrides=task, **few))
    for name in ("grade_mean", "deal_rate", "deal_price_mean"):
        assert in_words[name] == pytest.approx(metrics(of_run)[name])
    with pytest.raises(InputError, match="trained on other spaces"):
        baseline("CartPole-v1", stored_run)


def test_two_projects_with_one_module_name_each_get_their_own(tmp_path):
    source = """
import gymnasium as gym

def make():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1", max_episode_steps=1), lambda _: {})"""
    for pay in (1, 2):
        (folder := tmp_path / str(pay)).mkdir()
        (folder / "namesake.py").write_text(source.format(pay))
        (folder / "mine.toml").write_text('env = "namesake:make"')
    scores = [metrics(baseline(tmp_path / f"{pay}/mine.toml", "random", episodes=1)) for pay in (1, 2, 1)]
    assert [score["episode_return_mean"] for score in scores] == [1, 2, 1]


def test_any_policy_is_recorded(tmp_path):
    assert record("Negotiation-v0", tmp_path / "mine", policy=f"{__name__}:accept", episodes=5) == 5
    env = make("Replay-v0", dataset_path=tmp_path / "mine")
    info = env.reset()[1]
    while "outcome" not in info:
        info = env.step(np.array(accept(None)))[4]
    assert info["outcome"]["action_agreement"] == 1


def tuned(config, folder, iterations):
    checkpoints = tune.CheckpointConfig(checkpoint_at_end=True)
    run = tune.RunConfig(
        "mine", str(folder), stop={"training_iteration": iterations}, checkpoint_config=checkpoints, verbose=0
    )
    return tune.Tuner("PPO", param_space=config, run_config=run).fit()[0].checkpoint.path


@pytest.mark.slow
def test_a_users_tune_folder_plays_through_its_filter_and_its_memory(ray_cluster, tmp_path):
    """Against RLlib's own runner, on the same seeds."""
    config = (
        PPOConfig()
        .environment("Pendulum-v1")
        .env_runners(num_env_runners=0, env_to_module_connector=lambda *_, **__: MeanStdFilter())
        .rl_module(
            model_config={"use_lstm": True, "lstm_cell_size": 8, "fcnet_hiddens": [8], "max_seq_len": 5}
        )
        .training(train_batch_size_per_learner=400, num_epochs=1, lr=0.01)
        .debugging(seed=0)
    )
    checkpoint = tuned(config, tmp_path, 2)
    summary = json.loads(command("eval", tmp_path / "mine", "--episodes", 2, "--json").stdout)

    algorithm = config.algo_class.from_checkpoint(checkpoint)
    runner, returns = algorithm.env_runner, []
    (own_filter,) = runner._env_to_module[MeanStdFilter]
    own_filter._update_stats, reset = False, runner.env.reset
    for number in range(2):
        seed = Plan(load_experiment("Pendulum-v1")).envs.first_seed + number
        runner.env.reset = lambda seed=None, options=None, own=seed: reset(seed=own)
        returns.append(runner.sample(num_episodes=1, explore=False)[0].get_return())
    algorithm.stop()
    assert summary["env"] == "Pendulum-v1" and "random" in summary["baselines"]
    assert metrics(summary)["episode_return_mean"] == pytest.approx(np.mean(returns), rel=1e-4)
    exported, loaded = Exported(checkpoint, tmp_path / "onnx"), load_policy(checkpoint)
    for seen in np.random.default_rng(0).uniform(-1, 1, (20, 3)).astype(np.float32):
        np.testing.assert_allclose(exported(seen), loaded(seen), atol=1e-4)


@pytest.mark.slow
def test_a_users_shopper_plays_the_pages_as_it_plays_the_candidates(ray_cluster, tmp_path):
    tuned(ppo_config("WebShop-v0", steps=8000).evaluation(evaluation_interval=None), tmp_path, 8)
    in_numbers = evaluate(tmp_path / "mine", episodes=300)
    in_words = baseline("WebShopText-v0", tmp_path / "mine", episodes=300)
    assert metrics(in_words)["invalid_actions_max"] == 0
    assert metrics(in_words)["task_score_mean"] == pytest.approx(
        metrics(in_numbers)["task_score_mean"], abs=0.06
    )
    assert isinstance(load_policy(tmp_path / "mine").action_space, gym.spaces.Discrete)
    seen = gym.make("WebShop-v0").reset(seed=5)[0]
    assert Exported(tmp_path / "mine", tmp_path / "onnx")(seen) == load_policy(tmp_path / "mine")(seen)
