"""The parts that a page is made of. Their numbers are text already, and the page's script only lays them out."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from rllib_envs.core.task import Metric
from rllib_envs.experiments.evaluation.formats import PLAIN, is_money, number, setting_text, with_margin
from rllib_envs.experiments.evaluation.intervals import NO_INTERVAL, Interval
from rllib_envs.experiments.evaluation.result import Estimate

Record: TypeAlias = Mapping[str, Any]
Block: TypeAlias = dict[str, Any]  # its `kind` names the script's function that draws it
Definitions: TypeAlias = Sequence[tuple[str, str]]


@dataclasses.dataclass(frozen=True)
class Cell:
    text: str = ""
    value: object = None  # what it is sorted by and downloaded as, if that is not its text
    interval: Interval | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    colour: int | None = None  # of its curve


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    definitions: Definitions = ()

    @classmethod
    def of_text(
        cls, title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], note: str
    ) -> "Table":
        return cls(title, headings, [Row([*map(Cell, row)]) for row in rows], [note])

    def block(self, owner: str) -> Block:
        """`owner` names the run or the task that it is about."""
        return {"kind": "table", "owner": owner, **dataclasses.asdict(self)}


def grouped(records: Iterable[Record], key: str) -> dict[str, list[Record]]:
    groups = collections.defaultdict[str, list[Record]](list)
    for record in records:
        groups[record.get(key, "")].append(record)
    return groups


def words(name: str) -> str:
    return name.removesuffix("_mean").replace("_", " ")


def number_cell(value: float | None, metric: Metric = PLAIN, is_rate: bool = False) -> Cell:
    return Cell(number(value, metric, is_rate), value)


def count_cell(count: float | None) -> Cell:
    return Cell(number(count, decimals=0), count)


def setting_cell(value: object) -> Cell:
    if isinstance(value, float):
        return Cell(setting_text(value), value)
    text = "-" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)
    return Cell(text, value if isinstance(value, int) else None)


def estimate_cell(
    estimate: Record | None, metric: Metric = PLAIN, is_rate: bool = False, signed: bool = False
) -> Cell:
    if not estimate:
        return Cell()
    mean, interval = estimate["mean"], estimate.get("interval") or NO_INTERVAL
    text = with_margin(Estimate(mean=mean, interval=interval, count=0), signed, metric, is_rate)
    return Cell(text, mean, interval)


def text(style: str, content: str) -> Block:
    """The styles are `note`, `verdict`, `part` and `code`."""
    return {"kind": "text", "style": style, "text": content}


def title(level: int, content: str, anchor: str) -> Block:
    return {"kind": "title", "level": level, "text": content, "anchor": anchor}


def grid(key: str, blocks: Iterable[Block]) -> Block:
    return {"kind": "grid", "key": key, "blocks": [*blocks]}


def folded(key: str, summary: str, blocks: Iterable[Block], is_open: bool = False) -> Block:
    return {"kind": "folded", "key": key, "summary": summary, "blocks": [*blocks], "open": is_open}


def axis(label: str, unit: str, values: Iterable[object]) -> dict[str, Any]:
    """Plotly has to write the ticks itself, so it is given their format."""
    if unit == "%":
        return {"label": label, "tickformat": ".1~%", "hoverformat": ".1%"}
    if not is_money(unit):
        return {"label": label, "ticksuffix": unit and f" {unit.strip()}", "hoverformat": ",.4~f"}
    amounts = [value for value in values if isinstance(value, int | float) and value == value] or [0]
    low, high = min(amounts), max(amounts)
    # Whole amounts are enough only where no two ticks would then read alike.
    digits = ",.0f" if (high - low or high) >= 20 else ",.2f" if (high - low or high) >= 0.1 else ",.4f"
    return {"label": label, "tickprefix": unit, "tickformat": digits, "hoverformat": digits}


def chart(owner: str, drawn: Record) -> Block:
    """`drawn` has the fields of a `Chart`."""
    series, axes = drawn["series"], {}
    for side in "xy":
        values = (value for each in series for value in each[side])
        axes[side] = axis(drawn[f"{side}_label"], drawn[f"{side}_unit"], values)
    # One bar for each series, under its own name, needs no legend and has room for its value.
    if all(each["kind"] == "bars" and each["x"] == [each["name"]] for each in series):
        metric = Metric("bar", unit=drawn["y_unit"])
        series = [each | {"text": number(each["y"][0], metric, metric.unit == "%")} for each in series]
    about = {"kind": "chart", "owner": owner, "title": drawn["title"], "notes": [drawn["note"]]}
    return about | axes | {"series": series}
