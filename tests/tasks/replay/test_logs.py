"""Logs as other tools and people write them are read rightly, or refused with what to set."""

import io

import gymnasium as gym
import msgpack
import msgpack_numpy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rllib_envs import InputError, make

# Two episodes, interleaved and newest first. The first terminates, and the second is cut off.
ROWS = ["7,2,3,1,30,1,0", "8,1,6,0,60,0,1", "7,1,2,0,20,0,0", "8,0,5,1,50,0,0", "7,0,1,1,10,0,0"]
EPISODES = [([10, 20, 30], True, False), ([50, 60], False, True)]


def tracks_of(path, **arguments):
    dataset = make("Replay-v0", dataset_path=path, **arguments).shard.dataset
    return [track for (track,) in dataset.read(range(dataset.size))]


def episodes_of(path, **arguments):
    return sorted((t.rewards.tolist(), t.terminated, t.truncated) for t in tracks_of(path, **arguments))


@pytest.fixture
def saved(tmp_path):
    def save(*lines):
        (path := tmp_path / f"log-{len(list(tmp_path.iterdir()))}.csv").write_text("\n".join(lines))
        return path

    return save


@pytest.mark.parametrize(
    "header",
    [
        "episode_id,timestep,observation,action,reward,terminated,truncated",
        "Episode ID,Time Step,observation,action,reward,terminals,timeouts",  # D4RL's flags
        "mdp_id,sequence_number,observation,action,reward,terminal,TimeLimit.truncated",  # ReAgent's, and Gym's
        "episode_index,frame_index,observation,action,reward,terminations,truncations",  # LeRobot's, and Minari's
    ],
)
def test_usual_names_are_read(saved, header):
    assert episodes_of(saved(header, *ROWS)) == EPISODES


@pytest.mark.parametrize(
    ("header", "cause", "columns"),
    [
        (
            "episode,step,observation,action,reward,done,truncated",
            'line 2: .*columns.terminated="done"',
            {"terminated": "done"},
        ),
        (
            "episode,t,observation,action,reward,terminated,truncated",
            'line 4: .*columns.step="t"',
            {"step": "t"},
        ),
        (
            "session,step,observation,action,reward,terminated,truncated",
            'columns.episode="session"',
            {"episode": "session"},
        ),
    ],
    ids=["done", "t", "session"],
)
def test_a_column_that_contradicts_the_reading_says_what_to_set(saved, header, cause, columns):
    path = saved(header, *(reversed(ROWS) if "session" in header else ROWS))
    with pytest.raises(InputError, match=cause):
        episodes_of(path)
    assert episodes_of(path, columns=columns) == EPISODES


def test_done_beside_a_time_limit_is_not_a_termination(saved):
    path = saved("observation,action,reward,done,timeout", "1,0,1,1,1", "1,0,2,1,0")
    assert episodes_of(path, columns={"terminated": "done"}) == [([1], False, True), ([2], True, False)]


def test_times_order_the_steps_however_uneven(saved):
    path = saved(
        "episode,timestamp,observation,action,reward",
        *(f"a,2025-03-01 10:00:{s:02},0,0,{s}" for s in (9, 2, 1)),
    )
    with pytest.raises(InputError, match="line 3: timestamp runs backwards"):
        episodes_of(path)
    assert episodes_of(path, columns={"step": "timestamp"})[0][0] == [1, 2, 9]
    assert episodes_of(path, columns={"step": ""})[0][0] == [9, 2, 1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["1,0", "1,1", "Total,1"], "line 4: .* totals"),
        (["a,0", "a,1", "a Total,1", "b,0"], "line 4: .* totals"),
        ([*(f"1,{step}" for step in range(12)), "Gesamt,66"], "line 14: .* totals"),
        (["1,0", "1,1", "1,5"], "line 4: step jumps"),
        (["ann,0", "bob.,0", "bob,1"], "line 4: .* begins at a later step"),
        (["Ep1,0", "ep1,1"], "line 3: .* only in letter case"),
        (["007,0", "7,1"], "line 3: .* leading zeros"),
        (["1.23457E+15,0", "1.23457E+15,1"], "line 2: a spreadsheet has rounded"),
    ],
)
def test_rows_that_are_not_whole_episodes_are_refused_with_their_line(saved, rows, cause):
    with pytest.raises(InputError, match=cause):
        episodes_of(saved("episode,step,observation,action,reward", *(f"{row},1,1,1" for row in rows)))


def test_skipped_frames_and_the_last_observation_are_read(saved):
    header = "episode,step,observation,action,reward"
    assert episodes_of(saved(header, "1,0,0,0,1", "1,4,0,0,2", "1,8,0,0,3"))[0][0] == [1, 2, 3]
    (track,) = tracks_of(saved(f"{header},next_observation", "1,0,4,0,1,5", "1,1,5,0,1,6"))
    assert track.observations.ravel().tolist() == [4, 5, 6]


