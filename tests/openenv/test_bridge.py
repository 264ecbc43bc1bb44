import contextlib
import json
import sys

import gymnasium as gym
import pytest
from support import ROOT, command, python, results_of, serving

from rllib_envs import InputError, make
from rllib_envs.experiments import baseline, report, train
from rllib_envs.openenv import ServerUnavailable

pytestmark = pytest.mark.slow

SESSIONS, LEFT, RIGHT = 12, 0, 1


@pytest.fixture(scope="module")
def url():
    with serving(sys.executable, ROOT / "tests/openenv_support.py", SESSIONS) as address:
        yield address


def walk(env, seed):
    steps = [env.reset(seed=seed)[0].tolist()]
    while len(steps) == 1 or not any(steps[-1][2:4]):
        observation, *rest = env.step(RIGHT)
        steps.append([observation.tolist(), *rest])
    return steps


def test_a_server_and_its_class_play_the_same_episodes(url):
    with make("OpenEnv-v0", url=url, outcome=["arrived", "remark"]) as remote:
        local = make("OpenEnv-v0", env_class="openenv_support:Corridor", outcome=["arrived", "remark"])
        episodes = [walk(remote, seed) for seed in range(6)]
        assert episodes == [walk(local, seed) for seed in range(6)]
    endings = {
        (last[1], last[4]["outcome"]["arrived"], last[4]["outcome"].get("remark")) for *_, last in episodes
    }
    assert endings == {(1.0, True, None), (0.0, False, "ouch")}


def test_a_class_that_waits_is_awaited():
    with make("OpenEnv-v0", env_class="openenv_support:WaitingCorridor") as env:
        start = env.reset(seed=0)[1]["observation"]["position"]
        assert env.step(RIGHT)[4]["observation"]["position"] == start - 1


def test_reaching_a_server_needs_no_openenv_library(url):
    code = f"import sys, rllib_envs; rllib_envs.make('OpenEnv-v0', url={url!r}).reset(); print('openenv' in sys.modules)"
    assert python(code) == "False\n"


def test_a_refused_action_is_scored_and_the_limit_truncates(url):
    with make("OpenEnv-v0", url=url, action_space={"way": ["left", "up"]}, max_steps=4) as env:
        env.reset(seed=0, options={"trouble": "raise"})
        steps = [env.step(action) for action in (1, 99, 0, 0)]
    assert ["error" in info for *_, info in steps] == [True, True, False, True]
    assert steps[-1][1:4] == (0.0, False, True)
    assert steps[-1][4]["outcome"] == {"invalid_actions": 3, "interrupted": False}


def test_a_hung_server_truncates_and_the_next_episode_is_reset(url, monkeypatch):
    with make("OpenEnv-v0", url=url) as env:
        expected = walk(env, 1)
        env.reset(seed=0, options={"trouble": "hang"})
        env.step(LEFT)
        with monkeypatch.context() as patch:  # only this step has to meet a clock, and it is meant to miss it
            patch.setattr(env._session, "_timeout", 0.1)
            *_, terminated, truncated, info = env.step(RIGHT)
        assert (terminated, truncated, info["outcome"]["interrupted"]) == (False, True, True)
        with pytest.raises(gym.error.ResetNeeded):
            env.step(RIGHT)
        assert walk(env, 1) == expected


@pytest.mark.parametrize("space", [{}, {"action_space": "json"}])
def test_an_episode_that_the_server_cut_short_is_set_aside(space):
    with serving(sys.executable, "-m", "openenv_support", SESSIONS) as url:
        env_config = {"url": url, "max_steps": 3, "reset_kwargs": {"trouble": "drop"}} | space
        policy = "openenv_support:walk_left" if space else "random"
        done = command(
            "eval",
            "OpenEnv-v0",
            f"--policy={policy}",
            "--episodes=20",
            "--json",
            f"--set=env_config={inline(env_config)}",
            *["--batch=1"] * bool(space),
        )
    summary = json.loads(done.stdout)
    (trial,) = summary["trials"]
    assert (done.returncode, "episodes are left out" in done.stderr) == (1, True)
    assert trial["metrics"]["episodes"] == 20 - summary["unscored_episodes"] < 20
    assert trial["metrics"]["interrupted_rate"] == 0


