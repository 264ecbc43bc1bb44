"""Any policies in every seat of a multi-agent env, each judged by what it is paid."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from rllib_envs.adapters.episodes import Episode
from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Agent, MultiAgentPolicy, Policy
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.envs.text import TextFactory
from rllib_envs.experiments.evaluation.evaluate import final_plan
from rllib_envs.experiments.evaluation.intervals import UNBOUNDED, Interval
from rllib_envs.experiments.evaluation.policies import Contender, Named, find, settings_for
from rllib_envs.experiments.evaluation.result import Estimate
from rllib_envs.experiments.evaluation.statistics import estimate, limits_of
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.runs.store import FORMAT
from rllib_envs.experiments.spec.experiment import Overrides, Source
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.trust import trusting

MAX_POLICIES = 32


class Standing(TypedDict):
    pay: Estimate
    minus_best: Estimate | None
    against: NotRequired[dict[str, Estimate]]
    replies: NotRequired[int]
    invalid_replies: NotRequired[int]


class Seat(TypedDict):
    pay: str
    policies: dict[str, Standing]  # the best first


class Tournament(TypedDict):
    version: int
    env: str
    env_config: dict[str, Any]
    is_text: bool
    episodes: int
    unscored_episodes: int
    policies: list[str]
    seats: dict[str, Seat]
    overall: dict[str, Standing]


@dataclasses.dataclass
class _Meeting:
    """It has each agent's pay in each episode, and its counts of replies."""

    pay: dict[Agent, Array]
    clusters: Array
    replies: dict[Agent, int]
    invalid: dict[Agent, int]
    unscored: int


def tournament(
    env: Source,
    policies: Sequence[Named],
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    trust: bool = False,
    **model_settings: Any,
) -> Tournament:
    """Seat each policy against each, itself included, on the same episodes. This starts no Ray.

    The result's `seats` ranks the policies of each role by their own pay, and `overall` those that play every
    role. With more than two agents, one policy has a role's first seat, and its opponent all the others.

    Args:
        env: A multi-agent env's id, a preset, a TOML file or a run.
        policies: Any that `eval` takes. One that knows only some roles plays only those.
        episodes: The episodes of each meeting. By default, the env's own number.
        overrides: Changes to the env, by dotted key.
        trust: Run any code that a run or a checkpoint names, even though someone else made it.
        **model_settings: For language models, as for `baseline`.
    """
    with trusting(trust):
        envs = Plan(
            final_plan(env, episodes, overrides).experiment.model_copy(update={"training": {}})
        ).acting()
        if not envs.spec.multi_agent:
            raise InputError(f"{envs.spec.id} has one agent; compare policies on it with eval --against")
        names = [policies] if isinstance(policies, str) else policies
        contenders = [find(name, envs) for name in names[: MAX_POLICIES + 1]]
        if not 2 <= len({each.label for each in contenders}) == len(contenders) <= MAX_POLICIES:
            raise InputError(f"a tournament takes between 2 and {MAX_POLICIES} policies, each named once")
        settings = settings_for(
            contenders, ModelSettings.parse(model_settings, "tournament"), envs, overrides
        )
        return _round_robin(
            envs, {each.label: _seats_of(each, settings) for each in contenders}, settings.batch
        )


def _round_robin(envs: EnvFactory, players: Mapping[str, Mapping[Agent, Policy]], at_once: int) -> Tournament:
    meetings: dict[tuple[str, ...], _Meeting] = {}
    seats, pays, signs = dict[str, Seat](), list[dict[str, Array]](), set[int]()
    for role in dict.fromkeys(map(envs.role_of, envs.agents)):
        seat = next(agent for agent in envs.agents if envs.role_of(agent) == role)
        rows: dict[str, dict[str, _Meeting]] = {}
        for label, opponent in itertools.product(players, players):
            lineup = {agent: label if agent == seat else opponent for agent in envs.agents}
            if all(agent in players[name] for agent, name in lineup.items()):
                if (key := tuple(lineup.values())) not in meetings:
                    meetings[key] = _meet(
                        envs, {agent: players[name][agent] for agent, name in lineup.items()}, at_once
                    )
                rows.setdefault(label, {})[opponent] = meetings[key]
        if not rows:
            raise InputError(f"these policies cannot fill the seats of {', '.join(map(str, envs.agents))}")
        outcome, clusters = envs.pay_of(seat), next(iter(meetings.values())).clusters
        limits = limits_of(f"{outcome}_mean", envs.ranges) if outcome else UNBOUNDED
        signs.add(sign := envs.spec.metric(outcome).sign if outcome else 1)
        pays.append(
            {name: np.mean([each.pay[seat] for each in row.values()], axis=0) for name, row in rows.items()}
        )
        standings = _ranked(pays[-1], clusters, limits, sign)
        for name, standing in standings.items():
            standing["against"] = {
                other: estimate(each.pay[seat], clusters, limits) for other, each in rows[name].items()
            }
            standing["replies"] = sum(each.replies[seat] for each in rows[name].values())
            standing["invalid_replies"] = sum(each.invalid[seat] for each in rows[name].values())
        seats[str(role)] = {"pay": outcome or "return", "policies": standings}
    everywhere = [label for label in players if all(label in each for each in pays)]
    overall = {label: np.mean([each[label] for each in pays], axis=0) for label in everywhere}
    return {
        "version": FORMAT,
        "env": envs.spec.id,
        "env_config": envs.arguments,
        "is_text": isinstance(envs, TextFactory),
        "episodes": envs.episodes,
        "unscored_episodes": sum(meeting.unscored for meeting in meetings.values()),
        "policies": list(players),
        "seats": seats,
        # A cost and a gain have no mean.
        "overall": _ranked(overall, clusters, UNBOUNDED, sign) if len(seats) > 1 and len(signs) == 1 else {},
    }


def _seats_of(contender: Contender, settings: ModelSettings) -> dict[Agent, Policy]:
    seats, refusals = {}, []
    for agent in contender.envs.agents:
        try:
            seats[agent] = contender.seat([agent], settings)
        except InputError as refusal:
            refusals.append(refusal)
    if not seats:
        raise refusals[0]
    return seats


def _meet(envs: EnvFactory, seating: Mapping[Agent, Policy], at_once: int) -> _Meeting:
    replies, invalid = dict.fromkeys(seating, 0), dict.fromkeys(seating, 0)

    def count(episode: Episode) -> None:
        for place, step in enumerate(() if episode.failure else episode.steps):
            replies[step["agent"]] += 1
            invalid[step["agent"]] += place in episode.invalid_steps

    results = envs.play(MultiAgentPolicy(seating), at_once=at_once, on_end=count)
    pay = {agent: envs.pay_in(results, agent) for agent in seating}
    return _Meeting(pay, results.clusters, replies, invalid, len(results.unscored))


def _ranked(pays: Mapping[str, Array], clusters: Array, limits: Interval, sign: int) -> dict[str, Standing]:
    estimates = {name: estimate(pay, clusters, limits) for name, pay in pays.items()}
    order, span = sorted(pays, key=lambda name: -sign * estimates[name]["mean"]), limits[1] - limits[0]
    return {
        name: {
            "pay": estimates[name],
            "minus_best": estimate(pays[name] - pays[order[0]], clusters, (-span, span)) if place else None,
        }
        for place, name in enumerate(order)
    }
