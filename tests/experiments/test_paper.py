"""Tables and plots for a paper, and the statistics across tasks."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from rllib_envs import InputError
from rllib_envs.experiments import report
from rllib_envs.experiments.evaluation.across_tasks import (
    interquartile_interval,
    interquartile_mean,
    profile,
    seeds_needed,
)
from rllib_envs.experiments.reports.names import Task, run_names, task_names

NAME = r"=a_b|$x$ <i>&%#{}\input [l](u) *s*"


def test_the_interquartile_mean_agrees_with_scipy():
    scores = np.random.default_rng(1).beta(2, 2, (4, 7)) + np.arange(4)[:, None] / 5
    assert interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))
    shares, low, high = profile(np.array([0.1, 0.5, 0.5, 0.9]), np.array([0, 0.5, 1]))
    assert shares.tolist() == [1, 0.25, 0]
    assert (low[1], high[1]) == pytest.approx(stats.binomtest(1, 4).proportion_ci())


@pytest.mark.parametrize("tasks", [2, 3, 5, 8])
def test_the_interval_across_tasks_covers_the_truth_or_is_not_given(tasks):
    random = np.random.default_rng(tasks)

    def scores(seeds):
        """A quarter of the seeds fail."""
        noise = 0.2 * (random.random((tasks, seeds)) > 0.25) + random.normal(0, 0.03, (tasks, seeds))
        return np.linspace(0, 0.6, tasks)[:, None] + noise

    truth, needed = stats.trim_mean(scores(100_000), 0.25, axis=None), seeds_needed(tasks)
    low, high = np.transpose([interquartile_interval(scores(needed)) for _ in range(300)])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert np.isnan(interquartile_interval(scores(needed - 1))).all()


def test_runs_and_tasks_with_one_name_are_told_apart():
    assert run_names([Path("/a/x/run"), Path("/a/y/run"), Path("/a/other")]) == ["x/run", "y/run", "other"]
    tasks = [
        ("E-v0", {"n": 1, "same": 0}),
        ("E-v0", {"n": {"name": "s", "a": 1}, "same": 0}),
        ("F-v0", {"n": 1}),
    ]
    tasks += [("E-v0", {"n": {"name": "s", "a": 2}, "same": 0}), tasks[0]]
    assert task_names([Task(*task, repr(task)) for task in tasks]) == [
        "E-v0, n 1",
        "E-v0, n s",
        "F-v0",
        "E-v0, n s (2)",
        "E-v0, n 1",
    ]


@pytest.fixture(scope="module")
def runs(stored_run, tmp_path_factory):
    """A real run, and a copy that claims another task, with a higher bound."""
    folder = tmp_path_factory.mktemp("paper")
    first, second = (shutil.copytree(stored_run, folder / name) for name in (NAME, "second"))
    record, summary = (json.loads((second / f"{name}.json").read_text()) for name in ("run", "evaluation"))
    record["experiment"]["env_config"]["task"] = "adversarial"
    (second / "run.json").write_text(json.dumps(record))
    (second / "evaluation.json").write_text(json.dumps(summary | {"bound": 2.0}))
    return first, second


def test_the_csv_file_has_the_stored_numbers_and_the_score_across_tasks(runs, tmp_path):
    with report(runs, tmp_path / "all.CSV").open(newline="") as file:
        rows = {(row["policy"], row["metric"]): row for row in csv.DictReader(file)}
    summary = json.loads((runs[0] / "evaluation.json").read_text())
    (trial,), floor = summary["trials"], summary["baselines"]["random"]["metrics"]["grade_mean"]
    own, grade = rows[f"'{NAME}", "grade_mean"], trial["metrics"]["grade_mean"]
    assert [float(own[key]) for key in ("mean", "low", "high")] == [grade, *trial["intervals"]["grade_mean"]]
    assert float(rows["second", "grade_mean minus accept"]["mean"]) == trial["differences"]["accept"]["mean"]
    normalised = [(grade - floor) / (bound - floor) for bound in (summary["bound"], 2.0)]
    assert float(rows["PPO", "interquartile mean"]["mean"]) == pytest.approx(np.mean(normalised))
    listed = " | ".join(f"{score:.3f}" for score in normalised)
    assert f"| {listed} |" in report(runs, tmp_path / "all.md").read_text()


def test_names_stay_text_in_markdown_and_latex(runs, tmp_path):
    tokens = MarkdownIt().enable("table").parse(report(runs, tmp_path / "all.md").read_text())
    inline = [token.children for token in tokens if token.children]
    assert {child.type for children in inline for child in children} == {"text"}
    assert NAME in [children[0].content for children in inline]
    latex = report(runs, tmp_path / "all.tex").read_text()
    escaped = r"=a\_b\textbar{}\$x\$ \textless{}i\textgreater{}\&\%\#\{\}\textbackslash{}input {[}l{]}(u) {*}s{*} & 0."
    assert escaped in latex and latex.count(r"\begin{tabular}") == 3


@pytest.mark.slow
def test_curves_are_drawn_without_a_browser(runs, tmp_path):
    drawing = report(runs, tmp_path / "all.svg").read_text()
    assert all(
        text in drawing for text in ("$x$ &lt;i&gt;", "time_based", "Performance profile", "env steps")
    )
    assert report(runs[1], tmp_path / "one.pdf").read_bytes().startswith(b"%PDF")
    assert report(runs[1], tmp_path / "one.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_without_results_is_not_left_out_of_a_table_in_silence(runs, tmp_path):
    (shutil.copytree(runs[1], tmp_path / "early") / "evaluation.json").unlink()
    with pytest.raises(InputError, match="early has no final evaluation"):
        report([runs[0], tmp_path / "early"], tmp_path / "all.md")
