"""One run's own part of a page: its task's charts, cross-play, and its episodes."""

from collections.abc import Iterator, Sequence

from rllib_envs.core.task import RETURN, Metric
from rllib_envs.experiments.evaluation.formats import is_money, number, with_margin
from rllib_envs.experiments.reports import blocks
from rllib_envs.experiments.reports.blocks import Block, Cell, Record, Row, Table, words
from rllib_envs.experiments.reports.results import metric_of

_OPEN_STEPS = 12  # a longer episode starts folded


def inside(run: Record) -> Iterator[Block]:
    owner, details = run["name"], run.get("details") or {}
    if details:
        yield blocks.text("note", _caption(details, run.get("evaluation")))
    for section, charts in blocks.grouped(details.get("charts", ()), "section").items():
        yield blocks.text("part", section)
        for each in (chart for chart in charts if "rows" in chart):
            yield Table.of_text(each["title"], each["headings"], each["rows"], each["note"]).block(owner)
        yield blocks.grid(f"{owner}/{section}", (blocks.chart(owner, c) for c in charts if "series" in c))
    if run.get("lineage"):
        yield _lineage(run["lineage"]).block(owner)
    if run.get("cross_play"):
        yield _cross_play(run, run["cross_play"])
    if run.get("exploitability"):
        yield _exploitability(run["exploitability"]).block(owner)
    yield from _episodes(run, details.get("episodes", {}), run.get("kept", ()))


def _caption(details: Record, evaluation: Record | None) -> str:
    count = details["count"]
    if not details.get("trial"):
        return f"The charts and episodes are from the file's {count:,} episodes."
    total = evaluation["episodes"] if evaluation else count
    return (
        f"The charts and episodes are of the best checkpoint of {details['trial']}, on "
        f"{f'the first {count:,} of the' if count < total else 'all'} {total:,} evaluation episodes. "
        "A chart that compares policies has the numbers of the results table instead."
    )


def _lineage(lineage: Sequence[Record]) -> Table:
    keys = [*lineage[0]["settings"]]
    rows = [
        Row(
            [
                Cell(each["member"]),
                blocks.count_cell(each["generation"]),
                Cell(each["parent"] or ("its own" if each["generation"] > 1 else "new")),
                *(blocks.setting_cell(each["settings"].get(key)) for key in keys),
                blocks.count_cell(each["steps"]),
                blocks.number_cell(each["score"]),
            ]
        )
        for each in lineage
    ]
    note = (
        "After each generation, the worst members take the weights of one of the best, and a variation of its "
        "settings. Each seed is a population of its own."
    )
    return Table(
        "Lineage", ["member", "generation", "weights from", *keys, "steps at the end", "score"], rows, [note]
    )


def _cross_play(run: Record, record: Record) -> Block:
    (first, other), cells, metric = record["seats"], record["cells"], metric_of(run, record["payoff"])
    means = [[cell[record["payoff"]]["mean"] for cell in row.values()] for row in cells.values()]
    strangers = (
        f"{name} against strangers: {with_margin(score, metric=metric)}."
        for name, score in record["strangers"].items()
    )
    return {
        "kind": "matrix",
        "owner": run["name"],
        "title": f"Cross-play: the {first}'s {metric.label}",
        "headings": [first, other, metric.label],
        "rows": [*cells],
        "columns": [*next(iter(cells.values()))],
        "values": means,
        "texts": [[number(mean, metric) for mean in row] for row in means],
        "notes": [
            f"Each row's {first} meets each column's {other}, for {record['episodes']:,} episodes. "
            f"Darker is better for the {first}.",
            "Strangers are the opponents that it never trained with: other seeds and the scripts. "
            + " ".join(strangers),
        ],
    }


def _exploitability(record: Record) -> Table:
    agents = [key for key in next(iter(record["trials"].values())) if key != "lower_bound"]
    rows = [
        Row(
            [
                Cell(name),
                *(blocks.estimate_cell(trial[agent], signed=True) for agent in agents),
                blocks.number_cell(trial["lower_bound"]),
            ]
        )
        for name, trial in record["trials"].items()
    ]
    note = (
        f"For each agent, a new policy was trained for {record['steps']:,} steps against the others, who were held "
        "still. Exploitability is the sum of what these gain over the policies that they replace, and is 0 at an "
        f"equilibrium. Here it is at least {with_margin(record['lower_bound'])}: longer training might find more."
    )
    headings = ["trial", *(f"a new {agent} gains" for agent in agents), "in all, at least"]
    return Table("Exploitability", headings, rows, [note])


def _value_text(value: object, metric: Metric) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return str(value)
    is_count = float(value).is_integer() and metric.decimals is None and not is_money(metric.unit)
    return number(value, metric, decimals=0 if is_count else None)


def _episode(run: Record, key: str, lead_in: str, episode: Record, is_open: bool) -> Block:
    outcome = {name: value for name, value in episode["outcome"].items() if value is not None}
    labels = (run.get("evaluation") or run)["labels"]
    name = next((each["name"] for each in labels if each["name"] in (*outcome, RETURN)), RETURN)
    headline = metric_of(run, name)
    score = outcome.get(name, episode["return"])
    score = number(score, headline) if type(score) in (int, float) else _value_text(score, headline)
    values = (f"{words(name)} {_value_text(value, metric_of(run, name))}" for name, value in outcome.items())
    steps = [
        {"who": f"The {words(str(step['agent'] or run.get('role') or 'policy'))}"}
        | {part: step[part] for part in ("observation", "reply", "refused")}
        for step in episode["steps"]
    ]
    moves = {"kind": "episode", "steps": steps, "outcome": " · ".join(values)}
    moves |= {part: episode[part] for part in ("more", "final_observation", "ending")}
    return blocks.folded(f"{run['name']}/{key}", f"{lead_in}: {headline.label} {score}", [moves], is_open)


def _episodes(run: Record, ranked: Record, kept: Sequence[Record]) -> Iterator[Block]:
    if ranked or kept:
        yield blocks.text("part", "Episodes")
    if ranked:
        shown = (
            _episode(run, rank, f"The {rank} episode", each, len(each["steps"]) <= _OPEN_STEPS)
            for rank, each in ranked.items()
        )
        yield blocks.grid(f"{run['name']}/episodes", shown)
    if kept:
        names = [f"Iteration {each['iteration']}, {each['kept_as']}" for each in kept]
        shown = (
            _episode(run, f"{name}/{each['episode']}", name, each, False)
            for name, each in zip(names, kept, strict=True)
        )
        yield blocks.folded(f"{run['name']}/kept", f"Episodes kept while training {run['kept_by']}", shown)
