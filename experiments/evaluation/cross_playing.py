"""How the policies of a multi-agent game fare against others than those that they trained with."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec

from rllib_envs import registry
from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.policy import MultiAgentPolicy, Policy
from rllib_envs.core.settings import Settings
from rllib_envs.experiments.algorithms.configs import add_policies, ppo_config
from rllib_envs.experiments.dashboard import report
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.intervals import Interval
from rllib_envs.experiments.evaluation.summaries import Estimate, difference, estimate, limits_of
from rllib_envs.experiments.evaluation.trained import trained_policy
from rllib_envs.experiments.runs.store import FORMAT, Run, as_paths, open_run, store
from rllib_envs.experiments.runs.trials import STEPS
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.rllib.compat.cluster import any_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.rllib.modules.basic import scripted_module
from rllib_envs.rllib.modules.mapped import LoadedPolicy
from rllib_envs.utils.errors import InputError

BEST_RESPONSE_STEPS = 600_000
MAX_TEAMS = 100
_OWN_RETURN = "own_return"


@dataclasses.dataclass
class _Team:
    """The policies that one trial trained together."""

    name: str
    run: str
    seats: dict[str, Policy]


def _entrants(sources: Source | Iterable[Source], episodes: int) -> tuple[list[Run], Evaluator, list[_Team]]:
    runs = [open_run(source) for source in as_paths(sources)]
    for run in runs:
        if not (run.experiment.spec.multi_agent and run.experiment.spec.game):
            games = " or ".join(
                spec.id for spec in registry.specs().values() if spec.multi_agent and spec.game
            )
            raise InputError(f"{run.path} is a run on {run.experiment.env}, and not on {games}")
    evaluator, *others = (Evaluator(run.experiment, episodes) for run in runs)
    if any(_rules_of(other) != _rules_of(evaluator) for other in others):
        raise InputError("these runs are on different scenarios, so their policies cannot meet")
    distinct = len({run.path.name for run in runs}) == len(runs)
    trials = [
        (run.path.name if distinct else str(run.path), trial)
        for run in runs
        for trial in run.trials()
        if trial.checkpoints()
    ]
    if not 1 <= len(trials) <= MAX_TEAMS:
        raise InputError(f"these runs have {len(trials)} trials with a checkpoint; give 1 to {MAX_TEAMS}")
    teams = []
    for name, trial in trials:
        team: Any = trained_policy(trial.path, evaluator, evaluator.agents)
        teams.append(_Team(f"{name}/{trial.path.name}", name, dict(team.seats)))
    return runs, evaluator, teams


def _rules_of(evaluator: Evaluator) -> tuple[str, Settings]:
    return evaluator.spec.id, evaluator.spec.parse(evaluator.experiment.env_config)


def _play(evaluator: Evaluator, seats: Mapping[str, Policy], agent: str) -> EpisodeResults:
    played = evaluator.play(MultiAgentPolicy(seats))
    own = np.asarray(played.returns)[:, evaluator.agents.index(agent)]
    return dataclasses.replace(played, columns={**played.columns, _OWN_RETURN: own})


def _scripts(evaluator: Evaluator, agents: Sequence[str]) -> dict[str, dict[str, Policy]]:
    """The opponents that all of these agents have, or else the baselines."""
    offered = {
        agent: evaluator.scripts(evaluator.opponents(agent) or evaluator.baselines) for agent in agents
    }
    return {
        name: {agent: offered[agent][name] for agent in agents}
        for name in offered[agents[0]]
        if all(name in own for own in offered.values())
    }


def cross_play(runs: Source | Iterable[Source], *, episodes: int = 5000) -> dict[str, Any]:
    """Play every trial's first agent against every trial's other agents, and the scripts, on the same episodes.

    The result's `cells` have the metrics of each meeting. `strangers` has each run's first agent against those
    that no run's agent of that seed met. The first run keeps the result, and its report shows it.

    Args:
        runs: One run or several, all on one multi-agent game with the same arguments.
        episodes: The episodes of each meeting.
    """
    opened, evaluator, teams = _entrants(runs, episodes)
    (first, *others), spec = evaluator.agents, evaluator.spec
    rows = {team.name: {first: team.seats[first]} for team in teams} | _scripts(evaluator, [first])
    columns = {team.name: {agent: team.seats[agent] for agent in others} for team in teams}
    columns |= _scripts(evaluator, others)
    payoff = evaluator.pay_of(first) or _OWN_RETURN

    def meeting(seats: dict[str, Policy]) -> dict[str, Estimate]:
        played = _play(evaluator, seats, first)
        return {
            name: estimate(played.numbers(name), played.clusters, _limits(evaluator, played, name))
            for name in dict.fromkeys([payoff, *spec.roles.values(), *spec.shown])
        }

    cells = {row: {column: meeting(rows[row] | columns[column]) for column in columns} for row in rows}
    record = {"episodes": evaluator.episodes, "seats": [first, " and ".join(others)], "payoff": payoff}
    record |= {"cells": cells, "strangers": _against_strangers(teams, cells, payoff)}
    _keep(opened[0], "cross_play", record)
    return {"version": FORMAT} | record


def _keep(run: Run, name: str, record: dict[str, Any]) -> None:
    store(run.path, name, record)
    if (run.path / "report.html").exists():
        report(run.path)


def _limits(evaluator: Evaluator, played: EpisodeResults, outcome: str) -> Interval:
    is_flag = outcome in played.columns and played.columns[outcome].dtype == np.bool_
    return limits_of(outcome + ("_rate" if is_flag else "_mean"), evaluator.ranges)


def _against_strangers(teams: list[_Team], cells: dict[str, Any], payoff: str) -> dict[str, Any]:
    scores: dict[str, dict[str, float]] = {}
    for team in teams:
        trial = team.name.rpartition("/")[2]
        row = [
            cell[payoff]["mean"] for name, cell in cells[team.name].items() if not name.endswith(f"/{trial}")
        ]
        scores.setdefault(team.run, {})[trial] = float(np.mean(row)) if row else math.nan
    first = next(iter(scores.values()))
    return {
        run: {
            **estimate(np.array(list(own.values()))),
            "trials": own,
            "minus_first": estimate(np.array([own[t] - first[t] for t in own if t in first])),
        }
        for run, own in scores.items()
    }


def exploitability(
    run: Source,
    *,
    steps: int = BEST_RESPONSE_STEPS,
    episodes: int = 20_000,
    on_progress: Callable[[str], object] = lambda _: None,
) -> dict[str, Any]:
    """What each agent would gain by swapping its policy for one trained afresh against the others'.

    The sum of the gains is a lower bound, since more steps might find more. The run keeps the result.

    Args:
        run: A run on a multi-agent game.
        steps: Env steps to train each best response for.
        episodes: The episodes that measure each gain.
        on_progress: Is given a line of text as each best response starts.
    """
    if steps < 1:
        raise InputError(f"a best response needs at least 1 step, not {steps}")
    (opened,), evaluator, teams = _entrants(run, episodes)
    trials: dict[str, dict[str, Any]] = {}
    with ray_output_to(None), any_ray():
        for team in teams:
            gains = {}
            for agent in evaluator.agents:
                on_progress(f"Training a {agent} against {team.name}")
                response = team.seats | {agent: _best_response(evaluator, agent, team.seats, steps)}
                after, before = (_play(evaluator, seats, agent) for seats in (response, team.seats))
                payoff = evaluator.pay_of(agent) or _OWN_RETURN
                gains[agent] = difference(after, before, payoff, _limits(evaluator, after, payoff))
            # An agent can always keep the policy that it has.
            trials[team.name] = {
                **gains,
                "lower_bound": sum(max(gain["mean"], 0.0) for gain in gains.values()),
            }
    bounds = np.array([trial["lower_bound"] for trial in trials.values()])
    record = {
        "steps": steps,
        "episodes": evaluator.episodes,
        "trials": trials,
        "lower_bound": estimate(bounds),
    }
    _keep(opened, "exploitability", record)
    return {"version": FORMAT} | record


def _best_response(evaluator: Evaluator, learner: str, seats: Mapping[str, Any], steps: int) -> Policy:
    def held_still(policy: Any) -> Any:
        if not isinstance(policy, ModulePolicy) or policy.module.is_stateful():
            raise InputError(
                "best responses are trained only against policies without memory, frames or flat actions"
            )
        act = LoadedPolicy(policy)
        return scripted_module(lambda seen: act(seen))  # RLlib deep-copies specs, but not functions

    config = ppo_config(evaluator.spec.id, evaluator.experiment.env_config, steps=steps)
    specs = {
        agent: config.rl_module_spec if agent == learner else held_still(seats[agent]) for agent in seats
    }
    add_policies(config, list(seats)).rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
    config.multi_agent(policies_to_train=[learner]).evaluation(evaluation_interval=None)
    config.debugging(seed=evaluator.agents.index(learner))
    algorithm = config.reporting(min_sample_timesteps_per_iteration=steps).build_algo()
    try:
        while algorithm.train()[STEPS] < steps:
            pass
        return ModulePolicy(algorithm.get_module(learner), explore=False)
    finally:
        algorithm.stop()
