"""PPO configs as RLlib's users write them, on envs from Gymnasium, PettingZoo and RLlib's examples."""

import collections
import copy

import gymnasium as gym
from pettingzoo.classic.rps import rps
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter, PrevActionsPrevRewards
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole, MultiAgentPendulum
from ray.rllib.examples.envs.classes.multi_agent.tic_tac_toe import TicTacToe
from ray.rllib.examples.envs.classes.stateless_cartpole import StatelessCartPole
from rllib_support import modules_of, repeatable


def plain(env, before=None, **env_config):
    config = PPOConfig().environment(env, env_config=env_config).training(gamma=0.9, lambda_=0.7, lr=1e-3)
    config.rl_module(model_config={"fcnet_hiddens": [16], "vf_share_layers": False})
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=4)
    if before:
        config.env_runners(env_to_module_connector=lambda *_: before())
    return config.training(train_batch_size_per_learner=128, minibatch_size=64, num_epochs=2).debugging(
        seed=5
    )


def separate(config, *agents):
    names = {f"p_{agent}" for agent in agents}
    return config.multi_agent(policies=names, policy_mapping_fn=lambda agent, *_, **__: f"p_{agent}")


def shared(config):
    return config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")


def stacking():
    def tiles(_):
        space = gym.spaces.Box(-9, 9, (2, 2, 1))
        return gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda seen: seen.reshape(2, 2, 1), space
        )

    tune.register_env("tiles", tiles)
    config = plain("tiles", lambda: FrameStackingEnvToModule(num_frames=3))
    config.env_runners(episode_lookback_horizon=3).rl_module(model_config={"conv_filters": [[4, 1, 1]]})
    return config.learners(learner_connector=lambda *_: FrameStackingLearner(num_frames=3))


def hands():
    tune.register_env("hands", lambda _: ParallelPettingZooEnv(rps.parallel_env(max_cycles=5)))
    return separate(plain("hands", lambda: FlattenObservations(multi_agent=True)), "player_0", "player_1")


def halve_the_reward(*, episode, **_):
    episode.set_rewards(at_indices=-1, new_data=episode.get_rewards(-1) / 2)


USERS_CONFIGS = {
    "CartPole": lambda: plain("CartPole-v1"),
    "clip_rewards": lambda: plain("Pendulum-v1").environment(clip_rewards=True),
    "a filter": lambda: plain("Pendulum-v1", MeanStdFilter),
    "a flattened Tuple, filtered": lambda: plain(
        "Blackjack-v1", lambda: [FlattenObservations(), MeanStdFilter()]
    ),
    "one-hot cells": lambda: plain("FrozenLake-v1", FlattenObservations),
    "previous actions and rewards": lambda: plain(
        StatelessCartPole,
        lambda: [PrevActionsPrevRewards(n_prev_actions=1, n_prev_rewards=1), FlattenObservations()],
    ),
    "a callback that changes rewards": lambda: plain("CartPole-v1").callbacks(
        on_episode_step=halve_the_reward
    ),
    "carts that fall one by one": lambda: separate(plain(MultiAgentCartPole, num_agents=2), 0, 1),
    "a frozen cart": lambda: separate(plain(MultiAgentCartPole, num_agents=2), 0, 1).multi_agent(
        policies_to_train=["p_0"]
    ),
    "a filter for each pendulum": lambda: shared(
        plain(MultiAgentPendulum, lambda: MeanStdFilter(multi_agent=True), num_agents=2)
    ),
    "turns": lambda: separate(plain(TicTacToe), "player1", "player2"),
    "PettingZoo": hands,
    "stacked frames": stacking,
}


QUESTIONS = [
    *(("get_observations", -1), ("get_return",), ("get_actions",), ("get_rewards",), ("get_infos", -1)),
    *(("get_extra_model_outputs", "action_logp"), ("agent_steps",)),
]


def answer(episode, name, *arguments):
    """RLlib's own episodes fail on some of these, at the start of a chunk."""
    try:
        return getattr(episode, name)(*arguments)
    except (IndexError, KeyError) as error:
        return type(error).__name__


class Diary(RLlibCallback):
    """Notes every call, by env, with what the episode answers. It may read no more than totals until the end."""

    def __init__(self, reads_all=True):
        super().__init__()
        self.reads_all, self.calls = reads_all, collections.defaultdict(list)

    def note(self, name, episode, env_index, *more):
        episode.custom_data["calls"] = episode.custom_data.get("calls", 0) + 1
        seen = [name, len(episode), dict(episode.custom_data), *more]
        if name != "created" and (self.reads_all or name == "end"):
            seen += [answer(episode, *question) for question in QUESTIONS]
        self.calls[env_index].append(copy.deepcopy(seen))

    def on_episode_created(self, *, episode, env_index, **_):
        self.note("created", episode, env_index)

    def on_episode_start(self, *, episode, env_index, env, **_):
        self.note("start", episode, env_index, type(env.envs[env_index].unwrapped).__name__)

    def on_episode_step(self, *, episode, env_index, **_):
        self.note("step", episode, env_index)

    def on_episode_end(self, *, episode, env_index, prev_episode_chunks, metrics_logger, **_):
        self.note("end", episode, env_index, [len(chunk) for chunk in prev_episode_chunks])
        metrics_logger.log_value("diary_calls", episode.custom_data["calls"], reduce="mean")

    def on_sample_end(self, *, samples, **_):
        self.calls[-1].append(["sample", sorted((len(each), each.get_return()) for each in samples)])


class Watched(gym.Wrapper):
    """Keeps every observation that it gives."""

    def __init__(self, config):
        super().__init__(gym.make("MountainCar-v0", max_episode_steps=20))
        self.seen = []

    def reset(self, **options):
        self.seen.append((result := self.env.reset(**options))[0])
        return result

    def step(self, action):
        self.seen.append((result := self.env.step(action))[0])
        return result


def watched(runner):
    def inside(env):
        return env.seen if isinstance(env, Watched) else inside(env.env)

    return [seen for env in runner.env.unwrapped.envs for seen in inside(env)]


class Repeating(RLlibCallback):
    def on_algorithm_init(self, *, algorithm, **_):
        algorithm.env_runner_group.foreach_env_runner(
            lambda runner: [*map(repeatable, modules_of(runner))] and None
        )
