import collections
import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.offline.offline_prelearner import OfflinePreLearner
from rllib_support import weights
from support import results_of

from rllib_envs import InputError, make
from rllib_envs.callbacks import ReplayMetrics
from rllib_envs.experiments import load_policy, record, resume, train
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan

pytestmark = pytest.mark.usefixtures("ray_cluster")


class Visits(RLlibCallback):
    def on_episode_end(self, *, env_runner, env, env_index, **_):
        env_runner.visits[env_index].append(env.envs[env_index].unwrapped.episode_index)


@pytest.mark.parametrize("multi_agent", [False, True])
def test_one_epoch_over_runners_and_copies_visits_each_episode_once(tmp_path, multi_agent):
    record("negotiation-single", tmp_path, policy="random", episodes=23)
    config = PPOConfig().environment(
        f"Replay{'MultiAgent' * multi_agent}-v0", env_config={"dataset_path": tmp_path}
    )
    config.env_runners(num_env_runners=2, num_envs_per_env_runner=3).callbacks([ReplayMetrics, Visits])
    if multi_agent:
        config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")
    epoch = []
    for index in (1, 2):
        runner = (MultiAgentEnvRunner if multi_agent else SingleAgentEnvRunner)(
            config=config, worker_index=index
        )
        runner.visits = collections.defaultdict(list)
        runner.sample(num_timesteps=90)
        for copy, env in enumerate(runner.env.unwrapped.envs):
            epoch += runner.visits[copy][: len(env.unwrapped.shard.indices)]
    assert sorted(epoch) == list(range(23))


@pytest.mark.parametrize("by_episode", [True, False])
def test_rllibs_own_recordings_of_box_actions_replay_the_real_dynamics(tmp_path, by_episode):
    config = (
        PPOConfig().environment("Pendulum-v1").env_runners(num_env_runners=0, batch_mode="complete_episodes")
    )
    config.offline_data(
        output=f"local://{tmp_path}",
        output_write_episodes=by_episode,
        output_write_method_kwargs={"min_rows_per_file": 400},
    )
    from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner

    OfflineSingleAgentEnvRunner(config=config, worker_index=0).sample(num_episodes=1)
    live = gym.make("Pendulum-v1").unwrapped
    env = make("Replay-v0", dataset_path=tmp_path, action_space=live.action_space)
    cos, sin, speed = env.reset()[0]
    live.reset()
    live.state = np.array([np.arctan2(sin, cos), speed], np.float64)
    for _ in range(10):
        observation, *_, info = env.step(None)
        np.testing.assert_allclose(live.step(info["data_action"])[0], observation, atol=1e-4)


def test_rllibs_own_offline_input_reads_a_recording(tmp_path):
    import ray
    from ray.rllib.algorithms.bc import BCConfig

    record("negotiation-multi", tmp_path, policy="time_based", episodes=50)
    env = make("Negotiation-v0", task="multi_issue")
    spaces = {"default_policy": (env.observation_space, env.action_space)}
    config = (
        BCConfig()
        .offline_data(input_=str(tmp_path), input_read_episodes=True)
        .training(train_batch_size_per_learner=64)
    )
    prelearner = OfflinePreLearner(config=config, module_spec=config.get_multi_rl_module_spec(spaces=spaces))
    rows = ray.data.read_parquet(str(tmp_path)).take_batch(100)
    assert len(rows["item"]) == 50
    batch = prelearner(rows)
    assert (batch["default_policy/obs"].shape, batch["default_policy/actions"].shape) == ((64, 25), (64, 4))


def test_bc_clones_time_based_and_ppo_starts_from_the_clone(tmp_path):
    folder = train("replay-bc", tmp_path / "bc", steps=400_000)
    summary = json.loads((folder / "evaluation.json").read_text())
    metrics = summary["trials"][0]["metrics"]
    assert metrics["grade_mean"] > 0.95 * summary["baselines"]["time_based"]["metrics"]["grade_mean"]
    assert (metrics["action_agreement_mean"] > 0.8, summary["trials"][0]["held_out_episodes"]) == (True, 500)
    before = results_of(folder / "seed-0")
    shutil.rmtree(sorted(folder.glob("seed-0/checkpoint_*"))[-1])
    after = results_of(resume(folder, quiet=True) / "seed-0")
    assert [row["num_env_steps_sampled_lifetime"] for row in after] == [
        row["num_env_steps_sampled_lifetime"] for row in before
    ]
    assert after[-1]["iterations_since_restore"] <= 5 and after[-1]["score"] == pytest.approx(
        before[-1]["score"], abs=0.03
    )
    experiment = load_experiment(
        "negotiation-multi", {"start_from": folder, "model": {"fcnet_hiddens": [64, 64]}}
    )
    started = Plan(experiment).algorithm.build_config().build_algo().get_module()
    np.testing.assert_array_equal(weights(started), weights(load_policy(folder).network.module))
    with pytest.raises(InputError, match="other spaces"):
        train("negotiation-single", tmp_path / "ppo", overrides={"start_from": folder})


@pytest.mark.parametrize(
    "name",
    [
        "openrl/pendulum_numpy2.pkl",
        "openrl/identity.pkl",
        "openrl/simple_spread.pkl",
        "minari/cartpole/random-v0",
    ],
)
def test_marwil_trains_on_other_peoples_datasets(shared_data, name, tmp_path):
    path = shared_data / "offline" / name
    if "pendulum" in name:  # two episodes cannot fill three splits
        record(path, tmp_path / "a"), record(path, tmp_path / "b")
        path = tmp_path
    experiment = load_experiment("replay-marwil", {"env_config.dataset_path": path})
    result = Plan(experiment).algorithm.build_config().build_algo().train()
    metrics = result["evaluation"]["env_runners"]["replay"]
    assert result["score"] == metrics.get("action_agreement_mean", -metrics.get("action_error_mean", 0))
    assert metrics["episodes"] >= 1 and metrics["invalid_actions_max"] == 0


def test_ppo_on_a_replay_env_is_refused(tmp_path):
    with pytest.raises(InputError, match="replay-bc or replay-marwil"):
        train("replay-bc", tmp_path / "run", overrides={"algorithm": "PPO"})