def test_parquet_folders_as_pandas_and_loggers_write_them(tmp_path):
    frame = pd.read_csv(
        io.StringIO("\n".join(["episode,step,observation,action,reward,terminated,truncated", *ROWS]))
    )
    frame.drop(columns="truncated").to_parquet(tmp_path / "partitioned", partition_cols=["episode"])
    assert episodes_of(tmp_path / "partitioned") == EPISODES
    (days := tmp_path / "days").mkdir()
    for day in "ab":  # each numbers its episodes from 0
        frame[["observation", "action", "reward"]].assign(episode=0).to_parquet(days / f"{day}.parquet")
    with pytest.raises(InputError, match="row 6: an episode runs on from another file"):
        episodes_of(days)
    frame[:3].assign(observation=[[1, 2], [3], [4, 5, 6]]).to_parquet(tmp_path / "ragged.parquet")
    with pytest.raises(InputError, match="differ in length"):
        episodes_of(tmp_path / "ragged.parquet")
    frame[:2].assign(reward=[[1, 2], [3, 4]]).to_parquet(tmp_path / "row per episode.parquet")
    with pytest.raises(InputError, match="needs a row for each step"):
        episodes_of(tmp_path / "row per episode.parquet")


def rllib_rows(env_id, steps):
    """In the column form of RLlib's recorder."""
    env, rows = gym.make(env_id, max_episode_steps=4), []
    env.action_space.seed(0)
    observation, episode = env.reset(seed=0)[0], 0
    for _ in range(steps):
        following, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
        rows.append({"eps_id": str(episode), "obs": observation.tolist(), "new_obs": following.tolist()})
        rows[-1] |= {"actions": action.tolist(), "rewards": float(reward)}
        rows[-1] |= {"terminateds": terminated, "truncateds": truncated}
        observation, episode = (env.reset()[0], episode + 1) if truncated else (following, episode)
    return rows


def write_folders(path, *writes):
    for number, rows in enumerate(writes):
        (path / f"run-{number}").mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows), path / f"run-{number}/0.parquet")
    return path


def test_rllibs_rows_are_read_once_and_only_in_order(tmp_path):
    rows = rllib_rows("CartPole-v1", 11)
    for name, writes in {
        "growing": (rows[:3], rows[:6], rows),
        "parts": (rows[:3], rows[3:6], rows[6:]),
    }.items():
        assert [len(track.rewards) for track in tracks_of(write_folders(tmp_path / name, *writes))] == [
            4,
            4,
            3,
        ]
    for name, wrong in {"shuffled": rows[::-1], "one id": [row | {"eps_id": "0"} for row in rows]}.items():
        with pytest.raises(InputError, match="do not follow on"):
            tracks_of(write_folders(tmp_path / name, wrong))


def test_rllibs_box_actions_need_their_bounds(tmp_path):
    path = write_folders(tmp_path, [row | {"actions": [0.5]} for row in rllib_rows("Pendulum-v1", 4)])
    with pytest.raises(InputError, match="scale of -1 to 1"):
        tracks_of(path)
    assert tracks_of(path, action_space={"low": -2, "high": 2})[0].actions.tolist() == [[1]] * 4
    assert tracks_of(path, normalized_actions=False)[0].actions.tolist() == [[0.5]] * 4


def test_an_rllib_episode_in_pieces_does_not_lose_the_later_ones(tmp_path):
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    first = SingleAgentEpisode(observations=[0, 1], actions=[0], rewards=[1.0], len_lookback_buffer=0)
    second = first.cut()
    second.add_env_step(2, 1, 5.0, terminated=True)
    items = [msgpack.packb(piece.get_state(), default=msgpack_numpy.encode) for piece in (first, second)]
    pq.write_table(pa.table({"item": items}), tmp_path / "episodes.parquet")
    with pytest.raises(InputError, match=r"row 2: .* in pieces"):
        tracks_of(tmp_path)


def minari_dataset(path, **changes):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    storage = MinariStorage.new(path, gym.spaces.Discrete(3), gym.spaces.Discrete(2))
    storage.update_metadata({"dataset_id": "door-v0", "minari_version": "0.5.4"})
    fields = {"observations": np.arange(3), "actions": np.arange(2), "rewards": [0.0, 1.0], "infos": {}}
    fields |= {"terminations": [False, True], "truncations": [False, False]}
    storage.update_episodes([EpisodeBuffer(**fields | changes)])
    return path


def test_a_minari_info_that_reset_lacks_is_kept(tmp_path):
    """Minari's Adroit datasets have `success` in this form."""
    (track,) = tracks_of(minari_dataset(tmp_path, infos={"success": np.array([False, True])}))
    assert track.infos == [{}, {"success": False}, {"success": True}]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"terminations": [True, True]}, "goes on after"),
        ({"actions": np.array([0.2, 0.9])}, "not whole numbers"),
    ],
)
def test_a_minari_episode_that_contradicts_itself_is_refused(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        tracks_of(minari_dataset(tmp_path, **changes))
