"""On the same episodes, callbacks and filters see on the fast path what they see in stock RLlib."""

import collections
import functools

import numpy as np
import pytest
import tree
from generated_envs import Crowd
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from rllib_support import modules_of, repeatable
from rllib_users import USERS_CONFIGS, Diary, plain, shared

from rllib_envs.experiments import add_metrics, fast_path
from rllib_envs.rllib.compat.filters import filters_in
from rllib_envs.rllib.compat.returns import keep_ledgers
from rllib_envs.rllib.compat.seeding import separate_streams

CONFIGS = USERS_CONFIGS | {
    f"a crowd {rules}": functools.partial(
        lambda rules: shared(plain(Crowd, rules=rules).environment(disable_env_checking=True)), rules
    )
    for rules in range(3)
}


def runner_of(config, fast):
    config.callbacks(on_environment_created=separate_streams)
    stock = MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
    runner = (fast_path(config).env_runner_cls if fast else stock)(config=config)
    if config.is_multi_agent:
        keep_ledgers(runner)  # without which RLlib's episodes fail on a crowd
    for module in modules_of(runner):
        repeatable(module)
    return runner


def assert_same(ours, theirs):
    assert [path for path, _ in tree.flatten_with_path(ours)] == [
        path for path, _ in tree.flatten_with_path(theirs)
    ]
    for (path, a), b in zip(tree.flatten_with_path(ours), tree.flatten(theirs), strict=True):
        if path[-1] == "prob":  # FrozenLake's info, which Gymnasium's vector env casts to a whole number
            continue
        if a is None or isinstance(a, str):
            assert a == b, path
        else:
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, err_msg=str(path))


def statistics_of(runner):
    states = [each.get_state() for each in filters_in(runner._env_to_module)]
    names = ("num_pushes", "mean_array", "sum_sq_diff_array")
    return [
        [[stats[name] for name in names] for stats in each["running_stats"]]
        for s in states
        for each in s.values()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes"])
@pytest.mark.parametrize(
    ("case", "reads"),
    [
        *((case, "all") for case in CONFIGS),
        *((case, "totals") for case in ("CartPole", "a filter", "turns", "a crowd 0")),
    ],
)
def test_calls_values_and_statistics_equal_stock(case, mode, reads):
    def played(fast):
        config = CONFIGS[case]().callbacks(functools.partial(Diary, reads_all=reads == "all"))
        # Of several envs, stock RLlib keeps the first episodes to end and throws the others away.
        config.env_runners(batch_mode=mode, rollout_fragment_length=12)
        config.env_runners(num_envs_per_env_runner=3 if mode == "truncate_episodes" else 1)
        # It also drops what an agent is paid before its first move, unless our metrics are added.
        runner = runner_of(add_metrics(config) if "crowd" in case else config, fast)
        assert getattr(runner, "fallback_reason", None) is None
        for _ in range(2 if mode == "complete_episodes" else 6):
            runner.sample()
        logged = runner.get_metrics()
        names = [
            name
            for name in logged
            if name.startswith(("diary", "num_e", "episode_r", "episode_l", "agent_e"))
        ]
        return (
            runner._callbacks[-1].calls,
            {name: tree.map_structure(lambda stats: stats.peek(), logged[name]) for name in names},
            statistics_of(runner),
        )

    stock, ours = played(False), played(True)
    assert any(call[0] == "step" for calls in stock[0].values() for call in calls)
    assert_same((ours[0], {name: ours[1][name] for name in stock[1]}, ours[2]), stock)


class Idle(RLlibCallback):
    def on_episode_end(self, *, episode, env_runner, **_):
        assert isinstance(episode, SingleAgentEpisode | MultiAgentEpisode)
        episode.custom_data["length"] = len(episode), episode.get_return()
        env_runner.built = [*getattr(env_runner, "built", []), episode.is_built]


def test_a_callback_that_reads_only_totals_builds_no_episode():
    runner = runner_of(plain("CartPole-v1").callbacks(Idle), fast=True)
    runner.sample(num_timesteps=200)
    assert runner.built and not any(runner.built)


def test_evaluation_steps_no_env_past_its_quota():
    steps = collections.Counter()

    def count(*, env, **_):
        for place, copy in enumerate(env.unwrapped.envs):
            copy.step = functools.partial(
                lambda step, place, a: steps.update([place]) or step(a), copy.step, place
            )

    config = fast_path(plain("CartPole-v1")).callbacks(on_environment_created=count)
    (block,) = config.env_runner_cls(config=config).sample(num_episodes=3)
    assert steps.total() == len(block) and sorted(steps) == [0, 1, 2]


def test_an_evaluations_mean_return_covers_all_its_episodes(ray_cluster):
    lengths = []
    config = plain("CartPole-v1").evaluation(evaluation_interval=1, evaluation_duration=150)
    config.env_runners(num_envs_per_env_runner=150).callbacks(
        on_episode_end=lambda episode, **_: lengths.append(len(episode))
    )
    logged = fast_path(config).build_algo().evaluate()["env_runners"]
    assert len(lengths) == 150 and logged["episode_return_mean"] == pytest.approx(np.mean(lengths))
