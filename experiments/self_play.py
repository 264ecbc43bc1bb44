"""How the policies of a multi-agent game fare against others than those that they trained with."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_envs import registry
from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.policy import Agent, MultiAgentPolicy, Policy
from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
from rllib_envs.experiments.algorithms.trained import seated
from rllib_envs.experiments.configs import ppo_config
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.evaluation.intervals import Interval
from rllib_envs.experiments.evaluation.result import Estimate
from rllib_envs.experiments.evaluation.statistics import difference, estimate, limits_of
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.reports.page import report
from rllib_envs.experiments.runs.store import FORMAT, Run, as_paths, open_run
from rllib_envs.experiments.runs.trials import STEPS
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.rllib.compat.cluster import any_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.rllib.modules.basic import scripted_module
from rllib_envs.rllib.modules.mapped import LoadedPolicy
from rllib_envs.rllib.policy_mapping import add_policies
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.trust import trusting

BEST_RESPONSE_STEPS = 600_000
MAX_TEAMS = 100
_OWN_RETURN = "own_return"


@dataclasses.dataclass
class _Team:
    """The policies that one trial trained together."""

    name: str
    run: str
    seats: dict[Agent, LoadedPolicy]


def _entrants(sources: Source | Iterable[Source], episodes: int) -> tuple[list[Run], EnvFactory, list[_Team]]:
    runs = [open_run(source) for source in as_paths(sources)]
    for run in runs:
        if not (run.experiment.declared.multi_agent and run.experiment.declared.game):
            games = " or ".join(
                spec.id for spec in registry.specs().values() if spec.multi_agent and spec.game
            )
            raise InputError(f"{run.path} is a run on {run.experiment.env}, and not on {games}")
    envs, *others = (Plan(run.experiment).final(episodes).envs for run in runs)
    if any(other.episodes_id != envs.episodes_id for other in others):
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
    teams = [
        _Team(
            f"{name}/{trial.path.name}",
            name,
            seated(Checkpoint(trial.path), envs, envs.agents, explore=False),
        )
        for name, trial in trials
    ]
    return runs, envs, teams


def _play(envs: EnvFactory, seats: Mapping[Agent, Policy], agent: Agent) -> EpisodeResults:
    results = envs.play(MultiAgentPolicy(seats))
    return results.with_columns({envs.pay_of(agent) or _OWN_RETURN: envs.pay_in(results, agent)})


def _scripts(envs: EnvFactory, agents: Sequence[Agent]) -> dict[str, dict[Agent, Policy]]:
    """The opponents that all of these agents have, or else the baselines."""
    offered = {agent: envs.scripts(envs.opponents(agent) or envs.baselines) for agent in agents}
    return {
        name: {agent: offered[agent][name] for agent in agents}
        for name in offered[agents[0]]
        if all(name in scripts for scripts in offered.values())
    }


def cross_play(
    runs: Source | Iterable[Source], *, episodes: int = 5000, trust: bool = False
) -> dict[str, Any]:
    """Play every trial's first agent against every trial's other agents, and the scripts, on the same episodes.

    The result's `cells` have the metrics of each meeting. `strangers` has each run's first agent against those
    that no run's agent of that seed met. The first run keeps the result, and its report shows it.

    Args:
        runs: One run or several, all on one multi-agent game with the same arguments.
        episodes: The episodes of each meeting.
        trust: Run any code that they name, even though someone else made them.
    """
    with trusting(trust):
        opened, envs, teams = _entrants(runs, episodes)
    (first, *others), spec = envs.agents, envs.spec
    rows, columns = (
        {team.name: {agent: team.seats[agent] for agent in side} for team in teams} | _scripts(envs, side)
        for side in ([first], others)
    )
    payoff = envs.pay_of(first) or _OWN_RETURN

    def meeting(seats: Mapping[Agent, Policy]) -> dict[str, Estimate]:
        played = _play(envs, seats, first)
        return {
            name: estimate(played.numbers(name), played.clusters, _limits(envs, played, name))
            for name in dict.fromkeys([payoff, *spec.roles.values(), *spec.shown])
        }

    cells = {row: {column: meeting({**rows[row], **columns[column]}) for column in columns} for row in rows}
    record = {"episodes": envs.episodes, "seats": [first, " and ".join(map(str, others))], "payoff": payoff}
    record |= {"cells": cells, "strangers": _against_strangers(teams, cells, payoff)}
    _keep(opened[0], "cross_play", record)
    return {"version": FORMAT} | record


def _keep(run: Run, name: str, record: dict[str, Any]) -> None:
    run.write(name, record)
    if (run.path / "report.html").exists():
        report(run.path)


def _limits(envs: EnvFactory, played: EpisodeResults, outcome: str) -> Interval:
    is_flag = outcome in played.columns and played.columns[outcome].dtype == np.bool_
    return limits_of(outcome + ("_rate" if is_flag else "_mean"), envs.ranges)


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
            **estimate(np.array(list(trials.values()))),
            "trials": trials,
            "minus_first": estimate(
                np.array([trials[name] - first[name] for name in trials if name in first])
            ),
        }
        for run, trials in scores.items()
    }


def exploitability(
    run: Source,
    *,
    steps: int = BEST_RESPONSE_STEPS,
    episodes: int = 20_000,
    on_progress: Callable[[str], object] = lambda _: None,
    trust: bool = False,
) -> dict[str, Any]:
    """What each agent would gain by swapping its policy for one trained afresh against the others'.

    The sum of the gains is a lower bound, since more steps might find more. The run keeps the result.

    Args:
        run: A run on a multi-agent game.
        steps: Env steps to train each best response for.
        episodes: The episodes that measure each gain.
        on_progress: Is given a line of text as each best response starts.
        trust: Run any code that it names, even though someone else made it.
    """
    if steps < 1:
        raise InputError(f"a best response needs at least 1 step, not {steps}")
    with trusting(trust):
        (opened,), envs, teams = _entrants(run, episodes)
    trials: dict[str, dict[str, Any]] = {}
    with ray_output_to(None), any_ray():
        for team in teams:
            gains = {}
            for agent in envs.agents:
                on_progress(f"Training a {agent} against {team.name}")
                response = {**team.seats, agent: _best_response(envs, agent, team.seats, steps)}
                after, before = (_play(envs, seats, agent) for seats in (response, team.seats))
                payoff = envs.pay_of(agent) or _OWN_RETURN
                more, less = (before, after) if envs.spec.metric(payoff).lower_is_better else (after, before)
                gains[str(agent)] = difference([more], [less], payoff, _limits(envs, after, payoff))
            # An agent can always keep the policy that it has.
            trials[team.name] = {
                **gains,
                "lower_bound": sum(max(gain["mean"], 0.0) for gain in gains.values()),
            }
    bounds = np.array([trial["lower_bound"] for trial in trials.values()])
    record = {
        "steps": steps,
        "episodes": envs.episodes,
        "trials": trials,
        "lower_bound": estimate(bounds),
    }
    _keep(opened, "exploitability", record)
    return {"version": FORMAT} | record


def _best_response(
    envs: EnvFactory, learner: Agent, seats: Mapping[Agent, LoadedPolicy], steps: int
) -> Policy:
    def held_still(policy: LoadedPolicy) -> RLModuleSpec:
        if (
            policy.space_map
            or not isinstance(policy.network, ModulePolicy)
            or policy.network.module.is_stateful()
        ):
            raise InputError(
                "best responses are trained only against policies without memory, frames or flat actions"
            )
        return scripted_module(
            lambda observations: policy(observations)
        )  # RLlib deep-copies specs, but not functions

    config = ppo_config(envs.spec.id, envs.arguments, steps=steps)
    specs = {
        agent: config.rl_module_spec if agent == learner else held_still(seats[agent]) for agent in seats
    }
    add_policies(config, list(map(str, seats))).rl_module(
        rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs)
    )
    config.multi_agent(policies_to_train=[learner]).evaluation(evaluation_interval=None)
    config.debugging(seed=envs.agents.index(learner))
    algorithm = config.reporting(min_sample_timesteps_per_iteration=steps).build_algo()
    try:
        while algorithm.train()[STEPS] < steps:
            pass
        return ModulePolicy(algorithm.get_module(learner), explore=False)
    finally:
        algorithm.stop()
