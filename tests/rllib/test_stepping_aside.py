"""The fast path does what stock RLlib does, or leaves the work to it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray import tune
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchMultiCategorical
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.execution.rollout_ops import synchronous_parallel_sample
from ray.tune.registry import ENV_CREATOR, _global_registry
from rllib_support import small_config, weights
from support import Countdown

from rllib_envs import register
from rllib_envs.experiments import ArrayLearner, add_metrics, fast_path
from rllib_envs.rllib.fast import categorical
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import say_once

pytestmark = pytest.mark.usefixtures("ray_cluster")


def small(env, config=None, **env_config):
    config = (config or PPOConfig()).environment(env, env_config=env_config).debugging(seed=0)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=4).rl_module(
        model_config={"fcnet_hiddens": [16]}
    )
    return config.training(train_batch_size_per_learner=128, minibatch_size=64, num_epochs=2, lr=1e-2)


@pytest.fixture
def said(caplog):
    say_once.cache_clear()
    return lambda: [record.getMessage() for record in caplog.records if record.name == "rllib_envs"]


class Parity(gym.Env):
    """Actions 0 and 1 name the sign of the observation. Action 2 is never allowed."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(3)

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(2))
        return np.array([2 * self.sign - 1], np.float32), {}

    def step(self, action):
        assert action != 2
        return np.zeros(1, np.float32), float(action == self.sign), True, False, {}


class MinusInfinity(DefaultPPOTorchRLModule):
    def _masked(self, output):
        return output | {"action_dist_inputs": output["action_dist_inputs"] + torch.tensor([1.0, 1, 0]).log()}

    def _forward(self, batch, **keywords):
        return self._masked(super()._forward(batch, **keywords))

    def _forward_train(self, batch, **keywords):
        return self._masked(super()._forward_train(batch, **keywords))


def test_a_mask_of_minus_infinity_learns():
    config = small(Parity).rl_module(rl_module_spec=RLModuleSpec(MinusInfinity)).training(entropy_coeff=0.01)
    algorithm = add_metrics(fast_path(config)).build_algo()
    assert [algorithm.train()["score"] for _ in range(20)][-1] > 0.9
    assert algorithm.env_runner.fallback_reason is None


class Counted(ConnectorV2):
    calls = 0

    def __call__(self, *, batch, **_):
        Counted.calls += 1
        return batch


class OwnLearner(PPOTorchLearner):
    def compute_loss_for_module(self, **keywords):
        Counted.calls += 1
        return super().compute_loss_for_module(**keywords)


class WithOwnLearner(PPOConfig):
    def get_default_learner_class(self):
        return OwnLearner


class WithOwnConnector(PPOConfig):
    def build_learner_connector(self, *arguments, **keywords):
        pipeline = super().build_learner_connector(*arguments, **keywords)
        pipeline.append(Counted())
        return pipeline


class AddsAConnector(ArrayLearner):
    def build(self):
        super().build()
        self._learner_connector.append(Counted())


class OwnStep(PPO):
    def training_step(self):
        episodes = synchronous_parallel_sample(worker_set=self.env_runner_group, _uses_new_env_runners=True)
        Counted.calls += len(episodes[0].get_rewards())
        super().training_step()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: fast_path(small(Countdown, WithOwnLearner())).build_algo(), "OwnLearner is not a subclass"),
        (lambda: fast_path(small(Countdown, WithOwnConnector())).build_algo(), "connector Counted"),
        (
            lambda: small_config().learners(learner_class=AddsAConnector).build_algo(),
            "connector Counted",
        ),
        (lambda: OwnStep(config=fast_path(small("CartPole-v1"))), "OwnStep has a training_step of its own"),
        (lambda: OwnStep(config=small_config()), "OwnStep has a training_step of its own"),
    ],
)
def test_a_subclasss_own_part_runs(build, reason, said):
    Counted.calls = 0
    served = build().train()["fast_path"]
    assert reason in served["reason"] and Counted.calls
    assert served["sampling"] and not served["learning"]
    assert served["served"] == (reason == "OwnLearner is not a subclass") == (not said())


def test_a_setting_that_is_not_listed_gets_stock_or_an_error(said):
    config = small("CartPole-v1").env_runners(module_to_env_connector=lambda *_: Counted())
    reason = "the custom connectors in module_to_env_connector need episodes"
    served = fast_path(config).build_algo().train()["fast_path"]
    assert served == {
        "served": False,
        "sampling": False,
        "learning": False,
        "evaluation": True,
        "reason": reason,
    }
    assert said() == [f"rllib-envs: using stock RLlib, because {reason}."]
    with pytest.raises(InputError, match=reason):
        fast_path(config, strict=True).build_algo()


