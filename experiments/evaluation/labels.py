"""Reading a stored summary. It holds its metrics' labels and units, so that they outlive a plug-in."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from rllib_envs import registry
from rllib_envs.core.task import Metric


def labels_of(metrics: Iterable[Metric]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(metric) for metric in metrics]


def metrics_in(summary: Mapping[str, Any]) -> list[Metric]:
    """Version 0.1.0 stored only their names, and its tasks are all installed."""
    if "labels" in summary:
        return [Metric(**label) for label in summary["labels"]]
    known = {metric.name: metric for spec in registry.specs().values() for metric in spec.metrics}
    return [known.get(name, Metric(name)) for name in summary["shown"]]


def metrics_by_policy(summary: Mapping[str, Any]) -> dict[str, Any]:
    rows = {summary.get("algorithm", "policy"): summary["over_seeds"], **summary["baselines"]}
    return {name: row["metrics"] for name, row in rows.items()}


def gaps_to_baselines(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The paired difference from each baseline: over the seeds or, with only one, over its episodes."""
    overall, headline, trials = summary["over_seeds"], summary["headline"], summary["trials"]
    own = next((t for t in trials if t["metrics"][headline] == overall["metrics"][headline]), trials[0])
    return dict((overall if overall["seeds"] > 1 else own).get("differences", {}))
