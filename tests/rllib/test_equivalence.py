"""The fast path and stock PPO play the same episodes and must learn the same from them."""

import functools
import random

import numpy as np
import pytest
import torch
import tree
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from rllib_support import modules_of, repeatable
from rllib_users import USERS_CONFIGS
from support import Countdown
from user_envs import MaskedCountdown

from rllib_envs.experiments import ArrayLearner, add_metrics, fast_path, ppo_config, scripted_opponent
from rllib_envs.rllib.compat.seeding import separate_streams

TASK = {"task": "multi_issue"}


class StockLearner(PPOTorchLearner):
    """Stock PPO, except that its masked padding rows stay out of the advantages' mean and spread."""

    def _make_batch_if_necessary(self, training_data):
        batch = super()._make_batch_if_necessary(training_data)
        self.real_rows = {}
        for module_id, columns in batch.policy_batches.items():
            if "advantages" in columns:
                real, advantages = columns["loss_mask"], columns["advantages"]
                columns["advantages"] = (advantages - advantages[real].mean()) / advantages[real].std(
                    correction=0
                )
                self.real_rows[module_id] = tree.map_structure(
                    lambda column, real=real: column[real],
                    {k: columns[k] for k in ("obs", "advantages", "value_targets")},
                )
        return batch


class OwnLearner(ArrayLearner):
    pass


def negotiation(fast):
    return ppo_config("Negotiation-v0", TASK, fast=fast)


def duel(fast):
    return ppo_config("NegotiationDuel-v0", TASK, fast=fast)


def countdown(fast, **env_config):
    config = (
        PPOConfig().environment(Countdown, env_config=env_config).training(gamma=0.9, lambda_=0.7, lr=1e-3)
    )
    config.rl_module(model_config={"fcnet_hiddens": [16]}).env_runners(num_env_runners=0)
    return add_metrics(fast_path(config) if fast else config)


def boxed(fast, **model):
    return countdown(fast, continuous=True).rl_module(model_config={"fcnet_hiddens": [16], **model})


def with_memory(config, length):
    model = {"fcnet_hiddens": [16], "use_lstm": True, "lstm_cell_size": 8, "max_seq_len": length}
    return config.rl_module(model_config=model | {"vf_share_layers": False})


def own_dict(fast):
    """With the module from RLlib's own example."""
    config = countdown(fast).environment(MaskedCountdown)
    return config.rl_module(rl_module_spec=RLModuleSpec(module_class=ActionMaskingTorchRLModule))


def scripted(fast):
    specs = {"buyer": RLModuleSpec(), "supplier": scripted_opponent("supplier", TASK)}
    config = duel(fast).multi_agent(policies_to_train=["buyer"])
    return config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))


def users_own(make, fast):
    config = make().callbacks(on_environment_created=separate_streams)  # the same seeds on both paths
    return fast_path(config, strict=True) if fast else config


CASES = {
    "unequal lengths and cuts": negotiation,
    "truncation and KL": countdown,
    "continuous actions": lambda fast: countdown(fast, continuous=True),
    "continuous, by hand": lambda fast: boxed(fast, vf_share_layers=False).training(entropy_coeff=0.1),
    "a clipped spread": lambda fast: boxed(fast, vf_share_layers=False, log_std_clip_param=0.3).training(
        use_kl_loss=False
    ),
    "a free spread": lambda fast: boxed(fast, vf_share_layers=False, free_log_std=True),
    "memory": lambda fast: with_memory(negotiation(fast), 20),
    "memory in short sequences": lambda fast: with_memory(countdown(fast, continuous=True), 3),
    "memory for two agents": lambda fast: with_memory(duel(fast), 20).env_runners(episode_lookback_horizon=4),
    "a Dict with a mask": own_dict,
    "the same behind our map": lambda fast: ppo_config("user_envs:MaskedCountdown", fast=fast),
    "images": lambda fast: ppo_config("user_envs:Picture", fast=fast),
    "masks": lambda fast: ppo_config("Negotiation-v0", TASK | {"shared_spaces": True}, fast=fast).training(
        use_kl_loss=True
    ),
    "schedules": lambda fast: negotiation(fast).training(
        lr=[[0, 3e-3], [400, 0.0]], entropy_coeff=[[0, 0.5], [400, 0.0]]
    ),
    "gradient and value clipping": lambda fast: negotiation(fast).training(
        grad_clip=0.05, vf_clip_param=0.02, vf_loss_coeff=0.3
    ),
    "clipping by value": lambda fast: negotiation(fast).training(grad_clip=0.002, grad_clip_by="value"),
    "no critic": lambda fast: negotiation(fast).training(use_critic=False),
    "relu": lambda fast: negotiation(fast).rl_module(
        model_config={"fcnet_hiddens": [32] * 3, "fcnet_activation": "relu"}
    ),
    "shared layers": lambda fast: negotiation(fast).rl_module(
        model_config={"fcnet_hiddens": [32], "vf_share_layers": True}
    ),
    "a learner subclass": lambda fast: negotiation(fast).learners(learner_class=OwnLearner if fast else None),
    "candidates": lambda fast: ppo_config("WebShop-v0", fast=fast),
    "two agents": lambda fast: duel(fast).training(gamma=0.9),
    "one module for both": lambda fast: duel(fast).multi_agent(
        policies={"both"}, policy_mapping_fn=lambda *_, **__: "both"
    ),
    "per-module settings": lambda fast: duel(fast).multi_agent(
        algorithm_config_overrides_per_module={"buyer": {"lr": 1e-4, "clip_param": 0.05}}
    ),
    "frozen opponent": lambda fast: duel(fast).multi_agent(policies_to_train=["buyer"]),
    "scripted opponent": scripted,
} | {name: functools.partial(users_own, make) for name, make in USERS_CONFIGS.items()}


