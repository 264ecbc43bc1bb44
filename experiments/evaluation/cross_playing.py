"""How duel policies fare against others than the one that they trained with."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec

from rllib_envs.core.compiled import Array
from rllib_envs.experiments.algorithms.configs import ppo_config
from rllib_envs.experiments.evaluation.evaluator import GameEvaluator, side_by_side
from rllib_envs.experiments.evaluation.summaries import difference, estimate
from rllib_envs.experiments.evaluation.trained import load_policy, scripted_module
from rllib_envs.experiments.runs.store import FORMAT, Run, as_paths, best_checkpoint, open_run, store
from rllib_envs.experiments.runs.trials import STEPS
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.rllib.compat.cluster import any_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.tasks.negotiation.baselines import time_based_side
from rllib_envs.tasks.negotiation.duel_rules import AGENTS, BUYER, SUPPLIER
from rllib_envs.tasks.negotiation.time_based import time_based_supplier
from rllib_envs.utils.errors import InputError

BEST_RESPONSE_STEPS = 600_000
MAX_PAIRS = 100

_PAYOFFS = ("grade", "supplier_utility")
_METRICS = (*_PAYOFFS, "welfare", "deal")
_SHARE = (0.0, 1.0)  # the range of each
_OPENING_MARGINS = {"soft": 0.2, "hard": 0.6}  # beside `time_based`'s 0.4

Side = Callable[[Array], Array]


@dataclasses.dataclass
class _Pair:
    name: str
    run: str
    sides: list[Side]


def _entrants(
    sources: Source | Iterable[Source], episodes: int
) -> tuple[list[Run], GameEvaluator, list[_Pair]]:
    runs = [open_run(source) for source in as_paths(sources)]
    for run in runs:
        if run.experiment.env != "NegotiationDuel-v0":
            raise InputError(f"{run.path} is a run on {run.experiment.env}, and not on NegotiationDuel-v0")
    evaluators = [GameEvaluator(run.experiment, episodes, None) for run in runs]
    if len({evaluator.entry.parse(evaluator.experiment.env_config) for evaluator in evaluators}) != 1:
        raise InputError("these runs are on different scenarios, so their policies cannot meet")
    distinct = len({run.path.name for run in runs}) == len(runs)
    trials = [
        (run.path.name if distinct else str(run.path), trial)
        for run in runs
        for trial in run.trials()
        if trial.checkpoints()
    ]
    if not 1 <= len(trials) <= MAX_PAIRS:
        raise InputError(f"these runs have {len(trials)} trials with a checkpoint; give 1 to {MAX_PAIRS}")
    pairs = []
    for name, trial in trials:
        checkpoint = best_checkpoint(trial.path)
        sides: list[Any] = [load_policy(checkpoint, agent=agent) for agent in AGENTS]
        for side in sides:
            evaluators[0].require_fit(side)
        pairs.append(_Pair(f"{name}/{trial.path.name}", name, sides))
    return runs, evaluators[0], pairs


def cross_play(runs: Source | Iterable[Source], *, episodes: int = 5000) -> dict[str, Any]:
    """Every trial's buyer and the script's against every supplier, greedy, on the same episodes.

    `strangers` has each run's buyers against the suppliers that they never met, over its seeds. With several
    runs, those are the suppliers that no run's buyer of that seed met. The first run keeps the result.
    """
    opened, evaluator, pairs = _entrants(runs, episodes)
    game: Any = evaluator.game(1)
    buyers, suppliers = ({pair.name: pair.sides[side] for pair in pairs} for side in (BUYER, SUPPLIER))
    buyers["time_based"] = functools.partial(time_based_side, game, BUYER)
    suppliers["time_based"] = functools.partial(time_based_side, game, SUPPLIER)
    for name, margin in _OPENING_MARGINS.items():
        suppliers[f"time_based_{name}"] = functools.partial(time_based_supplier, game, opening_margin=margin)

    def metrics(buyer: Side, supplier: Side) -> dict[str, Any]:
        played = evaluator.play(side_by_side([buyer, supplier]))
        return {name: estimate(played.numbers(name), limits=_SHARE) for name in _METRICS}

    cells = {b: {s: metrics(buyers[b], suppliers[s]) for s in suppliers} for b in buyers}
    record = {"episodes": evaluator.episodes, "cells": cells, "strangers": _against_strangers(pairs, cells)}
    store(opened[0].path, "cross_play", record)
    return {"version": FORMAT} | record


def _against_strangers(pairs: list[_Pair], cells: dict[str, Any]) -> dict[str, Any]:
    grades: dict[str, dict[str, float]] = {}
    for pair in pairs:
        trial = pair.name.rpartition("/")[2]
        row = [
            cell["grade"]["mean"] for name, cell in cells[pair.name].items() if not name.endswith(f"/{trial}")
        ]
        grades.setdefault(pair.run, {})[trial] = float(np.mean(row))
    first = next(iter(grades.values()))
    return {
        run: estimate(np.array(list(own.values())))
        | {"trials": own, "minus_first": estimate(np.array([own[t] - first[t] for t in own if t in first]))}
        for run, own in grades.items()
    }


def exploitability(
    run: Source,
    *,
    steps: int = BEST_RESPONSE_STEPS,
    episodes: int = 20_000,
    on_progress: Callable[[str], object] = lambda _: None,
) -> dict[str, Any]:
    """What each side would gain by swapping its policy for one trained afresh against the other's.

    The sum of the two gains is a lower bound: more `steps` might find more. The run keeps the result.
    """
    if steps < 1:
        raise InputError(f"a best response needs at least 1 step, not {steps}")
    (opened,), evaluator, pairs = _entrants(run, episodes)
    trials = {}
    with ray_output_to(None), any_ray():
        for pair in pairs:
            own, gains = evaluator.play(side_by_side(pair.sides)), {}
            for side, agent in enumerate(AGENTS):
                on_progress(f"Training a {agent} against {pair.name}")
                sides = list(pair.sides)
                sides[side] = _best_response(evaluator, side, pair.sides[1 - side], steps)
                gains[agent] = difference(evaluator.play(side_by_side(sides)), own, _PAYOFFS[side], _SHARE)
            # A side can always keep the policy that it has.
            trials[pair.name] = gains | {
                "lower_bound": sum(max(gain["mean"], 0.0) for gain in gains.values())
            }
    bounds = np.array([trial["lower_bound"] for trial in trials.values()])
    record = {
        "steps": steps,
        "episodes": evaluator.episodes,
        "trials": trials,
        "lower_bound": estimate(bounds),
    }
    store(opened.path, "exploitability", record)
    return {"version": FORMAT} | record


def _best_response(evaluator: GameEvaluator, side: int, opponent: Side, steps: int) -> Side:
    config = ppo_config(evaluator.entry.id, evaluator.experiment.env_config, steps=steps)
    learner, other = AGENTS[side], AGENTS[1 - side]
    # RLlib deep-copies specs, and functions are not copied.
    specs = {
        learner: config.rl_module_spec,
        other: scripted_module(lambda seen: opponent(seen)),
    }
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
    config.multi_agent(policies_to_train=[learner]).evaluation(evaluation_interval=None).debugging(seed=side)
    algorithm = config.reporting(min_sample_timesteps_per_iteration=steps).build_algo()
    try:
        while algorithm.train()[STEPS] < steps:
            pass
        return ModulePolicy(algorithm.get_module(learner), explore=False)
    finally:
        algorithm.stop()
