import collections
import io
import json
import math
import os
import pickle
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import episode

from rllib_envs import InputError, make
from rllib_envs.adapters.datasets import columns, rllib_format
from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.adapters.datasets.minari import MinariDataset, write_minari
from rllib_envs.adapters.datasets.rllib_episodes import write_episodes
from rllib_envs.adapters.datasets.shards import torch_permutation
from rllib_envs.experiments import record

TABLE = "episode,x,y,action,reward,terminated\na,0.5,1,2,0,false\nb,7,7,1,5,false\na,1.5,2,0,1.25,true\n"
COLUMNS = {"observation": ["x", "y"]}


def openrl_pickle(path, episodes=7, seen=None, acted=None, **changes):
    """In OpenRL's layout. Episode n has n + 1 steps."""
    seen, acted = seen or spaces.Box(-9, 9, (2,), seed=0), acted or spaces.Discrete(3, seed=0)
    stored = collections.defaultdict(list)
    for steps in range(1, episodes + 1):
        for key, space, count in (("obs", seen, steps + 1), ("action", acted, steps)):
            stored[key].append([columns.stack(space, [space.sample()]) for _ in range(count)])
        stored["reward"].append([np.ones((1, 1))] * steps)
        stored["done"].append([np.array([step == steps - 1]) for step in range(steps)])
        stored["info"].append([{"seen": [step]} for step in range(steps + 1)])
        stored["episode_lengths"].append(steps)
    about = {"agent_num": 1, "observation_space": seen, "action_space": acted}
    path.write_bytes(pickle.dumps(dict(stored) | {"env_info": about} | changes, protocol=5))
    return path


@pytest.fixture
def dataset(tmp_path):
    return openrl_pickle(tmp_path / "episodes.pkl")


def order(env, resets, seed=None):
    return [env.reset(seed=seed if not n else None) and env.episode_index for n in range(resets)]


@given(st.integers(1, 300), st.integers(0, 2**40))
def test_shards_are_dealt_as_torch_would(size, seed):
    assert (
        torch_permutation(size, seed).tolist()
        == torch.randperm(size, generator=torch.Generator().manual_seed(seed)).tolist()
    )


@pytest.mark.parametrize("seed", [0, 5, None])
def test_shards_lose_and_share_nothing_whatever_resets_are_seeded_with(dataset, seed):
    shards = [make("Replay-v0", dataset_path=dataset, env_id=n, env_num=3, seed=seed) for n in range(3)]
    assert sorted(
        i for n, env in enumerate(shards) for i in order(env, len(env.shard.indices), seed=n)
    ) == list(range(7))


def test_a_seed_rewinds_epochs_reshuffle_and_torch_is_left_alone(dataset):
    before, env = torch.get_rng_state(), make("Replay-v0", dataset_path=dataset)
    first = order(env, 14, seed=5)
    assert order(env, 14, seed=5) == first
    assert first[:7] != first[7:] and sorted(first[:7]) == sorted(first[7:])
    assert torch.equal(torch.get_rng_state(), before)


def test_a_caller_cannot_corrupt_the_dataset_and_infos_do_not_lag(dataset):
    env = make("Replay-v0", dataset_path=dataset)
    results = [env.reset(seed=0), env.step(0)]
    untouched = pickle.loads(pickle.dumps(results))
    assert [result[-1]["seen"] for result in results] == [[0], [1]]
    for result in results:
        result[0][:] = 0
        result[-1]["seen"].append("scribble")
    np.testing.assert_equal([env.reset(seed=0), env.step(0)], untouched)


def test_stepping_past_the_end_is_refused(dataset):
    env = make("Replay-v0", dataset_path=dataset)
    episode(env, [0])
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_agreement_and_error_with_nested_spaces(tmp_path):
    acted = spaces.Dict(pick=spaces.MultiDiscrete([2, 3], start=[1, 0]), push=spaces.Box(-2, 2, (2,)))
    seen = spaces.Tuple([spaces.MultiBinary(3), spaces.Text(4)])
    env = make("Replay-v0", dataset_path=openrl_pickle(tmp_path / "a.pkl", 4, seen, acted))
    seed = next(seed for seed in range(99) if order(env, 1, seed) == [3])
    recorded = [env.step(None)[4]["data_action"] for _ in range(4)]
    assert (env.observation_space, env.action_space) == (seen, acted)
    actions = [
        recorded[0],
        recorded[1] | {"push": recorded[1]["push"] + 0.75},
        recorded[2] | {"pick": [9, 9]},
        "nonsense",
    ]
    expected = {
        "action_agreement": 0.5,
        "action_error": pytest.approx(0.25),
        "recorded_return": 4,
        "steps": 4,
        "invalid_actions": 1,
    }
    assert episode(env, actions, seed) == expected