def build(config):
    config.env_runners(num_envs_per_env_runner=8).debugging(seed=5)
    runner_class = config.env_runner_cls or (
        MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
    )
    runner = runner_class(config=config)
    if not config.env_runner_cls:
        config.learners(learner_class=StockLearner)
    spec = config.get_multi_rl_module_spec(spaces=runner.get_spaces(), inference_only=False)
    learner = config.learner_class(config=config, module_spec=spec)
    learner.build()
    for module in modules_of(runner):
        if isinstance(module, torch.nn.Module):
            repeatable(module)
    return runner, learner


def in_order(columns):
    seen = [part.reshape(len(part), -1) for part in tree.flatten(columns["obs"])]
    table = np.column_stack([*seen, columns["value_targets"], columns["advantages"]])
    return table[np.lexsort([table[:, -2], *table[:, :-2].T])]


def stock_takes_a_time_limit_for_an_ending():
    episode = MultiAgentEpisode()
    episode.add_env_reset(observations={"a": 0})
    episode.add_env_step({"a": 1}, {"a": 0}, {"a": 0.0}, truncateds={"a": True, "__all__": True})
    return episode.is_terminated


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_advantages_losses_and_gradients_equal_stock(case):
    if case == "PettingZoo" and stock_takes_a_time_limit_for_an_ending():
        pytest.skip("this Ray does not bootstrap when all agents are truncated, and the fast path does")
    (stock_runner, stock), (runner, learner) = build(CASES[case](False)), build(CASES[case](True))
    assert runner.fallback_reason is runner.episodes_reason is None
    # The runners keep other weights than the learners, so that ratios stray far enough to be clipped.
    torch.manual_seed(0)
    for theirs, ours in zip(modules_of(stock_runner), modules_of(runner), strict=True):
        behaviour = {k: v + 0.08 * torch.randn(v.shape).numpy() for k, v in theirs.get_state().items()}
        theirs.set_state(behaviour)
        ours.set_state(behaviour)

    for update in range(1, 4):
        learner.module.set_state(stock.module.get_state())
        # RLlib's tic-tac-toe draws from the global generator.
        episodes, blocks = (
            random.seed(update) or each.sample(num_timesteps=100) for each in (stock_runner, runner)
        )
        batches = learner._batches(blocks)
        settings = {"timesteps": {"num_env_steps_sampled_lifetime": 100 * update}, "num_epochs": 1}
        expected, got = (
            stock.update(episodes=episodes, **settings),
            learner.update(episodes=blocks, **settings),
        )
        assert set(batches) == {name for name in expected if "total_loss" in expected[name]}
        for module_id, batch in batches.items():
            np.testing.assert_allclose(
                in_order(batch), in_order(stock.real_rows[module_id]), atol=2e-5, rtol=1e-5
            )
            assert got[module_id].keys() >= expected[module_id].keys() - {
                "diff_num_grad_updates_vs_sampler_policy"
            }
            for name in expected[module_id]:
                if any(word in name for word in ("loss", "entropy", "coeff", "learning_rate", "norm")):
                    assert float(got[module_id][name]) == pytest.approx(
                        float(expected[module_id][name]), rel=1e-4, abs=2e-6
                    ), name
            pairs = zip(
                learner.module[module_id].parameters(), stock.module[module_id].parameters(), strict=True
            )
            for ours, theirs in pairs:
                torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-6, rtol=1e-4)
                # Adam magnifies the rounding error of a gradient that is all but zero.
                moved = slice(None) if theirs.grad is None else theirs.grad.abs() > 1e-5
                torch.testing.assert_close(ours[moved], theirs[moved], atol=1e-4, rtol=0)
