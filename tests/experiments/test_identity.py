"""A result knows its episodes and its policy, by content."""

import json
import shutil
import sys

import pytest
from support import PUMPS

from rllib_envs import InputError
from rllib_envs.experiments import baseline, evaluate, report, train
from rllib_envs.experiments.reports.data import page_data
from rllib_envs.text import FailedCall

TEXT = "NegotiationText-v0"


def test_transcripts_do_not_go_on_with_an_edited_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def play(reply, note=""):
        (tmp_path / "mine.py").write_text(
            f"{note}\nREPLY = {reply!r}\ndef act(turns):\n    return [REPLY] * len(turns)\n"
        )
        sys.modules.pop("mine", None)
        return baseline(TEXT, "mine:act", episodes=2, transcripts="log.jsonl")["trials"][0]["policy_id"]

    assert play("accept") == play("accept", "# A comment changes nothing.")
    with pytest.raises(InputError, match="the policy has changed"):
        play("reject")


def test_transcripts_do_not_go_on_with_a_run_that_has_trained_on(released, tmp_path):
    run = shutil.copytree(released("14f46be") / "single", tmp_path / "run")
    options = {
        "episodes": 2,
        "transcripts": tmp_path / "log",
        "overrides": {"env_config.task": "multi_issue"},
    }
    first = baseline(TEXT, run, **options)["trials"][0]["policy_id"]
    run = run.rename(tmp_path / "moved")
    assert baseline(TEXT, run, **options)["trials"][0]["policy_id"] == first
    shutil.rmtree(evaluate(run, episodes=2)["trials"][0]["checkpoint"])
    with pytest.raises(InputError, match="holds something other than this evaluation"):
        baseline(TEXT, run, **options)


def test_an_argument_counts_the_same_given_or_by_default(tmp_path):
    def identity(arguments):
        return baseline("Negotiation-v0", "accept", episodes=2, overrides={"env_config": arguments})[
            "episodes_id"
        ]

    assert identity({}) == identity({"task": "single_issue"}) != identity({"task": "multi_issue"})


def test_runs_are_one_task_only_if_their_episodes_are_the_same(ray_cluster, tmp_path):
    small = {"evaluation.episodes": 2}
    runs = []
    for name, choices in {"a": 2, "copy": 2, "b": 3}.items():
        rows = [f"{step // 2},{step % 5},{step % choices},1" for step in range(80)]
        (path := tmp_path / f"{name}.csv").write_text("\n".join(["episode,observation,action,reward", *rows]))
        runs.append(
            train(
                "replay-bc",
                tmp_path / name,
                steps=500,
                overrides=small | {"env_config.dataset_path": path},
                quiet=True,
            )
        )
    first, copy, other = page_data(runs)["runs"]
    assert first["task"] == copy["task"] != other["task"]
    assert "against" in copy["groups"][0] and "against" not in other["groups"][0]
    on_training = evaluate(runs[0], overrides={"env_config.Split": "train"})["trials"][0]["held_out_episodes"]
    assert on_training > 3 * evaluate(runs[0])["trials"][0]["held_out_episodes"]


def test_a_report_on_transcripts_shows_what_the_terminal_did(tmp_path):
    for number, (env, arguments) in enumerate(
        [(TEXT, {"task": PUMPS}), (TEXT, {}), ("SourcingMarketText-v0", {})]
    ):
        log = tmp_path / f"{number}.jsonl"
        shown = baseline(env, "random", episodes=4, overrides={"env_config": arguments}, transcripts=log)
        (run,) = page_data([log])["runs"]
        for key in ("labels", "bound", "optimum", "baselines", "over_seeds", "episodes_id"):
            assert json.dumps(run["evaluation"][key], sort_keys=True) == json.dumps(
                shown[key], sort_keys=True
            ), key
    assert "€" in report(tmp_path / "0.jsonl", tmp_path / "table.md").read_text()


@pytest.mark.parametrize("ending", ["md", "tex", "csv", "html"])
def test_every_format_counts_the_episodes_that_it_lacks(ending, tmp_path):
    def policy(turns):
        return [FailedCall("time-out") if turn.episode_id[-1] in "39" else "accept" for turn in turns]

    assert baseline(TEXT, policy, episodes=10, transcripts=tmp_path / "log")["unscored_episodes"] == 2
    text = report(tmp_path / "log", tmp_path / f"out.{ending}").read_text()
    assert ("unscored_episodes,2," if ending == "csv" else "2 episodes are left out") in text


def test_a_tune_folder_of_the_old_api_stack_has_curves_and_an_unknown_one_is_refused(tmp_path):
    (trial := tmp_path / "PPO_CartPole_00000").mkdir()
    rows = [
        {"training_iteration": n, "timesteps_total": 4000 * n, "episode_reward_mean": 20.0 * n}
        for n in (1, 2)
    ]
    (trial / "result.json").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    curves = page_data([tmp_path])["runs"][0]["groups"][0]["trials"][0]["curves"]
    assert curves["score"] == {"steps": [4000, 8000], "score": [20, 40]}
    (trial / "result.json").write_text('{"training_iteration": 1, "loss": 0.5}\n')
    with pytest.raises(InputError, match="nothing to draw"):
        report(tmp_path)
