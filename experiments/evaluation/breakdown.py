"""A run's scores under each value of one of its env's arguments, where its task asks for them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.policy import Policy
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.evaluation.result import Breakdown, Case
from rllib_envs.experiments.evaluation.statistics import difference, limits_of
from rllib_envs.experiments.plan import Plan

_SHARE = 0.1  # of the final evaluation's episodes, for each value


def breakdown_of(envs: EnvFactory, seeds: Iterable[Policy]) -> Breakdown | None:
    """`seeds` are one run's policies, and `envs` is what they were trained in."""
    if not (asked := envs.spec.breakdown and envs.spec.load(envs.spec.breakdown)(envs.settings)):
        return None
    policies, numbers, cases = list(seeds), range(math.ceil(envs.episodes * _SHARE)), list[Case]()

    def means(played: Sequence[EpisodeResults]) -> dict[str, float]:
        return {
            name + ("_rate" if played[0].columns[name].dtype == bool else "_mean"): float(
                np.nanmean([each.numbers(name) for each in played])
            )
            for name in asked.outcomes
        }

    for value in asked.values:
        changed = Plan(envs.experiment.overridden({f"env_config.{asked.argument}": value})).envs
        ours = [changed.play(policy, numbers) for policy in policies]
        theirs = [changed.play(changed.script(changed.baselines[asked.baseline]), numbers)]
        cases.append(
            {
                "value": value,
                "held_out": value in asked.held_out,
                "metrics": (metrics := means(ours)),
                "baseline": means(theirs),
                "difference": difference(
                    ours, theirs, asked.outcomes[0], limits_of(next(iter(metrics)), changed.ranges)
                ),
            }
        )
    return {
        "argument": asked.argument,
        "baseline": asked.baseline,
        "outcomes": list(asked.outcomes),
        "episodes": len(numbers),
        "cases": cases,
    }
