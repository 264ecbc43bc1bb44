"""What a page shows, and in what order."""

from collections.abc import Iterator, Sequence

from rllib_envs.experiments.reports import blocks, learning
from rllib_envs.experiments.reports.across import across_table
from rllib_envs.experiments.reports.blocks import Block, Record, grouped
from rllib_envs.experiments.reports.inside import inside
from rllib_envs.experiments.reports.results import Results

_RUNS_IN_TITLE = 3
_GLOSSARY = {
    "policy": "Whatever chooses the moves: a trained network, or a script.",
    "baseline": "A scripted policy to compare with. An oracle is one that sees what a real policy cannot.",
    "bound": "The best that any policy could score, even one that knew every secret.",
    "optimum": "The best that a policy can expect without knowing the secrets.",
    "seed, trial, variant": "A trial is one training from one random seed. In a search, a variant is one choice "
    "of settings, trained on every seed.",
    "validation, final": "Checkpoints and variants are chosen on validation episodes. The results are on other "
    "episodes, which played no part in any choice.",
    "± and [low, high]": "A 95% confidence interval. It covers the luck of the episodes and, with several seeds, "
    "of training.",
    "minus X": "The paired difference from X, which played the very same episodes. If its interval holds 0, the "
    "two cannot be told apart.",
    "charts": "Drag to zoom, or use the buttons. With a chart focused, + and - zoom, the arrow keys then move, "
    "and 0 resets. A tick box hides its curve.",
}


def layout(data: Record) -> Record:
    names = [run["name"] for run in data["runs"]]
    glossary = {"kind": "definitions", "definitions": [*_GLOSSARY.items()]}
    parts = [blocks.folded("glossary", "How to read this page", [glossary])]
    if across := data["across"]:
        parts += [blocks.title(2, "Across tasks", "across"), across_table(across).block("All tasks")]
        parts += [blocks.chart("All tasks", across["profile"])] if across["profile"] else []
    for place, (task, runs) in enumerate(grouped(data["runs"], "task").items()):
        parts += _task(task, runs, f"task-{place}", data)
    title = " · ".join(names) if len(names) <= _RUNS_IN_TITLE else f"{len(names)} runs"
    return {"title": title, "blocks": parts, "t": data["t"]}


def _task(task: str, runs: Sequence[Record], anchor: str, data: Record) -> Iterator[Block]:
    is_one_of_several = len(data["runs"]) > 1
    yield blocks.title(2, task, anchor)
    for run in runs:
        trained = " on ".join(filter(None, [run.get("algorithm"), run["env"]]))
        about = [run["name"] if is_one_of_several else "", trained, run.get("description")]
        yield blocks.text("note", " · ".join(filter(None, about)))
    if tables := Results.of(runs):
        yield blocks.title(3, "Results", f"{anchor}-results")
    for results in tables:
        yield from results.shown()
    if learners := [run for run in runs if "usage" not in run]:
        yield blocks.title(3, "Learning", f"{anchor}-learning")
    for env, alike in grouped(learners, "env").items():
        owner = task if task.startswith(env) else f"{task}, from {env}"
        yield learning.curves(owner if is_one_of_several else alike[0]["name"], alike, data["strides"])
    yield from learning.trials(task, runs, is_one_of_several)
    for place, run in enumerate(runs):
        if parts := [*inside(run)]:
            yield blocks.title(3, f"Inside {run['name']}", f"{anchor}-run-{place}")
            yield from parts
