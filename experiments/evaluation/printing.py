"""Metrics as terminal text."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from rllib_envs.core import charts
from rllib_envs.core.task import Metric
from rllib_envs.experiments.evaluation.formats import (
    heading,
    margin,
    metric_text,
    number,
    percent,
    setting_text,
    with_margin,
)
from rllib_envs.experiments.evaluation.intervals import NO_INTERVAL
from rllib_envs.experiments.evaluation.result import (
    Estimate,
    Evaluation,
    Row,
    Scores,
    Variant,
    by_validation,
    gaps_to_baselines,
    metric_key,
    metrics_in,
    protocol_notes,
)
from rllib_envs.utils.terminal import printable

if TYPE_CHECKING:
    from rllib_envs.experiments.evaluation.tournaments import Standing, Tournament

NO_WINNER = "No variant is called best, since validation cannot tell the first from the second."


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].overflow, table.columns[0].min_width = "fold", 14
    for position, name in enumerate(others):
        table.add_column(name, justify="right", no_wrap=not position, overflow="fold")
    return table


def _variant_label(variant: Variant) -> str:
    notes = [f"stopped at {variant['stopped_at']:,} steps"] if variant.get("stopped_at") else []
    if variant.get("unfinished"):
        notes.append(f"{variant['unfinished']} of {variant['seeds']} seeds unfinished")
    settings = ", ".join(f"{key}={setting_text(value)}" for key, value in variant["settings"].items())
    return f"variant {variant['variant']}: {settings}" + "".join(f" ({note})" for note in notes)


def _trial_label(trial: Row, evaluation: Evaluation) -> str:
    label = trial.get("policy") or f"{evaluation['algorithm']}, seed {trial['seed']}"
    if "population" in evaluation:
        label += f" (best of {evaluation['population']})"
    return label if trial.get("finished", True) else f"{label} (unfinished)"


def _headline_text(scores: Scores, evaluation: Evaluation) -> str:
    key, metric = evaluation["headline"], metrics_in(evaluation)[0]
    interval = scores["intervals"].get(key, NO_INTERVAL)
    spread = margin(scores["metrics"].get(key), interval, metric, key.endswith("_rate"))
    return metric_text(scores["metrics"], metric) + spread


def gap_text(gap: Estimate | None, evaluation: Evaluation) -> str:
    """A difference in the headline, in the headline's own unit."""
    return with_margin(gap, True, metrics_in(evaluation)[0], evaluation["headline"].endswith("_rate"))


def _results_table(evaluation: Evaluation) -> Table:
    shown, trials, episodes = metrics_in(evaluation), evaluation["trials"], evaluation["episodes"]
    variants, best = by_validation(evaluation.get("variants", [])), evaluation.get("best_variant")
    table = _table("policy", *map(heading, shown), *([] if best is None else ["minus best"]))

    def add(label: str, scores: Scores, *more: str, style: str = "") -> None:
        if (count := scores.get("counts", {}).get(evaluation["headline"], episodes)) < episodes:
            label += f" ({count:,} of {episodes:,} episodes)"
        cells = (metric_text(scores["metrics"], metric) for metric in shown[1:])
        table.add_row(printable(label), _headline_text(scores, evaluation), *cells, *more, style=style)

    for variant in variants:
        is_best = variant["variant"] == best
        gap = [] if best is None or is_best else [gap_text(variant["minus_best"], evaluation)]
        add(_variant_label(variant), variant, *gap, style="bold" if is_best else "")
    for trial in () if variants else trials:
        add(_trial_label(trial, evaluation), trial, style="bold")
    if len(trials) > 1 and not variants:
        add(f"{evaluation['algorithm']}, {len(trials)} seeds", evaluation["over_seeds"], style="bold")
    for name, scores in evaluation["baselines"].items():
        add(name, scores)
    for name, limit in limits_in(evaluation).items():
        table.add_row(name, number(limit, shown[0], evaluation["headline"].endswith("_rate")))
    return table


def limits_in(evaluation: Evaluation) -> dict[str, float]:
    limits = {"optimum": evaluation["optimum"], "bound": evaluation["bound"]}
    return {name: limit for name, limit in limits.items() if limit is not None}


def print_evaluation(console: Console, evaluation: Evaluation) -> None:
    console.print(_results_table(evaluation), soft_wrap=False)
    for line in (*_comparisons(evaluation), *_usage(evaluation), *_notes(evaluation)):
        console.print(printable(line))
    if cases := breakdown_table(evaluation):
        print_table(console, cases)


def print_table(console: Console, text: charts.Table) -> None:
    table = _table(*map(printable, text.headings))
    for row in text.rows:
        table.add_row(*map(printable, row))
    console.print(table, soft_wrap=False)
    console.print(printable(text.note))


