"""Any policies in every seat of a multi-agent env, each judged by its own pay."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rllib_envs.adapters.episodes import Episode
from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import MultiAgentPolicy, Policy
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.intervals import UNBOUNDED, Interval
from rllib_envs.experiments.evaluation.of_policies import experiment_of
from rllib_envs.experiments.evaluation.policies import Named, label_of, resolve, settings_for
from rllib_envs.experiments.evaluation.summaries import estimate, limits_of
from rllib_envs.experiments.runs.store import FORMAT
from rllib_envs.experiments.spec.experiment import Overrides, Source
from rllib_envs.utils.errors import InputError

MAX_POLICIES = 32


@dataclasses.dataclass
class _Meeting:
    """For each agent, its pay in each episode and its counts of replies."""

    pay: dict[str, Array]
    clusters: Array
    replies: dict[str, int]
    invalid: dict[str, int]
    unscored: int


def tournament(
    env: Source,
    policies: Sequence[Named],
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    **model_settings: Any,
) -> dict[str, Any]:
    """Seat each policy against each, itself included, on the same episodes. This starts no Ray.

    The result's `seats` ranks the policies of each role by their own pay, and `overall` those that play every
    role. With more than two agents, one policy has a role's first seat, and its opponent all the others.

    Args:
        env: A multi-agent env's id, a preset, a TOML file or a run.
        policies: Any that `eval` takes. One that knows only some roles plays only those.
        episodes: The episodes of each meeting. By default, the env's own number.
        overrides: Changes to the env, by dotted key.
        **model_settings: For language models, as for `baseline`.
    """
    experiment = experiment_of(env, overrides)
    evaluator = Evaluator(experiment.model_copy(update={"training": {}}), episodes, overrides)
    labels = [label_of(each) for each in ([policies] if isinstance(policies, str) else policies)]
    if not evaluator.spec.multi_agent:
        raise InputError(f"{evaluator.spec.id} has one agent; compare policies on it with eval --against")
    if not 2 <= len(set(labels)) == len(labels) <= MAX_POLICIES:
        raise InputError(f"a tournament takes between 2 and {MAX_POLICIES} policies, each named once")
    settings = ModelSettings.parse(model_settings, "tournament")
    settings = settings_for(labels if evaluator.is_text else [], settings, experiment)
    players = {
        label: _seats_of(each, evaluator, settings) for label, each in zip(labels, policies, strict=True)
    }

    meetings: dict[tuple[str, ...], _Meeting] = {}
    seats, pays = dict[str, Any](), dict[str, dict[str, Array]]()
    for role in dict.fromkeys(map(evaluator.role_of, evaluator.agents)):
        seat = next(agent for agent in evaluator.agents if evaluator.role_of(agent) == role)
        rows: dict[str, dict[str, _Meeting]] = {}
        for label, opponent in itertools.product(labels, labels):
            lineup = tuple(label if agent == seat else opponent for agent in evaluator.agents)
            seating = {
                agent: players[name].get(agent) for agent, name in zip(evaluator.agents, lineup, strict=True)
            }
            if all(seating.values()):
                meetings[lineup] = meetings.get(lineup) or _meet(evaluator, seating, settings.batch)
                rows.setdefault(label, {})[opponent] = meetings[lineup]
        if not rows:
            raise InputError(f"these policies cannot fill the seats of {', '.join(evaluator.agents)}")
        outcome = evaluator.pay_of(seat)
        limits = limits_of(f"{outcome}_mean", evaluator.ranges) if outcome else UNBOUNDED
        clusters = next(iter(meetings.values())).clusters
        pays[seat] = {
            name: np.mean([each.pay[seat] for each in row.values()], axis=0) for name, row in rows.items()
        }
        ranked = _ranked(pays[seat], clusters, limits)
        for name, standing in ranked.items():
            standing["against"] = {
                other: estimate(each.pay[seat], clusters, limits) for other, each in rows[name].items()
            }
            standing["replies"] = sum(each.replies[seat] for each in rows[name].values())
            standing["invalid_replies"] = sum(each.invalid[seat] for each in rows[name].values())
        seats[str(role)] = {"pay": outcome or "return", "policies": ranked}
    everywhere = [label for label in labels if all(label in own for own in pays.values())]
    overall = {label: np.mean([own[label] for own in pays.values()], axis=0) for label in everywhere}
    return {
        "version": FORMAT,
        "env": evaluator.spec.id,
        "env_config": evaluator.experiment.env_config,
        "is_text": evaluator.is_text,
        "episodes": evaluator.episodes,
        "unscored_episodes": sum(meeting.unscored for meeting in meetings.values()),
        "policies": labels,
        "seats": seats,
        "overall": _ranked(overall, clusters, UNBOUNDED) if len(seats) > 1 else {},
    }


def _seats_of(name: Named, evaluator: Evaluator, settings: ModelSettings) -> dict[str, Policy]:
    seats, refusals = {}, []
    for agent in evaluator.agents:
        try:
            seats[agent] = resolve(name, evaluator, [agent], settings)
        except InputError as refusal:
            refusals.append(refusal)
    if not seats:
        raise refusals[0]
    return seats


def _meet(evaluator: Evaluator, seating: Mapping[str, Any], at_once: int) -> _Meeting:
    replies, invalid = dict.fromkeys(seating, 0), dict.fromkeys(seating, 0)
    returns = np.full((evaluator.episodes, len(seating)), np.nan)

    def count(episode: Episode) -> None:
        if episode.failure is None:
            returns[episode.number] = [episode.returns[agent] for agent in seating]
            for place, step in enumerate(episode.steps):
                replies[step["agent"]] += 1
                invalid[step["agent"]] += place in episode.invalid_steps

    played = evaluator.play(MultiAgentPolicy(seating), at_once=at_once, on_end=count)
    own = np.asarray(played.returns) if evaluator.spec.game else returns
    pay = {
        agent: played.numbers(outcome) if (outcome := evaluator.pay_of(agent)) else own[:, place]
        for place, agent in enumerate(seating)
    }
    return _Meeting(pay, played.clusters, replies, invalid, len(played.unscored))


def _ranked(pays: Mapping[str, Array], clusters: Array, limits: Interval) -> dict[str, dict[str, Any]]:
    standings = {name: estimate(pay, clusters, limits) for name, pay in pays.items()}
    order, span = sorted(pays, key=lambda name: -standings[name]["mean"]), limits[1] - limits[0]
    return {
        name: {
            "pay": standings[name],
            "minus_best": estimate(pays[name] - pays[order[0]], clusters, (-span, span)) if place else None,
        }
        for place, name in enumerate(order)
    }
