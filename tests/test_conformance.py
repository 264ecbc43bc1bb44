"""What every id in the registry has to satisfy. `python tests/test_conformance.py` stores missing rollouts."""

import json
import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import ROOT, python, write_corpus

import rllib_envs
from rllib_envs.registry import spec_of, specs
from rllib_envs.tasks.compression.submissions import SUBMISSIONS
from rllib_envs.testing import check_task

GOLDEN = ROOT / "tests" / "golden"
every_id = pytest.mark.parametrize("env_id", rllib_envs.ENV_IDS)


def arguments_for(env_id, corpus):
    if env_id == "OpenEnv-v0":
        return {"env_class": "openenv_support:Corridor", "outcome": "arrived"}
    if spec_of(env_id).task == "replay":
        return {"dataset_path": str(ROOT / "tests/golden/steps.csv")}
    if spec_of(env_id).task in ("webshop", "bargaining"):
        return {}
    if spec_of(env_id).task == "sourcing":
        return {"task": "scored", "reserve": "chosen"} | ({"format": "rfq"} if "Market" in env_id else {})
    return {"corpus": str(corpus)} if spec_of(env_id).task == "compression" else {"task": "adversarial"}


def scripted_action(env_id, step):
    if spec_of(env_id).task == "replay":
        return step % 2
    if env_id == "OpenEnv-v0":
        return step // 4 % 2
    if spec_of(env_id).task == "bargaining":
        return [21 - step * 5 % 22, step % 4]
    if env_id == "WebShop-v0":
        return (1, 3, 1, 2, 2, 40, 0)[step % 7]
    if env_id == "WebShopText-v0":
        clicks = ["next >", "< prev", "g000000002", "features", "< prev", "nothing", "buy now"]
        return (
            f"click[{clicks[step % 8 - 1]}]"
            if step % 8
            else ("search[<c> beauty]", "search[slim fit shoes]")[step // 8 % 2]
        )
    if env_id.startswith("CompressionCode"):
        return json.dumps(vars(SUBMISSIONS[("zlib", "bz2")[step % 2]])) if step % 3 else "no idea"
    if spec_of(env_id).task == "sourcing":
        terms = {"price": 49_900 - 700 * (step % 5)} | ({"payment_days": 30 + step % 31} if step % 7 else {})
        move = {"move_type": "bid" if step % 7 else "set_reserve", "terms": terms}
        return json.dumps(move) if spec_of(env_id).is_text else [step * 13 % 31 if step % 7 else 90, step % 8]
    if spec_of(env_id).is_text:
        terms = {"price": 95_000 + 3000 * (step % 7), "payment_days": 30 + step % 31, "support_hours": 100}
        move = ("make_offer", "bundle", "reject", "haggle", "make_offer", "accept")[step % 6]
        terms = {} if move == "accept" and spec_of(env_id).multi_agent else terms  # which signs the other's
        message, tone = (("Thanks", "firm"), ("", "warm"), ("Final offer", "neutral"))[step % 5 % 3]
        return json.dumps({"move_type": move, "terms": terms, "message": message, "tone": tone})
    if spec_of(env_id).task == "compression":  # codecs whose output is the same in every release
        return [step % 5, (1, 3, 4, 5, 6)[step // 2 % 5], step // 3 % 5]
    return [(0, 3, 2, 0, 0, 3, 0, 0, 1)[step % 9], step // 2 % 3, step * 7 % 29, step % 7, step * 3 % 8]


def compact(observation):
    if isinstance(observation, Mapping):
        return dict(observation)
    return (
        observation.tolist() if observation.size < 100 else observation.reshape(64, -1).sum(axis=0).tolist()
    )


def play(env, env_id, steps, seed=None):
    """From a reset if `seed` is given, as plain lists."""
    record = [] if seed is None else [env.reset(seed=seed)[0]]
    for step in steps:
        action = scripted_action(env_id, step)
        multi = spec_of(env_id).multi_agent
        observation, reward, ended, cut, info = env.step(
            dict.fromkeys(env.agents, action) if multi else action
        )
        record.append([observation, reward, ended, info])
        if any(flag["__all__"] if multi else flag for flag in (ended, cut)):
            record.append(env.reset()[0])
    return json.loads(
        json.dumps(record, default=compact),
        parse_float=lambda x: round(float(x), 5),
        parse_constant=str,
    )


def rollout(env_id, corpus, seed=1):
    steps = 7 if env_id.startswith("CompressionCode") else 60 if spec_of(env_id).game else 15
    record = play(rllib_envs.make(env_id, **arguments_for(env_id, corpus)), env_id, range(steps), seed)
    return json.loads(json.dumps(record).replace("seccomp+landlock", "seccomp"))  # this depends on the kernel


@every_id
def test_passes_its_librarys_checker_with_no_arguments(env_id):
    needs_a_source = spec_of(env_id).task in ("replay", "outcome")
    env = gym.make(f"rllib_envs:{env_id}", **arguments_for(env_id, None) if needs_a_source else {})
    if spec_of(env_id).multi_agent:
        from ray.rllib.utils.pre_checks.env import check_multiagent_environments

        check_multiagent_environments(env)
        assert all(env.observation_spaces[agent].contains(seen) for agent, seen in env.reset()[0].items())
    else:
        check_env(env)


@pytest.mark.slow
@every_id
def test_passes_the_checks_that_users_run(env_id, corpus):
    arguments = arguments_for(env_id, corpus)
    assert check_task(env_id, arguments, episodes=2 if env_id.startswith("CompressionCode") else 10) is None


def without_later_outcomes(now, stored, is_outcome=False):
    """An outcome may gain names, which changes no rule."""
    if isinstance(now, list) and isinstance(stored, list) and len(now) == len(stored):
        return list(map(without_later_outcomes, now, stored))
    if not (isinstance(now, dict) and isinstance(stored, dict)):
        return now
    kept = (key for key in now if key in stored or not is_outcome)
    return {key: without_later_outcomes(now[key], stored.get(key), key == "outcome") for key in kept}


@every_id
def test_matches_its_stored_rollout(env_id, corpus):
    """If this fails, a rule changed: give the change a new -vN id."""
    stored = json.loads((GOLDEN / f"{env_id}.json").read_text())
    assert without_later_outcomes(rollout(env_id, corpus), stored) == stored


@every_id
def test_seeds_and_unseeded_resets_differ(env_id, corpus):
    assert rollout(env_id, corpus, seed=1) != rollout(env_id, corpus, seed=2)
    env = rllib_envs.make(env_id, **arguments_for(env_id, corpus))
    env.reset(seed=0)
    assert len({pickle.dumps(env.reset()[0]) for _ in range(8)}) > 2


@pytest.mark.slow
def test_equal_seeds_are_equal_in_another_process(corpus):
    code = f"import json, test_conformance as t; print(json.dumps([t.rollout(i, {str(corpus)!r}) for i in t.specs()]))"
    assert json.loads(python(code)) == [rollout(env_id, corpus) for env_id in specs()]


@every_id
def test_a_pickled_env_carries_on_from_the_middle_of_an_episode(env_id, corpus):
    env = gym.make(env_id, **arguments_for(env_id, corpus))
    play(env, env_id, range(1), seed=3)
    assert play(pickle.loads(pickle.dumps(env)), env_id, range(1, 30)) == play(env, env_id, range(1, 30))


@every_id
def test_a_misspelt_argument_gets_a_suggestion(env_id):
    right = {
        "bargaining": "rounds",
        "compression": "corpus",
        "sourcing": "suppliers",
        "negotiation": "task",
        "webshop": "split_by",
        "replay": "env_num",
    }.get(spec_of(env_id).task, "max_steps")
    wrong = right + right[-1]
    with pytest.raises(rllib_envs.InputError, match=f"{wrong}.*did you mean '{right}'"):
        gym.make(env_id, **{wrong: "x"})


@every_id
def test_stepping_outside_an_episode_is_refused(env_id, corpus):
    with pytest.raises(gym.error.ResetNeeded):
        rllib_envs.make(env_id, **arguments_for(env_id, corpus)).step({})


@pytest.mark.parametrize("env_id", [spec.id for spec in specs().values() if spec.game])
def test_a_batch_equals_the_same_episodes_played_singly(env_id, corpus):
    arguments, multi = arguments_for(env_id, corpus), spec_of(env_id).multi_agent
    batch = gym.make_vec(env_id, 16, **arguments)
    singles = [rllib_envs.make(env_id, **arguments) for _ in range(16)]
    batch.action_space.seed(0)
    batch.reset(seed=40)
    seen = [env.reset(seed=40 + index)[0] for index, env in enumerate(singles)]
    over, endings = [False] * 16, 0
    for _ in range(70):
        actions = batch.action_space.sample()
        observations, rewards, ended, _, infos = batch.step(actions)
        assert batch.observation_space.contains(observations)
        for index, env in enumerate(singles):
            if over[index]:
                seen[index], over[index] = env.reset()[0], False
            else:
                action = dict.fromkeys(seen[index], actions[index]) if multi else actions[index]
                seen[index], reward, done, _, info = env.step(action)
                over[index] = done["__all__"] if multi else done
            current_player = batch.possible_agents[infos["mover"][index]] if multi else None
            np.testing.assert_array_equal(
                observations[index], seen[index][current_player] if multi else seen[index]
            )
            assert ended[index] == over[index]
            if over[index]:
                endings += 1
                outcome = (info[batch.possible_agents[0]] if multi else info)["outcome"]
                np.testing.assert_equal({name: infos["outcome"][name][index] for name in outcome}, outcome)
                np.testing.assert_equal(rewards[index], np.array(list(reward.values()) if multi else reward))
    assert endings > 50


def test_importing_and_help_load_neither_ray_nor_torch():
    code = """
import sys, rllib_envs, rllib_envs.experiments.cli as cli
rllib_envs.make("Negotiation-v0").reset()
cli.app(["--help"], standalone_mode=False)
print({"ray", "torch"} & set(sys.modules))"""
    assert python(code).endswith("set()\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for new_id in specs():
            if not (path := GOLDEN / f"{new_id}.json").exists():
                lines = map(json.dumps, rollout(new_id, write_corpus(Path(folder))))
                path.write_text("[\n" + ",\n".join(lines) + "\n]\n")