def inline(table):
    return (
        "{"
        + ", ".join(f"{k} = {inline(v) if isinstance(v, dict) else json.dumps(v)}" for k, v in table.items())
        + "}"
    )


def test_a_full_server_says_so(url):
    with contextlib.ExitStack() as envs, pytest.raises(ServerUnavailable, match="max_concurrent_envs"):
        for _ in range(SESSIONS + 1):
            envs.enter_context(make("OpenEnv-v0", url=url)).reset()


def test_json_text_takes_a_models_reply(url, tmp_path, monkeypatch):
    with make("OpenEnv-v0", url=url, action_space="json", observation_space="json") as env:
        text, info = env.reset(seed=0)
        assert json.loads(text.splitlines()[0])["door"] == info["observation"]["door"] and '"way"' in text
        assert "invalid" in env.step("left, I think")[0]
        assert "error" not in env.step('So:\n```json\n{"way": "left"}\n```')[4]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walker.py").write_text(
        "def act(turns): return [{'way': 'right' if t.info['observation']['door'] else 'left'} for t in turns]"
    )
    text = {"url": url, "action_space": "json", "observation_space": "json"}
    summary = baseline(
        "OpenEnv-v0", "walker:act", episodes=3, overrides={"env_config": text | {"max_steps": 5}}
    )
    assert summary["trials"][0]["differences"]["random"]["mean"] == 1
    with pytest.raises(InputError, match='not a numeric env; set algorithm = "GRPO"'):
        train("OpenEnv-v0", tmp_path / "run", overrides={"env_config": text})


def test_ppo_with_a_remote_runner_learns_through_the_bridge(url, ray_cluster, tmp_path):
    overrides = {
        "env_config": {"url": url, "outcome": "arrived", "max_steps": 20},
        "headline": "arrived",
        "env_runners": {"num_env_runners": 1, "num_envs_per_env_runner": 3},
        "training.train_batch_size": 256,
        "training.minibatch_size": 64,
        "stop.score": 1.0,
        "evaluation": {"interval": 1, "episodes": 30, "final_episodes": 60},
    }
    folder = train("OpenEnv-v0", tmp_path / "run", steps=10_000, overrides=overrides, quiet=True)
    summary, results = json.loads((folder / "evaluation.json").read_text()), results_of(folder / "seed-0")
    assert (
        summary["trials"][0]["metrics"]["arrived_rate"]
        == 1
        > summary["baselines"]["random"]["metrics"]["arrived_rate"]
    )
    assert results[-1]["score"] == 1 > results[0]["env_runners"]["outcome"]["arrived_rate"]
    assert results[-1]["num_env_steps_sampled_lifetime"] < 10_000
    assert "validation/arrived_rate" in report(folder).read_text()


def test_a_server_with_one_session_trains_two_seeds_and_evaluates_text(ray_cluster, tmp_path):
    with serving(sys.executable, "-m", "openenv_support", 1) as url:
        env_config = {"url": url, "max_steps": 10}
        overrides = {"env_config": env_config, "evaluation.final_episodes": 20}
        folder = train("OpenEnv-v0", tmp_path / "run", seeds=2, steps=1000, overrides=overrides, quiet=True)
        (result,) = results_of(folder / "seed-1")
        assert "evaluation" not in result and result["score"] == result["env_runners"]["episode_return_mean"]
        assert len(json.loads((folder / "evaluation.json").read_text())["trials"]) == 2
        text = {"env_config": env_config | {"action_space": "json"}}
        assert baseline("OpenEnv-v0", "random", episodes=5, overrides=text)["episodes"] == 5


def test_a_dead_server_truncates_and_then_gives_a_clear_error(url):
    """Last, since it ends the server."""
    env = make("OpenEnv-v0", url=url)
    env.reset(seed=0, options={"trouble": "die"})
    env.step(LEFT)
    assert env.step(RIGHT)[2:4] == (False, True)
    for attempt in (env.reset, lambda: make("OpenEnv-v0", url=url)):
        with pytest.raises(ServerUnavailable, match=url.partition("//")[2]):
            attempt()
