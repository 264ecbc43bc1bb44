"""Every preset over several seeds, as the table that the manual shows."""

import statistics
from pathlib import Path

from rich.console import Console

from rllib_envs import registry
from rllib_envs.experiments.evaluation.evaluate import stored_evaluation
from rllib_envs.experiments.evaluation.formats import heading, margin, number, with_margin
from rllib_envs.experiments.evaluation.result import metrics_in
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.reports.page import report
from rllib_envs.experiments.runs.store import is_run, open_run
from rllib_envs.experiments.training.train import resume, train
from rllib_envs.utils.files import replace_file

_HEADINGS = (
    "Preset",
    "Metric",
    "Trained",
    "Baselines",
    "Bound",
    "Gain over the best baseline other than `bayes` and `oracle`",
    "Steps",
    "Seconds",
)


def run_benchmark(console: Console, out: Path, seeds: int, presets: list[str], data: Path | None) -> None:
    """What `out` already holds is kept, so a stopped benchmark goes on."""
    rows = [_HEADINGS, ["---"] * len(_HEADINGS)]
    numeric = [name for name in sorted(registry.presets()) if not load_experiment(name).declared.is_text]
    runs = {name: out / name for name in presets or numeric}
    for name, run in runs.items():
        if not is_run(run):
            train(
                name,
                run,
                seeds=seeds,
                overrides={"env_config.data": data} if data and name == "webshop" else {},
            )
        elif not stored_evaluation(open_run(run)):
            resume(run)
        rows.append(_row(name, run))
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    replace_file(out / "results.md", table)
    console.print(f"\n{table}\nReport: {report(runs.values(), out / 'report.html')}")


def _row(name: str, folder: Path) -> list[str]:
    run = open_run(folder)
    evaluation = stored_evaluation(run)
    assert evaluation
    metric, overall = evaluation["headline"], evaluation["over_seeds"]
    baselines = {rival: row["metrics"][metric] for rival, row in evaluation["baselines"].items()}
    best = max(baselines.keys() - {"oracle", "bayes"}, key=baselines.__getitem__)
    seconds = statistics.fmean([*trial.results()][-1]["time_total_s"] for trial in run.trials())
    return [
        f"`{name}`",
        heading(metrics_in(evaluation)[0]),
        number(overall["metrics"][metric]) + margin(overall["metrics"][metric], overall["intervals"][metric]),
        ", ".join(f"`{rival}` {number(value)}" for rival, value in baselines.items()),
        "" if evaluation["bound"] is None else number(evaluation["bound"]),
        with_margin(overall["differences"][best], signed=True),
        f"{run.experiment.steps:,}",
        f"{seconds:.0f}",
    ]
