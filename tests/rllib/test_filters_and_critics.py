"""Running statistics across runners and restores, scaled rewards, and the shared critic."""

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from rich.console import Console
from rllib_support import config_of, weights
from rllib_users import Diary, Repeating, Watched, plain, watched

from rllib_envs import InputError
from rllib_envs.experiments import fast_path
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.training.preflight import _checked_variants
from rllib_envs.rllib.compat.filters import filters_in, filters_of, pipelines_of
from rllib_envs.rllib.compat.seeding import separate_streams
from rllib_envs.rllib.hooks import add_hook
from rllib_envs.rllib.reward_scaling import ScaleRewards

CARTS = "ray.rllib.examples.envs.classes.multi_agent:MultiAgentCartPole"
KNIGHTS = "pettingzoo.butterfly.knights_archers_zombies.knights_archers_zombies:parallel_env"


def statistics(pipeline):
    stats = filters_of(filters_in(pipeline)[0])[None].running_stats
    return np.array([stats.num_pushes, *stats.mean, *stats.std])


def of_runners(group):
    return group.foreach_env_runner(lambda runner: statistics(runner._env_to_module))


@pytest.mark.parametrize("runners", [0, 2])
def test_a_filter_has_the_statistics_of_all_that_was_seen(runners, ray_cluster, tmp_path):
    config = plain(Watched, lambda: [FlattenObservations(), MeanStdFilter()]).env_runners(
        num_env_runners=runners, num_cpus_per_env_runner=0
    )
    algorithm = fast_path(
        config.evaluation(evaluation_interval=1, evaluation_duration=2), strict=True
    ).build_algo()
    for _ in range(3):
        algorithm.train()
    seen = np.concatenate(
        algorithm.env_runner_group.foreach_env_runner(watched, local_env_runner=not runners)
    )
    true = [len(seen), *seen.mean(0), *seen.std(0, ddof=1)]
    np.testing.assert_allclose(statistics(pipelines_of(algorithm)[0]), true, rtol=1e-4)
    np.testing.assert_allclose(of_runners(algorithm.eval_env_runner_group), [true], rtol=1e-4)

    algorithm.save_to_path(tmp_path)
    algorithm.stop()
    restored = Algorithm.from_checkpoint(tmp_path)
    for each in of_runners(restored.env_runner_group):
        np.testing.assert_allclose(each, true, rtol=1e-4)
    restored.train()
    more = sum(map(len, restored.env_runner_group.foreach_env_runner(watched, local_env_runner=not runners)))
    assert statistics(pipelines_of(restored)[0])[0] == len(seen) + more
    restored.stop()


@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes"])
def test_remote_runners_call_back_and_log_as_stock_does(mode, ray_cluster):
    def trained(fast):
        config = plain("CartPole-v1", MeanStdFilter).callbacks(
            [Repeating, Diary], on_environment_created=separate_streams
        )
        config.env_runners(
            num_env_runners=2, num_cpus_per_env_runner=0, num_envs_per_env_runner=1, batch_mode=mode
        )
        add_hook(config, "share_filters")  # RLlib's own merge is inexact
        algorithm = (fast_path(config, strict=True) if fast else config).build_algo()
        logged = algorithm.train()["env_runners"]
        calls = algorithm.env_runner_group.foreach_env_runner(
            lambda runner: [call[:4] for call in runner._callbacks[1].calls[0]], local_env_runner=False
        )
        merged = statistics(pipelines_of(algorithm)[0])
        algorithm.stop()
        return calls, [logged[name] for name in ("diary_calls", "episode_return_mean", "num_episodes")] + [
            *merged
        ]

    (stock_calls, stock), (calls, ours) = trained(False), trained(True)
    assert [[call[:3] for call in each] for each in calls] == [
        [call[:3] for call in each] for each in stock_calls
    ]
    assert ours == pytest.approx(stock, rel=1e-5)


