"""A task's final results, in a sentence and in tables."""

import dataclasses
from collections.abc import Iterator, Sequence

from rllib_envs.core.task import Metric
from rllib_envs.experiments.evaluation.formats import heading, metric_text, number, percent
from rllib_envs.experiments.evaluation.printing import breakdown_table, gap_text, limits_in, partial_notes
from rllib_envs.experiments.evaluation.result import Evaluation, Scores, metric_key, metrics_in, verdict
from rllib_envs.experiments.reports import blocks
from rllib_envs.experiments.reports.blocks import Block, Cell, Record, Row, Table, words

_SIDES = {"better": "It beats", "undecided": "It cannot be told from", "worse": "It trails"}


def metric_of(run: Record, key: str) -> Metric:
    """The outcome that a key such as `savings_mean` is about, with its label and its unit."""
    name = key.removesuffix("_mean").removesuffix("_rate")
    shown = [Metric(**label) for label in (*(run.get("evaluation") or {}).get("labels", ()), *run["labels"])]
    if known := next((metric for metric in shown if metric.name == name), None):
        return known
    money = next((metric for metric in shown if metric.unit and metric.name in run["amounts"]), None)
    if money and name in run["amounts"]:
        return dataclasses.replace(money, name=name, label="", lower_is_better=False)
    return Metric(name)


def meaning_of(run: Record, metric: Metric) -> str:
    return str(run["meanings"].get(metric.name, "")).replace("`", "")


def _estimate(scores: Scores, key: str, metric: Metric) -> Cell:
    estimate = {"mean": scores["metrics"].get(key), "interval": scores["intervals"].get(key)}
    return blocks.estimate_cell(estimate, metric, key.endswith("_rate"))


