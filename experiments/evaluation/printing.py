"""Metrics as terminal text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from rllib_envs.utils.terminal import printable

_LAST_DIGIT = 0.001
_HEADINGS = {
    "deal": "deals",
    "episode_return": "return",
    "beat_any_baseline": "beats any baseline",
    "beat_best_baseline": "beats best baseline",
}


def plain_console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """Prints text as it is: no markup, and no wrapping that would break a path."""
    console = Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.file = console.file  # stays on this stream when Ray's output is redirected
    if not console.is_terminal:
        console.width = 140
    return console


def heading(name: str) -> str:
    return _HEADINGS.get(name, printable(name.replace("_", " ")))


def number(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 10 else f"{value:.3f}"


def metric_text(metrics: Mapping[str, Any], name: str) -> str:
    value = metrics.get(f"{name}_rate", metrics.get(f"{name}_mean"))
    if value is None or math.isnan(value):
        return "-"
    if f"{name}_rate" in metrics:
        return f"{value:.1%}"
    return (
        f"${value:,.{0 if value >= 100 else 2 if value >= 10 else 4}f}"
        if name == "deal_price"
        else number(value)
    )


def margin(mean: float, interval: Sequence[float | None], is_rate: bool = False) -> str:
    """With the wider side, rounded up; or with both ends, where one side is much the wider."""
    low, high = interval
    if low is None or high is None or math.isnan(low):
        return ""
    show = "{:.1%}".format if is_rate else number
    narrow, wide = sorted((mean - low, high - mean))
    if wide - narrow > max(wide / 4, _LAST_DIGIT):
        return f" [{show(low)}, {show(high)}]"
    return f" ± {show(math.ceil(wide / _LAST_DIGIT - 1e-9) * _LAST_DIGIT)}"


def with_margin(estimate: Mapping[str, Any], signed: bool = False) -> str:
    mean = estimate["mean"]
    if mean is None or math.isnan(mean):
        return "-"
    return "+" * (signed and mean >= 0) + number(mean) + margin(mean, estimate["interval"])


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].overflow, table.columns[0].min_width = "fold", 14
    for position, name in enumerate(others):
        table.add_column(name, justify="right", no_wrap=not position, overflow="fold")
    return table


def _settings(variant: Mapping[str, Any]) -> str:
    values = {key: f"{v:.3g}" if isinstance(v, float) else v for key, v in variant["settings"].items()}
    notes = [f"stopped at {variant['stopped_at']:,} steps"] if variant.get("stopped_at") else []
    notes += (
        [f"{variant['unfinished']} of {variant['seeds']} seeds unfinished"]
        if variant.get("unfinished")
        else []
    )
    settings = ", ".join(f"{key}={value}" for key, value in values.items())
    return f"variant {variant['variant']}: {settings}" + "".join(f" ({note})" for note in notes)


def print_evaluation(console: Console, summary: Mapping[str, Any]) -> None:
    shown, headline, trials = summary["shown"], summary["headline"], summary["trials"]
    algorithm, variants, overall = summary.get("algorithm"), summary.get("variants"), summary["over_seeds"]
    table = _table("policy", *map(heading, shown), *["minus best"] * bool(variants))

    def add(label: str, row: Mapping[str, Any], *more: str, style: str = "") -> None:
        first, *cells = (metric_text(row["metrics"], name) for name in shown)
        spread = margin(
            row["metrics"].get(headline),
            row["intervals"].get(headline, (None, None)),
            headline.endswith("_rate"),
        )
        if (count := row.get("counts", {}).get(headline)) is not None and count < summary["episodes"]:
            label += f" ({count:,} of {summary['episodes']:,} episodes)"
        table.add_row(printable(label), first + spread, *cells, *more, style=style)

    for variant in sorted(variants or (), key=lambda variant: -variant["validation_score"]):
        is_best = variant["variant"] == summary["best_variant"]
        gap = "" if is_best else with_margin(variant["minus_best"], signed=True)
        add(_settings(variant), variant, gap, style="bold" if is_best else "")
    for trial in () if variants else trials:
        label = trial.get("policy") or f"{algorithm}, seed {trial['seed']}"
        add(label + " (unfinished)" * (trial.get("finished") is False), trial, style="bold")
    if len(trials) > 1 and not variants:
        add(f"{algorithm}, {len(trials)} seeds", overall, style="bold")
    for name, row in summary["baselines"].items():
        add(name, row)
    if summary["bound"] is not None:
        table.add_row("bound", number(summary["bound"]))
    console.print(table, soft_wrap=False)

    several = overall["seeds"] > 1
    own = next((t for t in trials if t["metrics"][headline] == overall["metrics"][headline]), trials[0])
    if gaps := (overall if several else own).get("differences"):
        paired = ", ".join(f"{name} {with_margin(gap, signed=True)}" for name, gap in gaps.items())
        console.print(f"{'The best variant, paired' if variants else 'Paired'} against each: {paired}")
    if usage := trials[0].get("usage"):
        tokens = usage["prompt_tokens"], usage["completion_tokens"]
        spent = f"; {tokens[0]:,} tokens in and {tokens[1]:,} out" if any(tokens) else ""
        console.print(
            f"{usage['invalid_reply_rate']:.1%} of {usage['replies']:,} replies were invalid{spent}."
        )
    split, held_out = summary["env_config"].get("split"), trials[0].get("held_out_episodes")
    samples = [
        f"{summary['episodes']:,} fresh episodes" + (f" of the {split} split" if split else "")
    ] * bool(summary["episodes"])
    samples += [f"{held_out:,} held-out recorded episodes"] if held_out else []
    over = f", over episodes and {overall['seeds']} seeds where there are several" if several else ""
    console.print(f"{' and '.join(samples)}; ± and [low, high] are 95% intervals{over}.")
    rows = [*trials, *summary["baselines"].values()]
    if partial := [
        name
        for name in shown
        if any({f"{name}_mean", f"{name}_rate"} & r.get("counts", {}).keys() for r in rows)
    ]:
        console.print(f"Over only the episodes that have one: {', '.join(map(heading, partial))}.")
    if left_out := summary.get("trials_left_out"):
        console.print(f"Left out, for want of a checkpoint: {', '.join(left_out)}.")


def print_cross_play(console: Console, record: Mapping[str, Any]) -> None:
    suppliers = list(next(iter(record["cells"].values())))
    names = [printable(f"{place + 1} {buyer}") for place, buyer in enumerate(record["cells"])]
    fitting = max((console.width - max(map(len, names)) - 6) // 8, 1)
    for start in range(0, len(suppliers), fitting):
        places = range(start, min(start + fitting, len(suppliers)))
        table = _table("buyer \\ supplier", *(str(place + 1) for place in places))
        for name, row in zip(names, record["cells"].values(), strict=True):
            table.add_row(name, *(number(row[suppliers[place]]["grade"]["mean"]) for place in places))
        console.print(table, soft_wrap=False)
    scripts = ", ".join(f"{place + 1} {name}" for place, name in enumerate(suppliers) if "/" not in name)
    console.print(f"The buyer's grade over {record['episodes']:,} episodes. Scripted suppliers: {scripts}.")
    for position, (run, grade) in enumerate(record["strangers"].items()):
        gap = f"; minus the first run, paired: {with_margin(grade['minus_first'], True)}" if position else ""
        console.print(
            printable(f"{run} against strangers: {with_margin(grade)} over {grade['count']} seed(s){gap}")
        )


def print_exploitability(console: Console, record: Mapping[str, Any]) -> None:
    table = _table("trial", "a buyer gains", "a supplier gains", "at least")
    for name, trial in record["trials"].items():
        gains = (with_margin(trial[agent], signed=True) for agent in ("buyer", "supplier"))
        table.add_row(printable(name), *gains, number(trial["lower_bound"]))
    console.print(table, soft_wrap=False)
    console.print(
        f"Exploitability is at least {with_margin(record['lower_bound'])}, "
        f"from best responses of {record['steps']:,} steps each."
    )
