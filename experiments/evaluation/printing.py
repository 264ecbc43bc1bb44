"""Metrics as terminal text."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from rllib_envs.core.task import Metric
from rllib_envs.experiments.evaluation.labels import gaps_to_baselines, metrics_in
from rllib_envs.utils.terminal import printable

_LAST_DIGIT = 0.001


def plain_console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """Prints text as it is: no markup, and no wrapping that would break a path."""
    console = Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.file = console.file  # stays on this stream when Ray's output is redirected
    if not console.is_terminal:
        console.width = 200
    return console


def _is_money(metric: Metric) -> bool:
    return bool(metric.unit) and unicodedata.category(metric.unit[-1]) == "Sc"


def heading(metric: Metric) -> str:
    return printable(metric.label + (f" ({metric.unit})" if metric.unit and not _is_money(metric) else ""))


def number(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 10 else f"{value:.3f}"


def percent(share: float) -> str:
    """Only all and none read as 100% and 0%."""
    text = f"{share:.1%}"
    return ">99.9%" if text == "100.0%" and share < 1 else "<0.1%" if text == "0.0%" and share > 0 else text


def setting_text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def metric_text(metrics: Mapping[str, Any], metric: Metric) -> str:
    if groups := metrics.get(f"by_{metric.name}"):
        commonest = max(groups, key=lambda name: groups[name]["episodes"])
        share = groups[commonest]["episodes"] / max(sum(group["episodes"] for group in groups.values()), 1)
        return printable(f"{commonest} ({percent(share)})")
    value = metrics.get(f"{metric.name}_rate", metrics.get(f"{metric.name}_mean"))
    if value is None or math.isnan(value):
        return "-"
    if f"{metric.name}_rate" in metrics:
        return percent(value)
    if not _is_money(metric):
        return number(value) if metric.decimals is None else f"{value:,.{metric.decimals}f}"
    size = abs(value)
    decimals = (
        (0 if size >= 100 else 4 if 0 < size < 1 else 2) if metric.decimals is None else metric.decimals
    )
    return f"{'-' * (value < 0)}{printable(metric.unit)}{size:,.{decimals}f}"


def margin(mean: float, interval: Sequence[float | None], is_rate: bool = False) -> str:
    """With the wider side, rounded up; or with both ends, where one side is much the wider."""
    low, high = interval
    if low is None or high is None or math.isnan(low):
        return ""
    show = percent if is_rate else number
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
    values = {key: setting_text(v) for key, v in variant["settings"].items()}
    notes = [f"stopped at {variant['stopped_at']:,} steps"] if variant.get("stopped_at") else []
    notes += (
        [f"{variant['unfinished']} of {variant['seeds']} seeds unfinished"]
        if variant.get("unfinished")
        else []
    )
    settings = ", ".join(f"{key}={value}" for key, value in values.items())
    return f"variant {variant['variant']}: {settings}" + "".join(f" ({note})" for note in notes)


def print_evaluation(console: Console, summary: Mapping[str, Any]) -> None:
    shown, headline, trials = metrics_in(summary), summary["headline"], summary["trials"]
    algorithm, variants, overall = summary.get("algorithm"), summary.get("variants"), summary["over_seeds"]
    table = _table("policy", *map(heading, shown), *["minus best"] * bool(variants))

    def add(label: str, row: Mapping[str, Any], *more: str, style: str = "") -> None:
        first, *cells = (metric_text(row["metrics"], metric) for metric in shown)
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
        label += f" (best of {summary['population']})" if "population" in summary else ""
        add(label + " (unfinished)" * (trial.get("finished") is False), trial, style="bold")
    if len(trials) > 1 and not variants:
        add(f"{algorithm}, {len(trials)} seeds", overall, style="bold")
    for name, row in summary["baselines"].items():
        add(name, row)
    for name in ("optimum", "bound"):
        if summary.get(name) is not None:
            table.add_row(name, number(summary[name]))
    console.print(table, soft_wrap=False)

    several = overall["seeds"] > 1
    if gaps := gaps_to_baselines(summary):
        paired = ", ".join(f"{name} {with_margin(gap, signed=True)}" for name, gap in gaps.items())
        console.print(
            printable(f"{'The best variant, paired' if variants else 'Paired'} against each: {paired}")
        )
    if other := summary.get("against"):
        console.print(printable(f"Paired against {other['policy']}: {with_margin(other, signed=True)}"))
    if usages := [trial["usage"] for trial in trials if "usage" in trial]:
        _print_usage(console, usages)
    split, held_out = summary["env_config"].get("split"), trials[0].get("held_out_episodes")
    samples = [
        f"{summary['episodes']:,} fresh episodes" + (f" of the {split} split" if split else "")
    ] * bool(summary["episodes"])
    samples += [f"{held_out:,} held-out recorded episodes"] if held_out else []
    over = f", over episodes and {overall['seeds']} seeds where there are several" if several else ""
    console.print(f"{' and '.join(samples)}; ± and [low, high] are 95% intervals{over}.")
    if summary.get("optimum") is not None:
        console.print(
            "The optimum is the most that can be expected without secrets, and the bound with them."
        )
    rows = [*trials, *summary["baselines"].values()]
    if partial := [
        metric
        for metric in shown
        if any({f"{metric.name}_mean", f"{metric.name}_rate"} & r.get("counts", {}).keys() for r in rows)
    ]:
        console.print(f"Over only the episodes that have one: {', '.join(map(heading, partial))}.")
    if left_out := summary.get("trials_left_out"):
        console.print(f"Left out, since they have no checkpoint: {', '.join(left_out)}.")


def _print_usage(console: Console, usages: Sequence[Mapping[str, Any]]) -> None:
    replies, read, written, cut_off = (
        sum(usage.get(name, 0) for usage in usages)
        for name in ("replies", "prompt_tokens", "completion_tokens", "cut_off_replies")
    )
    invalid = sum(usage["invalid_reply_rate"] * usage["replies"] for usage in usages) / max(replies, 1)
    spent = f"; {read:,} tokens in and {written:,} out" if read or written else ""
    console.print(f"{percent(invalid)} of {replies:,} replies were invalid{spent}.")
    if cut_off:
        console.print(
            f"{cut_off:,} replies were cut off; --max-tokens, or a run's training.max_tokens, allows more."
        )


def print_tournament(console: Console, record: Mapping[str, Any]) -> None:
    numbers = {name: str(place) for place, name in enumerate(record["policies"], 1)}
    for seat, about in record["seats"].items():
        rows = about["policies"]
        opponents = list(next(iter(rows.values()))["against"])
        columns = [
            printable(about["pay"].replace("_", " ")),
            "minus the best",
            *(f"vs {numbers[each]}" for each in opponents),
        ]
        table = _table(printable(f"as {seat}"), *columns, *["invalid replies"] * record["is_text"])
        for name, row in rows.items():
            cells = [number(row["against"][each]["mean"]) for each in opponents]
            invalid = [f"{row['invalid_replies']:,} of {row['replies']:,}"] if record["is_text"] else []
            table.add_row(printable(f"{numbers[name]} {name}"), *_standing(row), *cells, *invalid)
        console.print(table, soft_wrap=False)
    if len(record["overall"]) > 1:
        table = _table("in every seat", "own pay", "minus the best")
        for name, row in record["overall"].items():
            table.add_row(printable(f"{numbers[name]} {name}"), *_standing(row))
        console.print(table, soft_wrap=False)
    console.print(
        f"Each pair played the same {record['episodes']:,} episodes. Pay is the mean over opponents; "
        "± and [low, high] are 95% intervals, and differences are paired."
    )


def _standing(row: Mapping[str, Any]) -> tuple[str, str]:
    return with_margin(row["pay"]), with_margin(row["minus_best"], signed=True) if row["minus_best"] else ""


def print_cross_play(console: Console, record: Mapping[str, Any]) -> None:
    (first, other), payoff = record["seats"], record["payoff"]
    columns = list(next(iter(record["cells"].values())))
    names = [printable(f"{place + 1} {row}") for place, row in enumerate(record["cells"])]
    fitting = max((console.width - max(map(len, names)) - 6) // 8, 1)
    for start in range(0, len(columns), fitting):
        places = range(start, min(start + fitting, len(columns)))
        table = _table(printable(f"{first} \\ {other}"), *(str(place + 1) for place in places))
        for name, row in zip(names, record["cells"].values(), strict=True):
            table.add_row(name, *(number(row[columns[place]][payoff]["mean"]) for place in places))
        console.print(table, soft_wrap=False)
    scripts = ", ".join(f"{place + 1} {name}" for place, name in enumerate(columns) if "/" not in name)
    console.print(
        printable(
            f"The {first}'s {payoff} over {record['episodes']:,} episodes. Scripted columns: {scripts or 'none'}."
        )
    )
    console.print("Strangers are the opponents that it never trained with: other seeds and the scripts.")
    for position, (run, score) in enumerate(record["strangers"].items()):
        gap = f"; minus the first run, paired: {with_margin(score['minus_first'], True)}" if position else ""
        console.print(
            printable(f"{run} against strangers: {with_margin(score)} over {score['count']} seed(s){gap}")
        )


def print_exploitability(console: Console, record: Mapping[str, Any]) -> None:
    agents = [agent for agent in next(iter(record["trials"].values())) if agent != "lower_bound"]
    table = _table("trial", *(printable(f"a new {agent} gains") for agent in agents), "in all, at least")
    for name, trial in record["trials"].items():
        gains = (with_margin(trial[agent], signed=True) for agent in agents)
        table.add_row(printable(name), *gains, number(trial["lower_bound"]))
    console.print(table, soft_wrap=False)
    console.print(
        f"Exploitability is at least {with_margin(record['lower_bound'])}, "
        f"which is what new policies gained in {record['steps']:,} steps each. It is 0 at an equilibrium."
    )