class Hostile:
    def __init__(self, canary):
        self.canary = canary

    def __reduce__(self):
        return os.mkdir, (str(self.canary),)


def hostile_datasets(folder, canary):
    import base64

    import lz4.frame

    payload = pickle.dumps(Hostile(canary))
    yield openrl_pickle(folder / "a.pkl", extra=Hostile(canary))
    item = rllib_format.pack({"id_": "a", "observations": {b"nd": True, b"kind": b"O", b"data": payload}})
    pq.write_table(pa.table({"item": [item]}), folder / "episodes.parquet")
    yield folder / "episodes.parquet"
    packed = [base64.b64encode(lz4.frame.compress(payload)).decode()]
    flags = {"eps_id": ["a"], "actions": [0], "rewards": [0.0], "terminateds": [True], "truncateds": [False]}
    pq.write_table(pa.table(flags | {"obs": packed, "new_obs": packed}), folder / "steps.parquet")
    yield folder / "steps.parquet"
    (folder / "evil.py").write_text(f"import os; os.mkdir({str(canary)!r})")
    (folder / "minari").mkdir()
    spec = gym.envs.registration.EnvSpec("Evil-v0", "evil:Env").to_json()
    (folder / "minari/metadata.json").write_text(json.dumps({"env_spec": spec, "data_format": "hdf5"}))
    yield folder / "minari"


def test_a_dataset_that_names_code_is_refused_and_nothing_runs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for path in hostile_datasets(tmp_path, tmp_path / "canary"):
        with pytest.raises(InputError, match="refusing"):
            make("Replay-v0", dataset_path=path)
    assert not (tmp_path / "canary").exists()
    pickle.loads(pickle.dumps(Hostile(tmp_path / "canary")))
    assert (tmp_path / "canary").exists()


@pytest.mark.parametrize("form", ["pickle", "rllib", "minari"])
def test_a_truncated_file_is_named(dataset, tmp_path, form):
    path = (
        dataset if form == "pickle" else record(dataset, tmp_path / "out", format=form) and tmp_path / "out"
    )
    victim = max(path.rglob("*.*") if path.is_dir() else [path], key=os.path.getsize)
    os.truncate(victim, victim.stat().st_size // 2)
    with pytest.raises(InputError, match="truncated or damaged"):
        make("Replay-v0", dataset_path=path)


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [
        ({"episode_lengths": [9] * 7}, {}, "episode 0 .* length is 9, but it has 1 rewards"),
        ({"action": [[]] * 7}, {}, "actions do not match the length"),
        ({"obs": []}, {}, "lengths of its lists"),
        (dict.fromkeys(["obs", "action", "reward", "done", "info", "episode_lengths"], ()), {}, "is empty"),
        ({"env_info": {}}, {}, "lacks 'agent_num'"),
        ({}, {"env_num": 8}, r"more shards \(8\) than episodes \(7\)"),
        ({}, {"env_id": -1}, "env_id"),
        ({}, {"env_id": 1}, "below env_num"),
        ({}, {"dataset_path": "absent.pkl"}, "does not exist"),
        ({}, {"dataset_path": None}, "give dataset_path"),
    ],
)
def test_a_bad_dataset_names_its_cause(tmp_path, changes, arguments, cause):
    with pytest.raises(InputError, match=cause):
        make("Replay-v0", **{"dataset_path": openrl_pickle(tmp_path / "a.pkl", **changes)} | arguments)


