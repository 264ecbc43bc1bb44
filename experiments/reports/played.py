"""The usual table and report, for episodes that a task played by itself."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from rllib_envs.core.charts import Table
from rllib_envs.core.plugin import Played
from rllib_envs.experiments.console import plain_console
from rllib_envs.experiments.evaluation.printing import print_evaluation, print_table
from rllib_envs.experiments.evaluation.result import About, Evaluation
from rllib_envs.experiments.evaluation.statistics import tabulate
from rllib_envs.experiments.reports.data import RESULTS_FILE
from rllib_envs.experiments.reports.page import report
from rllib_envs.experiments.runs.store import FORMAT, unused_folder
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.experiments.spec.identity import digest
from rllib_envs.utils import storage
from rllib_envs.utils.files import replace_file, to_json, writing
from rllib_envs.utils.terminal import printable


def report_played(play: Callable[[], Played], out: Source | None, name: str) -> Path:
    """Print the usual table for episodes that were played elsewhere, and write `results.json` and `report.html`.

    It returns their folder. `report` also takes the JSON file.

    Args:
        play: Gives a `rllib_envs.core.plugin.Played`. It is called once the folder is known to be free.
        out: The folder, which must be new or empty.
        name: Without `out`, the folder is the first free one of `runs/NAME`, `runs/NAME-2` and so on.
    """
    unused_folder(out, name)
    played, console = play(), plain_console()
    evaluation = _evaluation_of(played)
    print_evaluation(console, evaluation)
    console.print(printable("\n".join(played.notes)))
    for table in (each for each in played.charts if isinstance(each, Table)):
        print_table(console, table)
    path = unused_folder(out, name) / RESULTS_FILE
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    record = {"version": FORMAT, "evaluation": evaluation, "description": played.spec.summary}
    record |= {"meanings": dict(played.spec.meanings), "amounts": list(played.spec.amounts)}
    replace_file(
        path, to_json(record | {"charts": [*map(dataclasses.asdict, played.charts)], "notes": played.notes})
    )
    storage.publish(path)
    console.print(printable(f"Report: {storage.as_given(report(path, path.with_name('report.html')))}"))
    return path.parent


def _evaluation_of(played: Played) -> Evaluation:
    same, rows = digest(played.spec.id, played.arguments), []
    for seed, results in played.seeds.items():
        label = played.policy if seed is None else f"{played.policy}, seed {seed}"
        rows.append((About(seed=seed, policy=label, episodes_id=same), results))
    evaluation = tabulate(played.spec, {}, rows, played.baselines)
    return {**evaluation, "env_config": dict(played.arguments), "algorithm": played.policy}
