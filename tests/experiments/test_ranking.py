"""What is called best is best."""

import json

import pytest
from support import finding, python, results_of
from typer.testing import CliRunner

from rllib_envs.experiments import best_checkpoint, cli, evaluate, report, train
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.reports.data import page_data

SMALL = {"evaluation.final_episodes": 40, "evaluation.episodes": 8, "model.fcnet_hiddens": [16]}
SEARCH = {"search.space": {"training.lr": [1e-9, 1e-2]}, "checkpoint_interval": 1, "evaluation.interval": 1}


def table_of(run, tmp_path):
    return report(run, tmp_path / "table.md").read_text()


@pytest.mark.parametrize("release", ["22921fd", "14f46be"])
def test_a_stored_search_with_no_outcome_is_ranked_by_its_returns(release, released, tmp_path):
    run = released(release) / "search"
    evaluation = evaluate(run)
    untrained, trained = (each["metrics"]["episode_return_mean"] for each in evaluation["variants"])
    assert untrained < 30 < 100 < trained == evaluation["over_seeds"]["metrics"]["episode_return_mean"]
    assert evaluation["best_variant"] == 1 and best_checkpoint(run).parent.name == "variant-1-seed-0"
    (winner,) = (line for line in table_of(run, tmp_path).splitlines() if "winner" in line)
    assert "variant 1" in winner


@pytest.mark.slow
def test_a_stored_search_on_a_zero_sum_game_is_measured_again(released, tmp_path):
    run = released("14f46be") / "noughts"
    assert evaluate(run, trust=True)["best_variant"] == 1
    assert "winner" not in (table := table_of(run, tmp_path)) and "No variant is called best" in table


def test_a_search_and_its_checkpoints_go_by_measured_returns(ray_cluster, tmp_path):
    run = train("CartPole-v1", tmp_path / "run", steps=10_000, overrides=SMALL | SEARCH, quiet=True)
    assert json.loads((run / "evaluation.json").read_text())["best_variant"] == 1
    scores = [result["score"] for result in results_of(run / "variant-1-seed-0")]
    assert scores[int(best_checkpoint(run).name[-6:])] == max(scores) > 50


def test_a_zero_sum_game_is_ranked_against_random_moves_in_each_seat(ray_cluster, tmp_path):
    settings = (
        SMALL
        | SEARCH
        | {"evaluation.episodes": 30, "evaluation.interval": 4, "evaluation.final_episodes": 100}
    )
    run = train(
        "pettingzoo.classic.tictactoe.tictactoe:env",
        tmp_path / "run",
        steps=10_000,
        overrides=settings,
        quiet=True,
    )
    untrained, trained = (str(run / f"variant-{number}-seed-0") for number in (0, 1))
    assert json.loads((run / "evaluation.json").read_text())["best_variant"] == 1
    gate = CliRunner().invoke(cli.app, ["eval", untrained, "--against", trained])
    assert gate.exit_code == 1 and "worse than" in gate.stderr


COSTS = """
import pytest
from rllib_envs import InputError
from rllib_envs.experiments import baseline, report, train
from rllib_envs.testing import assert_score, check_task

check_task("fines")
search = {"search.space": {"training.lr": [1e-9, 1e-2]}, "stop.score": 1.5, "evaluation.episodes": 30}
run = train("Fine-v0", "run", steps=20_000, overrides=search)
assert_score(run, at_most=1.5, beats=["wrong", "random"])
with pytest.raises(AssertionError, match="fine is 10, which is above 2"):
    assert_score(baseline("Fine-v0", "wrong"), at_most=2)
with pytest.raises(InputError, match="a lower fine is better"):
    assert_score(run, at_least=1)
assert {*baseline("Fine-v0", "right")["baselines"]} == {"wrong", "random"}
report(run, "table.md")
"""


@pytest.mark.slow
def test_a_plug_ins_cost_is_ranked_lowest_first(tmp_path):
    (about := tmp_path / "fines-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: fines\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[rllib_envs.tasks]\nfines = fines:TASK\n")
    output = python(COSTS, cwd=tmp_path, **finding(tmp_path))
    assert output.index("variant 1: ") < output.index("variant 0: ") and "A lower fine is better" in output
    assert "variant 1 lr=0.01 (winner) | 1.000" in (tmp_path / "table.md").read_text()
    stopped, unstopped = (results_of(tmp_path / f"run/variant-{number}-seed-0")[-1] for number in (1, 0))
    assert stopped["training_iteration"] < unstopped["training_iteration"] and stopped["score"] == -1
    curve = page_data([tmp_path / "run"])["runs"][0]["groups"][1]["trials"][0]
    assert curve["best_score"] == curve["curves"]["score"]["score"][-1] == 1


@pytest.mark.parametrize(
    ("game", "headline"),
    [
        ("simple_adversary", "return_against_random"),
        ("simple_crypto", "return_against_random"),
        ("simple_reference", "episode_return"),
    ],
)
def test_rivals_are_not_ranked_by_what_they_earn_together(game, headline):
    assert Plan(load_experiment(f"mpe2.{game}.{game}:parallel_env")).envs.spec.headline == headline