class Results:
    """Runs that played the same episodes, and so can stand in one table."""

    def __init__(self, runs: Sequence[Record]) -> None:
        self.runs, self.task = runs, runs[0]["task"]
        self.evaluation: Evaluation = runs[0]["evaluation"]
        self.metrics, self.headline = metrics_in(self.evaluation), self.evaluation["headline"]
        groups = (group for run in runs for group in run["groups"] if group.get("final"))
        self.groups = sorted(groups, key=lambda group: group["rank"])
        everyones = {name: each for run in runs for name, each in run["evaluation"]["baselines"].items()}
        self.baselines: dict[str, Scores] = everyones | self.evaluation["baselines"]

    @classmethod
    def of(cls, runs: Sequence[Record]) -> list["Results"]:
        return [cls(alike) for table, alike in blocks.grouped(runs, "table").items() if table]

    def policies(self) -> list[tuple[str, Scores]]:
        return [*((_name(group), group["final"]) for group in self.groups), *self.baselines.items()]

    def shown(self) -> Iterator[Block]:
        owner = self.runs[0]["name"]
        yield blocks.text("verdict", " ".join(self._verdict()))
        yield self.table().block(owner)
        for run in self.runs:
            if cases := breakdown_table(run["evaluation"]):
                name = cases.title if len(self.runs) == 1 else f"{cases.title}: {run['name']}"
                yield Table.of_text(name, cases.headings, cases.rows, cases.note).block(run["name"])
        yield blocks.folded(f"{owner}/keys", "Every metric", [self._every_metric().block(owner)])

    def table(self) -> Table:
        metric, is_rate = self.metrics[0], self.headline.endswith("_rate")
        first = [group["against"]["name"] for group in self.groups if "against" in group][:1]
        rows = []
        for group in self.groups:
            final, against = group["final"], group.get("against", {})
            gaps = [against if against.get("name") == name else None for name in first]
            gaps += [final.get("differences", {}).get(name) for name in self.baselines]
            cells = [Cell(_name(group)), *self._cells(final), blocks.count_cell(final["seeds"])]
            cells += [blocks.estimate_cell(gap, metric, is_rate, signed=True) for gap in gaps]
            rows.append(Row(cells, group["colour"]))
        rows += [Row([Cell(name), *self._cells(scores)]) for name, scores in self.baselines.items()]
        for name, limit in limits_in(self.evaluation).items():
            rows.append(Row([Cell(name), blocks.number_cell(limit, metric, is_rate)]))
        rivals = [f"minus {name}" for name in (*first, *self.baselines)]
        headings = ["policy", *map(heading, self.metrics), "seeds", *rivals]
        name = f"Results on {self.evaluation['env']}"
        return Table(name, headings, rows, [*self._notes()], self._meanings(self.metrics))

    def _cells(self, scores: Scores) -> Iterator[Cell]:
        metrics = scores["metrics"]
        yield _estimate(scores, self.headline, self.metrics[0])
        for metric in self.metrics[1:]:
            yield Cell(metric_text(metrics, metric), metrics.get(metric_key(metrics, metric.name)))

    def _meanings(self, metrics: Sequence[Metric]) -> blocks.Definitions:
        return [(each.label, meaning) for each in metrics if (meaning := meaning_of(self.runs[0], each))]

    def _notes(self) -> Iterator[str]:
        sample = "Held-out recorded episodes"
        if episodes := self.evaluation["episodes"]:
            split = self.evaluation["env_config"].get("split")
            sample = f"{episodes:,} fresh episodes{f' of the {split} split' if split else ''}"
        yield (
            f"{sample}, the same for every policy. ± and [low, high] are 95% intervals, over seeds too where "
            "there are several. Differences are paired."
        )
        for run in self.runs:
            if usage := run.get("usage"):
                yield (
                    f"{run['name']}: {percent(usage['invalid_reply_rate'])} of {usage['replies']:,} replies "
                    f"were invalid; {usage['prompt_tokens'] + usage['completion_tokens']:,} tokens."
                )
        yield from dict.fromkeys(note for run in self.runs for note in run["notes"])
        yield from partial_notes(self.metrics, (scores for _, scores in self.policies()))

    def _every_metric(self) -> Table:
        coloured = {group["name"]: group["final"] for group in self.groups if group["colour"] >= 0}
        policies = coloured | self.baselines
        keys = dict.fromkeys(key for scores in policies.values() for key in scores["intervals"])
        metrics = {key: metric_of(self.runs[0], key) for key in keys}
        rows = [
            Row([Cell(words(key)), *(_estimate(scores, key, metric) for scores in policies.values())])
            for key, metric in metrics.items()
        ]
        return Table("Means and rates", ["metric", *policies], rows, (), self._meanings([*metrics.values()]))

    def _verdict(self) -> Iterator[str]:
        metric, scored = self.metrics[0], []
        for group in self.groups:
            score = group["final"]["metrics"].get(self.headline)
            if group["rank"] == 0 and score is not None and score == score:
                scored.append((metric.sign * score, group))
        if not scored:
            return
        _, best = max(scored, key=lambda pair: pair[0])
        shown = _estimate(best["final"], self.headline, metric).text
        opening = f"The {metric.label} of {best['name']} is {shown}"
        if len(scored) > 1:
            opening = f"{best['name']} has the best mean {metric.label}, {shown}"
        if (bound := self.evaluation["bound"]) is not None:
            opening += f", where the bound is {number(bound, metric, self.headline.endswith('_rate'))}"
        yield f"{opening}."
        yield from self._search(best)
        gaps = best["final"].get("differences", {})
        nearest = sorted(filter(gaps.get, self.baselines), key=lambda name: abs(gaps[name]["mean"] or 0))
        for side, lead_in in _SIDES.items():
            names = [name for name in nearest if verdict(gaps[name], metric) == side]
            if listed := [f"{name} ({gap_text(gaps[name], self.evaluation)})" for name in names]:
                yield f"{lead_in} {' and '.join(filter(None, [', '.join(listed[:-1]), listed[-1]]))}."

    def _search(self, best: Record) -> Iterator[str]:
        if "is_winner" not in best:
            return
        yield (
            "It came first in its search, on validation episodes."
            if best["is_winner"]
            else "Validation cannot tell it from the next variant."
        )
        if second := best.get("runner_up"):
            gap = second["gap"]
            noise = "within" if verdict(gap, self.metrics[0]) == "undecided" else "beyond"
            yield (
                f"On the final episodes, its margin over the runner-up, {second['label']}, is "
                f"{gap_text(gap, self.evaluation)}, which is {noise} the noise."
            )


def _name(group: Record) -> str:
    stopped = f" (stopped at {group['stopped_at']:,} steps)" if group.get("stopped_at") else ""
    return f"{group['name']}{' (winner)' if group.get('is_winner') else ''}{stopped}"
