import pytest
import torch
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from rllib_support import Witness, small_config, weights


def episodes_of(env_id, fast, seed, worker_index=1, in_evaluation=False, resumed_at=0):
    """Each episode's place in its random stream, and the runner's next action draw."""
    config = small_config(env_id, fast=fast).debugging(seed=seed).callbacks(Witness)
    config.seed, config.in_evaluation = seed, in_evaluation
    stock = MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
    runner = (config.env_runner_cls or stock)(config=config, worker_index=worker_index)
    runner.set_state({"num_env_steps_sampled_lifetime": resumed_at})
    runner.config.batch_mode = "complete_episodes"
    for _ in range(3):
        runner.sample()
    return [*map(int, runner.streams), torch.rand(1, dtype=torch.float64).item()]


@pytest.mark.slow
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("env_id", ["Negotiation-v0", "NegotiationDuel-v0"])
def test_no_stream_is_replayed(env_id, fast):
    settings = [(7,), (7, 2), (8,), (8, 2), (7, 1, True), (7, 1, False, 500), (None,), (None,)]
    runs = [episodes_of(env_id, fast, *setting) for setting in settings]
    drawn = [value for run in runs for value in run]
    assert len(set(drawn)) == len(drawn) == 13 * len(settings)
    assert episodes_of(env_id, fast, 7) == runs[0]


def test_the_same_seed_trains_the_same_policy(ray_cluster):
    def trained(seed):
        algorithm = small_config("NegotiationDuel-v0").debugging(seed=seed).build_algo()
        algorithm.train(), algorithm.train()
        return weights(algorithm.env_runner.module).tolist()

    assert trained(1) == trained(1) != trained(2)
