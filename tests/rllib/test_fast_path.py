import collections
import copy
import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from rllib_support import small_config, weights
from support import Countdown, CountdownBatch

from rllib_envs.callbacks import NegotiationMetrics
from rllib_envs.experiments import ArrayLearner, add_metrics, fast_path
from rllib_envs.rllib.fast import categorical, runner
from rllib_envs.rllib.fast.sgd import minibatch_rows
from rllib_envs.rllib.modules.acting import Actor

pytestmark = pytest.mark.usefixtures("ray_cluster")

MEMORY = {"use_lstm": True, "max_seq_len": 4}


class StepCounter(RLlibCallback):
    def on_episode_step(self, *, metrics_logger, **_):
        metrics_logger.log_value("steps_seen", 1, reduce="sum")


class OwnEnd(NegotiationMetrics):
    def on_episode_end(self, **keywords):
        super().on_episode_end(**keywords)


@pytest.mark.parametrize(
    ("env_id", "change", "reason"),
    [
        (
            "Negotiation-v0",
            lambda c: c.callbacks([NegotiationMetrics, StepCounter]),
            None,
        ),
        ("NegotiationDuel-v0", lambda c: c.callbacks(OwnEnd), None),
        ("Negotiation-v0", lambda c: c.callbacks(on_sample_end=lambda **_: None), None),
        (
            "Negotiation-v0",
            lambda c: c.env_runners(env_to_module_connector=lambda *_: MeanStdFilter()),
            None,
        ),
        ("Negotiation-v0", lambda c: c.learners(learner_class=PPOTorchLearner), None),
        (
            "Negotiation-v0",
            lambda c: c.rl_module(model_config=MEMORY).learners(
                learner_class=type("Own", (ArrayLearner,), {})
            ),
            "recurrent",
        ),
        (
            "NegotiationDuel-v0",
            lambda c: c.rl_module(model_config=MEMORY).multi_agent(policies_to_train=lambda *_: True),
            "recurrent",
        ),
        (
            "NegotiationDuel-v0",
            lambda c: c.multi_agent(policy_mapping_fn=lambda agent, episode, **_: episode.env_t * "" + agent),
            None,
        ),
    ],
)
def test_what_needs_episodes_is_served_or_gets_one_line(env_id, change, reason, caplog):
    runner.say_once.cache_clear()
    result = change(small_config(env_id)).build_algo().train()
    lines = [record.getMessage() for record in caplog.records if record.name == "rllib_envs"]
    assert [reason in line for line in lines] == [True] if reason else lines == []
    assert result["fast_path"]["sampling"] and result["fast_path"]["served"] == (reason is None)
    metrics = result["env_runners"]
    assert metrics["negotiation"]["episodes"] == metrics["num_episodes"] > 0
    assert metrics.get("steps_seen", metrics["num_env_steps_sampled"]) == metrics["num_env_steps_sampled"]


def test_a_changed_ray_gets_the_stock_path_and_a_warning(monkeypatch, caplog):
    sample = SingleAgentEnvRunner._sample
    monkeypatch.setattr(SingleAgentEnvRunner, "_sample", lambda self, **changed: sample(self, **changed))
    algorithm = small_config().build_algo()
    assert type(algorithm.env_runner) is SingleAgentEnvRunner
    assert "has changed SingleAgentEnvRunner._sample" in caplog.text
    assert algorithm.train()["env_runners"]["negotiation"]["episodes"]


@pytest.mark.parametrize("env_id", ["Negotiation-v0", "NegotiationDuel-v0"])
def test_results_have_stocks_keys(env_id):
    stock, fast = (
        small_config(env_id, fast=fast).build_algo().train()["env_runners"] for fast in (False, True)
    )
    assert all(re.search("connector|timer|env_to_module", key) for key in stock.keys() - fast.keys())
    assert stock["negotiation"].keys() == fast["negotiation"].keys()


@pytest.mark.parametrize("env", [CountdownBatch, "CartPole-v1"])
def test_a_users_own_vector_env_learns(env):
    config = PPOConfig().environment(env).env_runners(num_env_runners=0, num_envs_per_env_runner=32)
    config.training(
        train_batch_size_per_learner=1024, minibatch_size=256, num_epochs=4, lr=3e-3, vf_clip_param=1e4
    )
    config.rl_module(model_config={"fcnet_hiddens": [32]}).debugging(seed=0)
    algorithm = add_metrics(fast_path(config)).build_algo()
    scores = [algorithm.train()["score"] for _ in range(15)]
    assert algorithm.env_runner.fallback_reason is None
    assert scores[-1] > 1.5 * scores[0]


class Flaky(Countdown):
    steps = 0

    def step(self, action):
        Flaky.steps += 1
        if Flaky.steps == 20:
            raise RuntimeError("the simulator crashed")
        return super().step(action)


def test_a_failed_env_is_replaced_when_asked():
    config = PPOConfig().environment(Flaky).env_runners(num_env_runners=0, num_envs_per_env_runner=2)
    config.training(train_batch_size_per_learner=128, num_epochs=1).fault_tolerance(
        restart_failed_sub_environments=True
    )
    result = fast_path(config).build_algo().train()["env_runners"]
    assert result["num_env_step_failures"] == 1
    assert result["num_env_steps_sampled"] >= 128


def test_opponents_can_be_drawn_per_episode():
    def mapping(agent, episode, **_):
        return "past" if agent == "supplier" and int(episode.id_, 16) % 4 == 0 else agent

    config = small_config("NegotiationDuel-v0", envs=64, batch=4096)
    config.multi_agent(
        policies={"buyer", "supplier", "past"}, policy_mapping_fn=mapping, policies_to_train=["buyer"]
    )
    algorithm = config.build_algo()
    before = {name: weights(algorithm.get_module(name)) for name in config.policies}
    steps = algorithm.train()["env_runners"]["num_module_steps_sampled"]
    assert steps["past"] / (steps["past"] + steps["supplier"]) == pytest.approx(0.25, abs=0.08)
    assert {name for name in before if (weights(algorithm.get_module(name)) != before[name]).any()} == {
        "buyer"
    }