def test_rewards_are_scaled_alike_on_both_paths_and_the_scale_is_saved(ray_cluster, tmp_path):
    def scaling_of(algorithm):
        return algorithm.learner_group._learner._learner_connector[ScaleRewards][0]

    sums = []
    for fast in (False, True):
        overrides = {"normalize": "rewards", "fast": fast, "callbacks": "rllib_users:Repeating"}
        config = config_of(load_experiment("Pendulum-v1", overrides)).debugging(seed=0)
        algorithm = config.reporting(min_sample_timesteps_per_iteration=0).build_algo()
        assert algorithm.train()["learners"]["default_policy"]["vf_loss"] < 10  # thousands, unscaled
        sums.append(scaling_of(algorithm).get_state()["sums"]["default_policy"])
    np.testing.assert_allclose(*sums, rtol=1e-4)
    restored = Algorithm.from_checkpoint(algorithm.save_to_path(tmp_path))
    assert (scaling_of(restored).get_state()["sums"]["default_policy"] == sums[1]).all()


@pytest.mark.parametrize(
    "more", [{}, {"policies": "separate", "model.use_lstm": True}, {"algorithm": "APPO"}]
)
def test_a_shared_critic_sees_every_agent_and_the_actor_only_its_own(more, ray_cluster):
    config = config_of(load_experiment(CARTS, {"critic": "shared", "env_config.num_agents": 3} | more))
    env = config.env(config.env_config)
    seen = env.reset(seed=0)[0]
    assert all(
        (each[:12] == np.concatenate([other[12:] for other in seen.values()])).all() for each in seen.values()
    )

    algorithm = config.reporting(min_sample_timesteps_per_iteration=600).build_algo()
    name = min(config.policies)
    module = algorithm.learner_group._learner.module[name].unwrapped()
    before = weights(module)
    algorithm.train()
    assert (weights(module) != before).any()
    rows = torch.rand(2, 16)
    rows[1, 12:] = rows[0, 12:]
    batch = {"obs": rows}
    if module.is_stateful():
        state = {
            part: {key: value[None].repeat(2, 1, 1) for key, value in each.items()}
            for part, each in module.get_initial_state().items()
        }
        batch = {"obs": rows[:, None], "state_in": state}
    (first, second), values = (
        module.forward_inference(batch)["action_dist_inputs"],
        module.compute_values(batch),
    )
    assert torch.equal(first, second) and values[0] != values[1]
    algorithm.stop()


def test_an_envs_own_state_is_what_the_critic_sees():
    config = config_of(load_experiment(KNIGHTS, {"critic": "shared"}))
    env = config.env(config.env_config)
    seen, state = env.reset(seed=0)[0], env.env.env.env.state().ravel()
    assert all(np.allclose(each[: len(state)], state) for each in seen.values()) and state.any()


@pytest.mark.parametrize(
    ("env", "overrides", "cause"),
    [
        ("CartPole-v1", {"critic": "shared"}, "several agents"),
        (CARTS, {"critic": "shared", "algorithm": "DQN", "env_config.num_agents": 2}, "PPO, APPO or IMPALA"),
        (
            CARTS,
            {"critic": "shared", "model.vf_share_layers": True, "env_config.num_agents": 2},
            "do not share",
        ),
        ("CartPole-v1", {"normalize": "rewards", "algorithm": "DQN"}, "needs PPO"),
        ("CartPole-v1", {"connectors": "MeanStdFiltre"}, "did you mean 'MeanStdFilter'"),
        ("CartPole-v1", {"connectors": [{"name": "MeanStdFilter", "clip": 5}]}, "argument of MeanStdFilter"),
        ("CartPole-v1", {"connectors": "FrameStacking"}, "set frames"),
        ("CartPole-v1", {"env_runners.observation_filter": "MeanStdFilter"}, "set normalize"),
        ("user_envs:MaskedCountdown", {"connectors": "PrevActionsPrevRewards"}, "would change the mask"),
        ("WebShop-v0", {"normalize": True}, "reads its own spaces"),
    ],
)
def test_what_cannot_be_honoured_is_refused(env, overrides, cause):
    with pytest.raises(InputError, match=cause):
        _checked_variants(load_experiment(env, overrides), Console(quiet=True), is_new=True)