def test_a_loss_written_for_stock_ppo_keeps_the_fast_path():
    class Masking(ArrayLearner):
        def compute_loss_for_module(self, *, batch, **keywords):
            return (
                super().compute_loss_for_module(batch=batch, **keywords) * batch["loss_mask"].float().mean()
            )

    algorithm = small_config().learners(learner_class=Masking).build_algo()
    before = weights(algorithm.get_module())
    algorithm.train()
    assert algorithm.env_runner.fallback_reason is None and (weights(algorithm.get_module()) != before).any()


def test_only_rllibs_plain_distributions_are_taken_for_granted():
    class Own(TorchCategorical):
        pass

    module = small_config().build_algo().get_module()
    sizes = categorical.head_sizes(module)
    assert sizes == module.action_space.nvec.tolist()
    for other in (
        Own.get_partial_dist_cls(),
        TorchMultiCategorical.get_partial_dist_cls(input_lens=sizes, temperatures=[2] * 4),
    ):
        module.action_dist_cls = other
        assert categorical.head_sizes(module) is None


@pytest.mark.parametrize("env", ["CartPole-v1", "rllib_envs:Negotiation-v0"])
def test_the_users_way_to_copy_an_env_stands(env):
    algorithm = fast_path(small(env).env_runners(gym_env_vectorize_mode="async")).build_algo()
    algorithm.train()
    assert type(algorithm.env_runner.env.unwrapped) is gym.vector.AsyncVectorEnv
    algorithm.stop()

    seen = []
    config = fast_path(small(env)).callbacks(
        on_episode_end=lambda env, env_index, **_: seen.append(env.envs[env_index])
    )
    config.build_algo().train()
    assert seen


@pytest.mark.parametrize("name", ["CartPole-v1", "Negotiation-v0"])
def test_a_tune_creator_of_the_same_name_stands(name):
    copies = []
    tune.register_env(name, Countdown)
    try:
        config = small(name).callbacks(on_environment_created=lambda env, **_: copies.extend(env.envs))
        fast_path(config).build_algo().train()
    finally:
        _global_registry.unregister(ENV_CREATOR, name)
        register()
    assert [type(copy.unwrapped) for copy in copies] == [Countdown] * 4


def test_box_actions_train_without_exploring():
    algorithm = fast_path(small(Countdown, continuous=True).env_runners(explore=False)).build_algo()
    assert np.isfinite(algorithm.train()["learners"]["default_policy"]["total_loss"])


class FailsOften(Countdown):
    steps = 0

    def step(self, action):
        FailsOften.steps += 1
        if FailsOften.steps % 60 == 0:
            raise RuntimeError("the simulator crashed")
        return super().step(action)


def test_evaluation_keeps_the_episodes_that_ended_before_a_failure():
    config = small(FailsOften).fault_tolerance(restart_failed_sub_environments=True)
    algorithm = add_metrics(
        fast_path(config.evaluation(evaluation_interval=9, evaluation_duration=40))
    ).build_algo()
    metrics = algorithm.evaluate()["env_runners"]
    assert metrics["outcome"]["episodes"] == 40 and metrics["num_env_step_failures"] >= 2


class OneBuffer(gym.vector.VectorEnv):
    """Fills the same arrays at every step. Episodes last one step, and their outcome counts them."""

    def __init__(self, config):
        self.num_envs, self.metadata = (
            config["num_envs"],
            {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP},
        )
        self.single_observation_space, self.single_action_space = (
            Parity.observation_space,
            Parity.action_space,
        )
        self.observation_space, self.action_space = (
            gym.vector.utils.batch_space(space, self.num_envs)
            for space in (Parity.observation_space, Parity.action_space)
        )
        self.seen, self.done = np.zeros((self.num_envs, 1), np.float32), np.zeros(self.num_envs, bool)
        self.info = {"outcome": {"number": np.zeros(self.num_envs)}, "_outcome": self.done}

    def reset(self, **_):
        return self.seen, {}

    def step(self, actions):
        self.done ^= True
        self.info["outcome"]["number"] += self.done
        return self.seen, self.done * 1.0, self.done, self.done & False, self.info


def test_nothing_that_an_env_returned_is_read_later():
    metrics = add_metrics(fast_path(small(OneBuffer))).build_algo().train()["env_runners"]["outcome"]
    assert (metrics["number_min"], metrics["number_mean"], metrics["number_max"]) == (1, 16.5, 32)