def breakdown_table(evaluation: Evaluation) -> charts.Table | None:
    if not (breakdown := evaluation.get("breakdown")):
        return None
    labels = {metric.name: metric for metric in metrics_in(evaluation)}
    shown, rival = [labels.get(name, Metric(name)) for name in breakdown["outcomes"]], breakdown["baseline"]
    cases, first = breakdown["cases"], shown[0]
    headings = [breakdown["argument"], *map(heading, shown), *(f"{rival}: {heading(each)}" for each in shown)]
    rows = [
        [
            printable(case["value"]) + (" (held out)" if case["held_out"] else ""),
            *(
                metric_text(metrics, each)
                for metrics in (case["metrics"], case["baseline"])
                for each in shown
            ),
            with_margin(case["difference"], signed=True),
        ]
        for case in cases
    ]
    worst = min(cases, key=lambda case: first.sign * case["metrics"][metric_key(case["metrics"], first.name)])
    nearest = min(cases, key=lambda case: first.sign * case["difference"]["mean"])
    unmet = "; training never met those that are held out" if any(case["held_out"] for case in cases) else ""
    note = (
        f"{breakdown['episodes']:,} episodes each{unmet}. The worst "
        f"{first.label} is with {worst['value']}, and beside {rival} the policy does worst with {nearest['value']}."
    )
    headings = [*map(printable, [*headings, f"minus {rival}"])]
    return charts.Table(f"By {breakdown['argument']}", headings, rows, printable(note))


def _comparisons(evaluation: Evaluation) -> Iterator[str]:
    opening = "Paired"
    if variants := by_validation(evaluation.get("variants", [])):
        opening = "The best variant, paired"
        if evaluation["best_variant"] is None:
            opening = f"Variant {variants[0]['variant']}, paired"
            yield NO_WINNER
    if gaps := gaps_to_baselines(evaluation):
        paired = ", ".join(f"{name} {gap_text(gap, evaluation)}" for name, gap in gaps.items())
        yield f"{opening} against each: {paired}"
    if other := evaluation.get("against"):
        yield f"Paired against {other['policy']}: {gap_text(other, evaluation)}"


def _usage(evaluation: Evaluation) -> Iterator[str]:
    if not (usages := [trial["usage"] for trial in evaluation["trials"] if "usage" in trial]):
        return
    replies = sum(usage["replies"] for usage in usages)
    read, written = sum(u["prompt_tokens"] for u in usages), sum(u["completion_tokens"] for u in usages)
    invalid = sum(usage["invalid_reply_rate"] * usage["replies"] for usage in usages) / max(replies, 1)
    spent = f"; {read:,} tokens in and {written:,} out" if read or written else ""
    yield f"{percent(invalid)} of {replies:,} replies were invalid{spent}."
    if cut_off := sum(usage["cut_off_replies"] for usage in usages):
        yield f"{cut_off:,} replies were cut off; --max-tokens, or a run's training.max_tokens, allows more."
    if refused := evaluation["trials"][0].get("sampling", {}).get("not_applied"):
        yield f"The server did not take {', '.join(refused)}, and sampled by its own defaults for those."


def partial_notes(metrics: Iterable[Metric], rows: Iterable[Scores]) -> Iterator[str]:
    counted = {key for row in rows for key in row.get("counts", ())}
    if partial := [each for each in metrics if {f"{each.name}_mean", f"{each.name}_rate"} & counted]:
        yield f"Over only the episodes that have one: {', '.join(map(heading, partial))}."


def _notes(evaluation: Evaluation) -> Iterator[str]:
    trials, seeds, samples = evaluation["trials"], evaluation["over_seeds"]["seeds"], []
    if evaluation["episodes"]:
        is_named = evaluation.get("protocol", {"name": "custom"})["name"] != "custom"
        split = None if is_named else evaluation["env_config"].get("split")
        samples.append(
            f"{evaluation['episodes']:,} fresh episodes" + (f" of the {split} split" if split else "")
        )
    if held_out := trials[0].get("held_out_episodes"):
        samples.append(f"{held_out:,} held-out recorded episodes")
    over = f", over episodes and {seeds} seeds where there are several" if seeds > 1 else ""
    yield f"{' and '.join(samples)}; ± and [low, high] are 95% intervals{over}."
    yield from protocol_notes(evaluation)
    if metrics_in(evaluation)[0].lower_is_better:
        yield f"A lower {metrics_in(evaluation)[0].label} is better."
    if evaluation["optimum"] is not None:
        yield "The optimum is the best that can be expected without secrets, and the bound with them."
    yield from partial_notes(metrics_in(evaluation), [*trials, *evaluation["baselines"].values()])
    if left_out := evaluation.get("trials_left_out"):
        yield f"Left out, since they have no checkpoint: {', '.join(left_out)}."


def print_tournament(console: Console, record: "Tournament") -> None:
    numbers = {name: str(place) for place, name in enumerate(record["policies"], 1)}
    for seat, about in record["seats"].items():
        rows = about["policies"]
        opponents = list(next(iter(rows.values()))["against"])
        columns = [
            printable(about["pay"].replace("_", " ")),
            "minus the best",
            *(f"vs {numbers[each]}" for each in opponents),
        ]
        table = _table(printable(f"as {seat}"), *columns, *(["invalid replies"] if record["is_text"] else []))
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


def _standing(row: "Standing") -> tuple[str, str]:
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
