"""The PPO examples that are installed with Ray train on the fast path. Those left out need Atari or OpenCV."""

import runpy
import sys

import numpy as np
import pytest
from ray.rllib.examples import utils
from ray.rllib.utils import test_utils

from rllib_envs.experiments import fast_path

EXAMPLES = {
    "connectors": """flatten_observations_dict_space mean_std_filtering multi_agent_observation_preprocessor
        prev_actions_prev_rewards single_agent_observation_preprocessor""",
    "envs": "agents_act_in_sequence agents_act_simultaneously async_gym_env_vectorization custom_gym_env",
    "learners": "ppo_with_custom_loss_fn ppo_with_torch_lr_schedulers separate_vf_lr_and_optimizer",
    "multi_agent": """custom_heuristic_policy different_spaces_for_agents multi_agent_cartpole multi_agent_pendulum
        rock_paper_scissors_heuristic_vs_learned rock_paper_scissors_learned_vs_learned
        self_play_league_based_with_open_spiel""",
    "rl_modules": "action_masking_rl_module custom_lstm_rl_module",
}


class Configured(Exception):
    pass


def config_in(example, monkeypatch):
    def stop(config, *_, **__):
        raise Configured(config)

    for module in (utils, test_utils):
        monkeypatch.setattr(module, "run_rllib_example_script_experiment", stop, raising=False)
    monkeypatch.setattr(sys, "argv", [example, *(["--num-agents=2"] if example.startswith("multi") else [])])
    with pytest.raises(Configured) as stopped:
        runpy.run_module(f"ray.rllib.examples.{example}", run_name="__main__")
    return stopped.value.args[0]


@pytest.mark.parametrize(
    "example", [f"{folder}.{name}" for folder, names in EXAMPLES.items() for name in names.split()]
)
def test_an_example_is_served(example, ray_cluster, monkeypatch):
    config = config_in(example, monkeypatch).env_runners(num_env_runners=0)
    config.training(train_batch_size_per_learner=256, minibatch_size=128, num_epochs=1)
    config.evaluation(evaluation_num_env_runners=0, evaluation_parallel_to_training=False)
    algorithm = fast_path(config, strict=True).build_algo()
    result = algorithm.train()
    algorithm.stop()
    losses = [each["total_loss"] for each in result["learners"].values() if "total_loss" in each]
    assert result["fast_path"]["sampling"] and losses and np.isfinite(losses).all()