def test_a_remote_learner_takes_blocks():
    algorithm = small_config().learners(num_learners=1).build_algo()
    before = weights(algorithm.get_module())
    algorithm.train()
    assert algorithm.env_runner.fallback_reason is None
    assert (weights(algorithm.get_module()) != before).any()
    algorithm.stop()


def test_two_learners_take_the_step_that_one_takes():
    one, two = (small_config().learners(num_learners=count).build_algo() for count in (0, 2))
    two.learner_group.set_weights(before := copy.deepcopy(one.learner_group.get_weights()))
    while len((blocks := one.env_runner.sample(num_timesteps=64))[0]) % 2:
        pass  # unequal shares would weigh the steps unequally, as they do in stock RLlib
    for algorithm in (one, two):
        algorithm.learner_group.update(episodes=blocks, num_epochs=3, timesteps={})
    assert two.env_runner.fallback_reason is None
    expected = weights(one.learner_group._learner.module)
    assert (
        np.abs(
            one.learner_group.get_weights()["default_policy"]["pi.net.mlp.0.bias"]
            - before["default_policy"]["pi.net.mlp.0.bias"]
        ).max()
        > 1e-3
    )
    for each in two.learner_group.foreach_learner(lambda learner: weights(learner.module)):
        assert np.mean(np.abs(each.get() - expected) < 2e-5) > 0.999  # Adam magnifies rounding near zero
    assert np.isfinite(two.train()["learners"]["default_policy"]["total_loss"])
    two.stop()


@pytest.mark.parametrize("env_id", ["Negotiation-v0", "NegotiationDuel-v0"])
@pytest.mark.parametrize("saved_fast", [False, True])
def test_a_checkpoint_from_either_path_trains_on_in_the_other(env_id, saved_fast, tmp_path):
    saved, loaded = (small_config(env_id, fast=fast).build_algo() for fast in (saved_fast, not saved_fast))
    saved.train()
    steps = saved.train()["num_env_steps_sampled_lifetime"]
    loaded.restore_from_path(saved.save_to_path(tmp_path))
    np.testing.assert_array_equal(weights(loaded.env_runner.module), weights(saved.env_runner.module))
    result = loaded.train()
    assert result["num_env_steps_sampled_lifetime"] == steps + result["env_runners"]["num_env_steps_sampled"]
    assert result["env_runners"]["negotiation"]["episodes"] == result["env_runners"]["num_episodes"]


@pytest.mark.parametrize("fast", [False, True])
def test_after_any_restore_every_runner_holds_the_restored_weights(fast, tmp_path):
    def held(algorithm):
        groups = (algorithm.env_runner_group, algorithm.eval_env_runner_group)
        return [
            w for group in groups for w in group.foreach_env_runner(lambda runner: weights(runner.module))
        ]

    config = (
        small_config(fast=fast)
        .env_runners(num_env_runners=1)
        .evaluation(evaluation_interval=1, evaluation_duration=2)
    )
    algorithm = config.build_algo()
    algorithm.train()
    path, state, saved = (
        algorithm.save_to_path(tmp_path),
        algorithm.get_state(),
        weights(algorithm.get_module()),
    )
    state = torch.utils._pytree.tree_map_only(np.ndarray, np.copy, state)
    for restore in (lambda: algorithm.restore_from_path(path), lambda: algorithm.set_state(state)):
        algorithm.train(), algorithm.train()
        assert all((each != saved).any() for each in held(algorithm))
        restore()
        np.testing.assert_array_equal(held(algorithm), [saved] * 3)
    algorithm.stop()
    algorithm = Algorithm.from_checkpoint(path)
    np.testing.assert_array_equal(held(algorithm), [saved] * 3)
    algorithm.stop()


def test_sampling_follows_the_modules_distribution_and_its_mask():
    module = small_config(env_config={"task": "multi_issue", "shared_spaces": True}).build_algo().get_module()
    observations = np.repeat(
        gym.make("Negotiation-v0", task="multi_issue", shared_spaces=True).reset(seed=0)[0][None], 40_000, 0
    )
    logits = module.forward_exploration({"obs": torch.from_numpy(observations)})["action_dist_inputs"]
    reference = module.get_exploration_action_dist_cls().from_logits(logits)
    drawn = Actor(module)(observations, explore=True)
    np.testing.assert_allclose(
        drawn["action_logp"], reference.logp(torch.from_numpy(drawn["actions"])), atol=1e-5
    )
    for part, head in enumerate(logits[0].split(categorical.head_sizes(module))):
        shares = np.bincount(drawn["actions"][:, part], minlength=len(head)) / len(observations)
        np.testing.assert_allclose(shares, head.softmax(0), atol=0.01)
    assert drawn["actions"][:, 2:].max(axis=0).tolist() == [30, 6, 0]
    np.testing.assert_array_equal(
        Actor(module)(observations, explore=False)["actions"], reference.to_deterministic().sample()
    )


def test_minibatches_cover_every_row_once_per_epoch():
    minibatches = minibatch_rows(10, 4, shuffle=True)
    rows = np.concatenate([next(minibatches) for _ in range(5)])
    assert (
        collections.Counter(rows[:10].tolist())
        == collections.Counter(rows[10:].tolist())
        == dict.fromkeys(range(10), 1)
    )
    assert (rows[:10] != rows[10:]).any()
