"""How buyers, their advice and their playbooks fare against each family of suppliers."""

import collections
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich.console import Console

from rllib_envs import registry
from rllib_envs.experiments.evaluation.evaluate import evaluate
from rllib_envs.experiments.evaluation.formats import number, percent
from rllib_envs.experiments.evaluation.printing import print_evaluation
from rllib_envs.experiments.runs.store import is_run, open_run
from rllib_envs.experiments.training.train import resume, train
from rllib_envs.tasks.negotiation import families
from rllib_envs.tasks.negotiation.conversation import Conversation
from rllib_envs.tasks.negotiation.counsel import Counsel
from rllib_envs.tasks.negotiation.scenario import issues_of
from rllib_envs.utils.imports import import_named

_CLASSIC = ("low_floor", "high_floor", "deaf", "boulware", "linear", "conceder", "tit_for_tat", "hardliner")


def run_benchmark(console: Console, out: Path, tasks: list[str], seeds: int, talks: int) -> None:
    """What `out` already holds is kept, so a stopped benchmark goes on."""
    for task in tasks:
        run = out / Path(task).stem
        if not is_run(run):
            is_preset = task in registry.presets()
            overrides = {} if is_preset else {"env_config.task": task}
            train(task if is_preset else "Negotiation-v0", run, seeds=seeds, overrides=overrides, quiet=True)
        elif not open_run(run).read("evaluation"):
            resume(run, quiet=True)
        console.print(f"\n{task}")
        print_evaluation(console, evaluation := evaluate(run))
        if "breakdown" not in evaluation:
            continue
        cases = {case["value"]: case for case in evaluation["breakdown"]["cases"]}
        for name, group in {"the classic eight": _CLASSIC, "those held out": families.HELD_OUT}.items():
            grade, deals = (
                statistics.fmean(cases[each]["metrics"][key] for each in group)
                for key in ("grade_mean", "deal_rate")
            )
            lead = statistics.fmean(cases[each]["difference"]["mean"] for each in group)
            console.print(
                f"Over {name}: grade {number(grade)}, deals {percent(deals)}, {lead:+.3f} beside plain."
            )
        if evaluation["env"] == "Negotiation-v0":
            charts = (open_run(run).read("episodes") or {})["charts"]
            console.print(*(chart["note"] for chart in charts if chart["title"] == "How to open"))
            for line in _advice(run, talks):
                console.print(line)


def _advice(run: Path, talks: int) -> Iterator[str]:
    counsel = Counsel(import_named("rllib_envs.experiments:load_policy")(run))
    for name, group in {
        "the classic eight": _CLASSIC,
        "script": "script",
        "those held out": families.HELD_OUT,
    }.items():
        followed = [*follow_advice(counsel, group, talks, expects=False)]
        yield f"Following the advice against {name}: {number(statistics.fmean(grade for grade, _ in followed))}."
    followed, misses = (
        [*follow_advice(counsel, counsel.arguments.suppliers, talks)],
        collections.defaultdict[int, list[float]](list),
    )
    for grade, expected in followed:
        for now, value in enumerate(expected, 1):
            misses[now] += [] if value is None else [value - grade]
    by_round = ", ".join(f"{now}: {np.mean(each):+.3f}" for now, each in misses.items() if each)
    unlike = statistics.fmean(None in expected for _, expected in followed)
    yield f"Against those that it trained on: {number(statistics.fmean(grade for grade, _ in followed))}."
    yield f"Expected less earned, by round: {by_round}. The supplier was called unlike in {percent(unlike)} of the talks."


def follow_advice(
    counsel: Counsel, suppliers: object, count: int, expects: bool = True
) -> Iterator[tuple[float, list[float | None]]]:
    """Yields each talk's grade, and what was expected in each round. The advice hears only the quotes."""
    scenario = counsel.arguments.task
    env = registry.make("NegotiationText-v1", task=scenario, suppliers=suppliers, prompt="brief")
    for seed in range(count):
        env.reset(seed=seed)
        table, expected = env.table, []
        worth = {
            each.name: float(table.slot["weight"][each.place]) * scenario.span for each in issues_of(scenario)
        }
        talks = [Conversation(scenario, table.terms("quote"), worth, counsel.arguments.shared_spaces)]
        while True:
            move = counsel.move(talks)
            expected.append(counsel.expected_grade(talks, move) if expects else None)
            grade = env.step(vars(move))[1]
            if table.done:
                break
            talks.append(talks[-1].after(move, table.terms("quote")))
        yield grade, expected