def test_a_long_arrow_episode_is_never_misread(tmp_path):
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    storage = MinariStorage.new(tmp_path, spaces.Discrete(2), spaces.Discrete(2), data_format="arrow")
    storage.update_metadata({"dataset_id": "long-v0", "minari_version": "0.5.4"})
    zeros = np.zeros(40_000, np.int64)
    flags = {"terminations": zeros > 0, "truncations": zeros > 0, "infos": {}}
    storage.update_episodes(
        [EpisodeBuffer(observations=np.append(zeros, 0), actions=zeros, rewards=zeros * 1.0, **flags)]
    )
    if minari.__version__.startswith("0.5."):
        with pytest.raises(InputError, match="length of 40,000"):
            make("Replay-v0", dataset_path=tmp_path).reset()
    else:
        ((track,),) = MinariDataset(tmp_path).read([0])
        assert len(track.rewards) == 40_000


def table_episodes(path, **names):
    env = make("Replay-v0", dataset_path=path, columns=COLUMNS | names)
    tracks = [track for (track,) in env.shard.dataset.read([0, 1])]
    return [
        (t.observations.tolist(), t.actions.tolist(), t.rewards.tolist(), t.terminated, t.truncated)
        for t in tracks
    ]


@pytest.mark.parametrize(
    "saved",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n").upper(),
        TABLE.replace(",", ";").replace(".", ","),
        "My log\n\n" + TABLE.replace(",", "\t").replace("\n", "\n\n") + "\t\t\t\t\t\n",
        TABLE.replace(",", " , ").replace("false", "0").replace("true", "1"),
        None,
    ],
    ids=["plain", "windows", "decimal commas", "title and blanks", "spaces", "parquet"],
)
def test_a_table_is_the_same_however_it_is_saved(tmp_path, saved):
    path = tmp_path / ("steps.CSV" if saved else "steps.parquet")
    path.write_bytes(saved.encode()) if saved else pd.read_csv(io.StringIO(TABLE)).to_parquet(path)
    assert table_episodes(path) == [
        ([[0.5, 1], [1.5, 2], [1.5, 2]], [2, 0], [0, 1.25], True, False),
        ([[7, 7], [7, 7]], [1], [5], False, True),
    ]


