"""Files written by OpenRL, Minari and RLlib themselves, against what those tools gave."""

import json

import numpy as np
import pytest

from rllib_envs import InputError, make
from rllib_envs.experiments import record


@pytest.fixture(scope="module")
def offline(shared_data):
    return shared_data / "offline"


def plain(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def one_episode(env):
    observation, info = env.reset()
    episode = {"observations": [observation], "actions": [], "rewards": [], "infos": [info]}
    terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, info = env.step(None)
        info.pop("outcome", None)
        for key, value in zip(episode, (observation, info.pop("data_action"), reward, info), strict=True):
            episode[key].append(value)
    assert all(map(env.observation_space.contains, episode["observations"]))
    return plain(episode | {"terminated": terminated, "truncated": truncated})


def every_episode(path, **arguments):
    env, episodes = make("Replay-v0", dataset_path=path, **arguments), {}
    for _ in env.shard.indices:
        episode = one_episode(env)
        episodes[env.episode_index] = episode
    return [episodes[index] for index in sorted(episodes)]


@pytest.mark.parametrize("name", ["cartpole", "identity", "pendulum_numpy2", "simple_spread"])
def test_openrl_order_and_trajectories(offline, name):
    path, golden = (
        offline / f"openrl/{name}.pkl",
        json.loads((offline / f"openrl/{name}.golden.json").read_text()),
    )
    for case in golden["cases"]:
        shard = {key: case[key] for key in ("env_id", "env_num", "seed")}
        env = make("ReplayMultiAgent-v0", dataset_path=path, drop_remainder=True, **shard)
        assert env.shard.indices.tolist() == case["shard"]
        assert [env.reset() and env.episode_index for _ in case["order"]] == case["order"]

    env = make("ReplayMultiAgent-v0", dataset_path=path)
    seen, acted = env.observation_spaces["agent_0"], env.action_spaces["agent_0"]

    def same(per_agent, expected, space):
        ours = np.array(list(per_agent))
        np.testing.assert_array_equal(ours, np.array(expected, space.dtype).reshape(ours.shape))

    for _ in range(golden["num_trajectories"]):
        observations, _ = env.reset()
        expected = golden["trajectories"][str(env.episode_index)]
        same(observations.values(), expected["reset_obs"], seen)
        for step, stored in enumerate([*expected["info"][1:], expected["stored_final_info"]]):
            observations, rewards, terminated, truncated, infos = env.step({})
            same(observations.values(), expected["obs"][step], seen)
            same([info.pop("data_action") for info in infos.values()], expected["data_action"][step], acted)
            assert [[reward] for reward in rewards.values()] == expected["reward"][step]
            assert (terminated["__all__"] != truncated["__all__"]) == all(expected["done"][step])
            assert truncated["__all__"] == np.any(stored.get("TimeLimit.truncated", False))
            ours = [
                {key: value for key, value in info.items() if key != "outcome"} for info in infos.values()
            ]
            assert plain(ours) == stored.get("info", [stored] * len(ours))


def test_openrls_other_layout_is_refused_by_name(offline):
    with pytest.raises(InputError, match="GenDataWrapper_v1"):
        make("Replay-v0", dataset_path=offline / "openrl/cartpole_v1_layout.pkl")


@pytest.mark.parametrize("name", ["cartpole/random-v0", "cartpole/arrow-v0", "shelf/text-v0"])
def test_minari(offline, name):
    expected = json.loads((offline / f"minari/{name.replace('/', '_')}.expected.json").read_text())
    for ours, theirs in zip(every_episode(offline / "minari" / name), expected, strict=True):
        assert all(ours[key] == theirs[key] for key in ("observations", "actions", "rewards"))
        assert (ours["terminated"], ours["truncated"]) == (
            theirs["terminations"][-1],
            theirs["truncations"][-1],
        )


@pytest.mark.parametrize("name", ["cartpole_episodes", "cartpole_duplicates", "cartpole_columns"])
def test_rllib_with_duplicates_counted_once(offline, name):
    expected = json.loads((offline / f"rllib/{name}.expected.json").read_text())
    keys = ("observations", "actions", "rewards", "terminated", "truncated")
    ours, theirs = (
        sorted([e[key] for key in keys] for e in each)
        for each in (every_episode(offline / "rllib" / name), expected)
    )
    assert ours == theirs
    shards = [every_episode(offline / "rllib" / name, env_id=shard, env_num=2) for shard in range(2)]
    assert sorted([e[key] for key in keys] for shard in shards for e in shard) == theirs


@pytest.mark.parametrize("form", ["rllib", "minari"])
@pytest.mark.parametrize(
    "source",
    ["openrl/pendulum_numpy2.pkl", "openrl/identity.pkl", "minari/shelf/text-v0", "rllib/cartpole_columns"],
)
def test_converting_keeps_every_episode(offline, source, form, tmp_path):
    before = every_episode(offline / source)
    assert record(offline / source, tmp_path / "out", format=form) == len(before)
    for ours, theirs in zip(every_episode(tmp_path / "out"), before, strict=True):
        assert (ours | {"infos": theirs["infos"]} if form == "minari" else ours) == theirs
