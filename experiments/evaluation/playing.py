"""A person plays at the terminal."""

import contextlib
from collections.abc import Mapping
from typing import Any, cast

from rllib_envs import registry
from rllib_envs.adapters.episodes import EnvEpisodes, Episode
from rllib_envs.core.episodes import play_episodes
from rllib_envs.core.policy import MultiAgentPolicy, Policy
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.evaluation.policies import resolve
from rllib_envs.experiments.runs.store import is_run, open_run
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.text.person import Person, Quit
from rllib_envs.utils.errors import InputError, unknown


def play(
    env_id: str, role: str | None, against: str | None, seed: int | None, env_config: Mapping[str, Any]
) -> None:
    asked, role = registry.spec_of(env_id), role and role.lower()
    if not asked.play and not asked.is_text:
        ids = ", ".join(spec.id for spec in registry.specs().values() if spec.is_text)
        raise InputError(f"{env_id} cannot be played by hand; try {ids}")
    kind = asked.load("play") or Person
    table, defaults = kind.table(asked.id, role, against is not None)
    spec = registry.spec_of(table)
    trained = open_run(against).experiment.live() if against and is_run(against) else None
    if trained and trained.spec.task == spec.task:
        known = spec.load("arguments").model_fields
        defaults |= {key: value for key, value in trained.env_config.items() if key in known}
    setup = EnvSetup(Experiment(env=table, env_config=defaults | dict(env_config)))
    if trained and spec.multi_agent and not role:  # the person takes a seat that the run did not train for
        learnt = trained.seats(setup.agents) if trained.spec.multi_agent else setup.agents[:1]
        role = next((each.lower() for each in setup.agents if each not in learnt), None)
    agent = _agent(setup, role, against)
    seats: dict[Any, Policy] = {agent: (person := kind(agent))}
    for other in (each for each in setup.agents if each != agent):
        if not (name := against or next(iter([*setup.opponents(other), *setup.baselines]), None)):
            raise InputError(f"{table} has no baseline to play the {other}; name a policy with --against")
        seats[other] = resolve(name, setup, [other])

    def conclude(episode: Episode) -> None:
        if episode.failure:
            raise EvaluationFailed(f"the episode was cut short: {episode.failure}")
        person.conclude(episode.env, episode.observation_of(agent), episode.outcome or {})

    with (
        contextlib.suppress(Quit),
        EnvEpisodes(
            setup.make_env, lambda env, number: Episode(env, number, seed), [0], on_end=conclude
        ) as episodes,
    ):
        play_episodes(episodes, MultiAgentPolicy(seats))


def _agent(setup: EnvSetup, role: str | None, against: str | None) -> str | None:
    if not setup.spec.multi_agent and (against or role not in (None, setup.role_of(None))):
        raise InputError(f"{setup.spec.id} has no other side, so --against and --as have no effect")
    for agent in setup.agents:
        if role in (None, agent and agent.lower(), setup.role_of(agent)):
            return cast(str | None, agent)
    raise unknown("role", role, setup.agents)
