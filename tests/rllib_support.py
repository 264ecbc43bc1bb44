"""Callbacks and modules that Ray's workers have to import."""

import collections
import os

import numpy as np
import torch
import tree
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.columns import Columns

from rllib_envs.experiments import ppo_config
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.training.tuning import trial_config


def config_of(experiment):
    algorithm = Plan(experiment).algorithm
    return trial_config(algorithm, algorithm.build_config())


def small_config(env_id="Negotiation-v0", env_config=None, *, fast=True, envs=4, batch=64):
    return (
        ppo_config(env_id, {"task": "multi_issue"} if env_config is None else env_config, fast=fast)
        .env_runners(num_envs_per_env_runner=envs)
        .training(train_batch_size_per_learner=batch, minibatch_size=batch // 2, num_epochs=1)
        .evaluation(evaluation_interval=None)
        .debugging(seed=7)
    )


def weights(module):
    state = module.get_state(inference_only=True)
    state = state.get("default_policy", state)
    parts = [
        part for value in state.values() for part in (value.values() if isinstance(value, dict) else [value])
    ]
    return np.concatenate([part.ravel() for part in parts])


class Witness(RLlibCallback):
    """Copies outcomes as they leave the env, on either path, and gives runners unequal loads."""

    def on_environment_created(self, *, env_runner, env, **_):
        env_runner.hook_calls = getattr(env_runner, "hook_calls", collections.Counter())
        env_runner.hook_calls["created"] += 1
        env_runner.witnessed = seen = []
        env_runner.streams = []  # where each witnessed episode left its random stream
        if env_runner.worker_index and not env_runner.config.in_evaluation:
            env_runner.config.rollout_fragment_length = 3 if env_runner.worker_index == 1 else 13
        step, reset, ended = env.step, env.reset, []

        def witness(row, outcome):
            # Sampling whole episodes keeps one per env on the fast path, and the first few on the stock one.
            fast = getattr(env_runner, "fallback_reason", "stock") is None
            kept = row not in ended if fast else len(ended) < env.num_envs
            if kept or env_runner.config.batch_mode == "truncate_episodes":
                seen.append(outcome)
                slot = env.envs[row].unwrapped if hasattr(env, "envs") else env
                env_runner.streams.append(
                    hasattr(slot, "game") and slot.game.slots["stream"][row * (slot is env)]
                )
            ended.append(row)

        def witnessed_step(actions):
            *result, infos = step(actions)
            if isinstance(infos, dict):
                for row in np.flatnonzero(infos.get("_outcome", [])):
                    witness(row, {k: v[row] for k, v in infos["outcome"].items() if not k.startswith("_")})
            else:
                for row, info in enumerate(infos):
                    if "outcome" in info.get("buyer", {}):
                        witness(row, info["buyer"]["outcome"])
            return *result, infos

        env.step = witnessed_step
        env.reset = lambda **options: ended.clear() or reset(**options)


class HookCounter(RLlibCallback):
    def on_episode_start(self, *, env_runner, **_):
        env_runner.hook_calls["start"] += 1

    def on_episode_step(self, *, env_runner, episode, **_):
        env_runner.hook_calls["step"] += 1
        episode.custom_data["steps"] = episode.custom_data.get("steps", 0) + 1

    def on_episode_end(self, *, env_runner, episode, prev_episode_chunks, **_):
        env_runner.hook_calls["end"] += 1
        env_runner.hook_calls["spanned"] += bool(prev_episode_chunks)
        # A local PPO learner pads the chunks it has seen with one step, and marks them truncated.
        padding = sum(chunk.is_truncated for chunk in prev_episode_chunks)
        assert len(episode) + sum(map(len, prev_episode_chunks)) - padding == episode.custom_data["steps"]


class NamedPPO(PPO):
    """Ray 2.61 gives every algorithm the id "default", which a runner could have without being told."""

    @property
    def trial_id(self):
        return f"named-{os.getpid()}"


class TrialIdReporter(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **_):
        result["runner_trial_ids"] = algorithm.env_runner_group.foreach_env_runner(lambda r: r.tune_trial_id)
        result["grade_seen"] = result["env_runners"]["negotiation"]["grade_mean"]


def modules_of(runner):
    return (
        [runner.module[name] for name in sorted(runner.module.keys())]
        if runner.config.is_multi_agent
        else [runner.module]
    )


def repeatable(module):
    """Makes exploration a function of the observation, so that two runners play the same episodes."""
    forward = module._forward_exploration

    def explore(batch, **_):
        with torch.no_grad():
            seen = torch.cat([part.flatten(1).double() for part in tree.flatten(batch[Columns.OBS])], 1)
            output, rows = forward(batch), []
            make = module.get_exploration_action_dist_cls().from_logits
            for observation, logits in zip(seen, output[Columns.ACTION_DIST_INPUTS], strict=True):
                torch.default_generator.manual_seed(int(observation.abs().sum() * 1e3))
                rows.append(make(logits[None]).sample())
            actions = torch.cat(rows)
            log_probs = make(output[Columns.ACTION_DIST_INPUTS]).logp(actions)
        return output | {Columns.ACTIONS: actions, Columns.ACTION_LOGP: log_probs}

    module._forward_exploration = explore
    module.__class__ = type(
        "Repeatable", (type(module),), {}
    )  # no longer a module that the runner may bypass