@pytest.mark.parametrize(
    ("saved", "names", "cause"),
    [
        (TABLE, {"reward": "rewards"}, "did you mean 'reward'"),
        (TABLE.replace("1.25", "lots"), {}, "line 4: reward must be a plain number, not 'lots'"),
        (TABLE.replace("1.25", '"1,250"'), {}, "line 4: reward"),
        (TABLE.replace("0,false", "0,true"), {}, "episode a has rows after its end"),
        (TABLE.splitlines()[0], {}, "is empty"),
        (TABLE, {"action": "move"}, "no header names the column 'move'"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, saved, names, cause):
    (tmp_path / "steps.csv").write_text(saved)
    with pytest.raises(InputError, match=cause):
        table_episodes(tmp_path / "steps.csv", **names)


STEPS = "episode;step;x;y;action;reward\n0;0;0,5;1;2;0\n0;1;1,5;2;0;7\n1;0;7;7;1;5\n"


@pytest.mark.parametrize(
    ("saved", "arguments", "cause"),
    [
        (STEPS + STEPS.partition("\n")[2], {}, "line 5: its episode already has this step"),
        (STEPS.replace(";7\n", ";7.779\n"), {}, "line 3: reward is '7.779', which could be thousands"),
        (STEPS.replace(",5", "").replace(";7\n", ";7.779\n"), {}, "line 3: reward is '7.779'"),
        (STEPS.replace(";0;7", ";1e30;7"), {}, "line 3: the action is too large"),
        (STEPS.replace(";7\n", ";1e300\n"), {}, "line 3: reward must be a plain number"),
        (STEPS.replace("1,5", "1e39"), {}, "line 3: x must be a plain number"),
        (
            STEPS.replace(",5", "").replace(";7\n", ";7.779\n").replace(";", "\t"),
            {},
            "line 3: reward is '7.779'",
        ),
        pytest.param("x" * 200_000 + STEPS, {}, "field larger than", id="a long header"),
        (
            STEPS,
            {"action_space": spaces.Discrete(2)},
            r"line 2: the action is not in action_space, Discrete\(2\)",
        ),
        (
            STEPS.replace(";0;7", ";0,5;7"),
            {"action_space": spaces.Discrete(3)},
            "line 3: the action is not in",
        ),
        (STEPS, {"action_space": spaces.Box(0.5, 2)}, "line 3: the action is not in"),
        (STEPS, {"columns": COLUMNS | {"terminated": "y"}}, "line 3: y must be true, false, 1 or 0"),
        (
            STEPS,
            {"columns": COLUMNS | {"next_observation": ["y", "x"]}},
            "line 2: next_observation is not the next",
        ),
        (STEPS.replace("\n1;", "\n#N/A;"), {}, "line 4: it has no 'episode'"),
        (STEPS, {"normalized_actions": False}, "normalized_actions has no effect"),
    ],
)
def test_a_table_that_contradicts_itself_or_its_space_is_refused_with_its_line(
    tmp_path, saved, arguments, cause
):
    (tmp_path / "steps.csv").write_text(saved)
    with pytest.raises(InputError, match=cause):
        make("Replay-v0", dataset_path=tmp_path / "steps.csv", **{"columns": COLUMNS} | arguments)


@pytest.mark.parametrize(
    ("saved", "reward"),
    [
        (STEPS.replace(";7\n", ";7,779\n"), 7.779),
        (STEPS.replace("\n0;1", "\n\uff10;1"), 7),
        (STEPS.replace("\n0;1", "\n0,0;1"), 7),
        (STEPS.replace(";7\n", ";7.779,5\n"), 7779.5),
        (STEPS.replace(";7\n", ";7\xa0779,5\n"), 7779.5),
        (STEPS.replace(",", ".").replace(";7\n", ";7,779.5\n"), 7779.5),
        (STEPS.replace(";7\n", ";7.779\n").replace(";5\n", ";5,5\n"), 7779),
        (STEPS.replace(";7\n", ";7,779\n").replace(",", "."), 7.779),
    ],
)
def test_the_rest_of_the_file_tells_a_decimal_mark(tmp_path, saved, reward):
    (tmp_path / "steps.csv").write_text(saved)
    assert table_episodes(tmp_path / "steps.csv")[0][2] == [0, reward]


@pytest.mark.parametrize("write", [lambda *given: write_episodes(*given, None), write_minari])
def test_images_and_bounded_actions_are_stored_exactly(tmp_path, write):
    seen, acted = spaces.Box(0, 255, (32, 32, 3), np.uint8), spaces.Box(0.1, 7.3, (2,))
    track = Track(
        np.stack([seen.sample(), seen.sample()]), acted.sample()[None], np.array([0.1]), False, True
    )
    write(tmp_path, (seen, acted), [track])
    ((read,),) = make("Replay-v0", dataset_path=tmp_path).shard.dataset.read([0])
    np.testing.assert_equal(vars(read), vars(track))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "agent", "mean"),
    [("negotiation-multi", None, 0.325), ("negotiation-duel", "supplier", None), ("webshop", None, None)],
)
def test_record_writes_each_episode_once(tmp_path, source, agent, mean):
    policy = "named_options" if source == "webshop" else "time_based"
    assert record(source, tmp_path, policy=policy, episodes=1234, agent=agent) == 1234
    dataset = make("Replay-v0", dataset_path=tmp_path).shard.dataset
    tracks = [track for (track,) in dataset.read(range(dataset.size))]
    assert len(tracks) == 1234 and all(track.terminated and not track.rewards[:-1].any() for track in tracks)
    assert source == "webshop" or len({track.observations.tobytes() for track in tracks}) == 1234
    assert math.isclose(
        np.mean([track.rewards[-1] for track in tracks]), mean or 0.6, abs_tol=0.015 if mean else 0.4
    )


@pytest.mark.slow
def test_a_killed_recording_leaves_its_finished_episodes_readable(tmp_path):
    code = "from rllib_envs.experiments import record\n"
    code += f"record('negotiation-multi', {str(tmp_path)!r}, policy='random', episodes=10**8)"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and len(list(tmp_path.glob("*.parquet"))) < 2:
            time.sleep(0.05)
        process.kill()
    env = make("Replay-v0", dataset_path=tmp_path)
    assert episode(env, [None])["steps"] >= 1
    assert len(env.shard.indices) > 1000
