import json

import pytest
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from support import command

from rllib_envs.experiments import text_config

AWKWARD = ' $45,000 é 日本語 🎉 \x1b[0m "quoted" \\ \0'


def echoing_policy():
    def policy(turns):
        """Replies with all that it was given, ending in a NUL, which NumPy's strings would drop."""
        replies = []
        for turn in turns:
            seen = {
                "observation": turn.observation,
                "earlier": len(turn.history),
                "info": sorted(turn.info),
                "id": turn.episode_id,
            }
            assert all(json.loads(reply[:-1])["observation"] == shown for shown, reply in turn.history)
            replies.append(json.dumps(seen | {"move_type": "reject", "message": "thanks" + AWKWARD}) + "\0")
        return replies

    return policy


@pytest.mark.parametrize(
    ("env_id", "remote"),
    [
        ("NegotiationText-v0", 1),
        ("NegotiationDuelText-v0", 1),
        ("NegotiationText-v0", 0),
        ("CompressionCode-v1", 0),
    ],
)
def test_text_reaches_the_policy_and_the_env_character_for_character(ray_cluster, env_id, remote):
    config = text_config(env_id, echoing_policy()).env_runners(
        num_env_runners=remote, num_envs_per_env_runner=3
    )
    group = EnvRunnerGroup(config=config)
    samples = group.foreach_env_runner(
        lambda runner: (
            [*runner.sample(num_timesteps=20), *runner.sample(num_timesteps=40)],
            runner.get_metrics(),
        ),
        local_env_runner=not remote,
    )
    ((episodes, metrics),) = samples
    group.stop()
    for whole in episodes:
        for own in whole.agent_episodes.values() if "Duel" in env_id else [whole]:
            for step, reply in enumerate(own.get_actions()):
                seen = json.loads(reply[:-1])
                assert (seen["observation"], seen["id"]) == (own.get_observations(step), whole.id_)
                assert (seen["earlier"], seen["info"]) == (own.t_started + step, ["observation"])
    last = [info for whole in episodes if whole.is_done for info in [whole.get_infos(-1)]]
    if "Negotiation" in env_id:
        exchanges = last[0].get("buyer", last[0])["observation"]["last_4_exchanges"]
        assert "thanks" + AWKWARD in [exchange["message"] for exchange in exchanges]
    (tallies,) = [stats.peek() for key, stats in metrics.items() if "tallies" in key]
    assert sum(json.loads(tally)[1][0][2] for tally in tallies) == len(last) > 0


@pytest.mark.slow
def test_eval_runs_a_users_function_and_saves_transcripts(tmp_path):
    (tmp_path / "mine.py").write_text(
        'def act(turns):\n    print("noise")\n    return [\'{"move_type": "accept"}\'] * len(turns)\n'
    )
    arguments = [
        "eval",
        "NegotiationText-v0",
        "--episodes",
        40,
        "--json",
        "--set",
        "env_config.task=multi_issue",
    ]
    done = command(*arguments, "--policy", "mine:act", "--transcripts", "out.jsonl", cwd=tmp_path)
    metrics = json.loads(done.stdout)["trials"][0]["metrics"]
    numeric = json.loads(
        command("eval", "negotiation-multi", "--policy", "accept", "--episodes", 40, "--json").stdout
    )
    assert metrics == numeric["trials"][0]["metrics"]
    transcripts = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert sorted(t["episode"] for t in transcripts) == list(range(40))
    assert sum(t["outcome"]["grade"] for t in transcripts) / 40 == pytest.approx(metrics["grade_mean"])
    again = command(*arguments, "--policy", "accept", "--transcripts", "out.jsonl", cwd=tmp_path)
    assert (again.returncode, "other than this evaluation" in again.stderr) == (2, True)
