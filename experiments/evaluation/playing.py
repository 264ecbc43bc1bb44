"""One episode at the terminal: a policy's as text, or one that a person plays."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from rllib_envs import registry
from rllib_envs.adapters.episodes import KEPT_NUMERIC_STEPS, EnvEpisodes, Episode
from rllib_envs.core.episodes import play_episodes
from rllib_envs.core.outcomes import outcome_text
from rllib_envs.core.policy import Agent, MultiAgentPolicy, Policy
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.evaluation.evaluate import final_plan, trained_in
from rllib_envs.experiments.evaluation.policies import Seating, find
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.runs.store import holds_checkpoints, is_run, open_run
from rllib_envs.experiments.spec.experiment import Experiment, Overrides
from rllib_envs.text.person import Person, Quit
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.storage import local


def episode_lines(
    source: str, policy: str | None, opponent: str | None, number: int, overrides: Overrides
) -> Iterator[str]:
    """The episode with this number in an evaluation."""
    path = local(source)
    is_trained = path.is_dir() and holds_checkpoints(path)
    if policy is None and not is_trained:
        raise InputError(f"{source} holds no checkpoint; add --policy NAME")
    is_checkpoints_env = is_trained and not (policy and is_run(source))
    envs = final_plan(trained_in(source) if is_checkpoints_env else source, None, overrides).acting()
    seating = Seating(envs, find(opponent, envs) if opponent else None)
    transcript = envs.transcripts(seating.seated(find(policy or path, envs)), [number])[number]
    for count, step in enumerate(transcript["steps"], 1):
        paid = step["reward"] if isinstance(step["reward"], dict) else {"": step["reward"]}
        rewards = ", ".join(f"{agent} {reward:.4g}".strip() for agent, reward in paid.items() if reward)
        yield f"{count}. {step['observation']}"
        yield f"   {step['agent'] or 'action'}: {step['reply']}" + (
            f"  (reward: {rewards})" if rewards else ""
        )
        if step.get("refused"):
            yield f"   refused: {step['refused']}"
    if len(transcript["steps"]) == KEPT_NUMERIC_STEPS:
        yield "Any later steps are left out."
    yield transcript["ending"]
    outcome = {name: value for name, value in transcript["outcome"].items() if value is not None}
    yield outcome_text({"return": transcript["return"]} | outcome)


def play(
    env_id: str, role: str | None, against: str | None, seed: int | None, env_config: Mapping[str, Any]
) -> None:
    asked, role = registry.spec_of(env_id), role and role.lower()
    if not asked.play and not asked.is_text:
        ids = ", ".join(spec.id for spec in registry.specs().values() if spec.is_text)
        raise InputError(f"{env_id} cannot be played by hand; try {ids}")
    kind: type[Person] = asked.load(asked.play) if asked.play else Person
    table, defaults = kind.table(asked.id, role, against is not None)
    spec = registry.spec_of(table)
    trained = open_run(against).experiment.live() if against and is_run(against) else None
    if trained and trained.declared.task == spec.task:
        known = spec.settings.model_fields
        defaults = {key: value for key, value in trained.env_config.items() if key in known} | defaults
    envs = Plan(Experiment(env=table, env_config=defaults | dict(env_config))).envs
    if trained and spec.multi_agent and not role:  # the person takes a seat that the run did not train for
        learnt = Plan(trained).envs.seats if trained.declared.multi_agent else envs.agents[:1]
        role = next((str(each).lower() for each in envs.agents if each not in learnt), None)
    agent = _agent(envs, role, against)
    seats: dict[Agent, Policy] = {agent: (person := kind(agent))}
    for other in (each for each in envs.agents if each != agent):
        if not (name := against or next(iter([*envs.opponents(other), *envs.baselines]), None)):
            raise InputError(f"{table} has no baseline to play the {other}; name a policy with --against")
        seats[other] = find(name, envs).seat([other], ModelSettings())

    def conclude(episode: Episode) -> None:
        if episode.failure:
            raise EvaluationFailed(f"the episode was cut short: {episode.failure}")
        person.conclude(episode.env, episode.observation_of(agent), episode.outcome or {})

    with (
        contextlib.suppress(Quit),
        EnvEpisodes(
            envs.make_env, lambda env, number: Episode(env, number, seed), [0], on_end=conclude
        ) as episodes,
    ):
        play_episodes(episodes, MultiAgentPolicy(seats))


def _agent(envs: EnvFactory, role: str | None, against: str | None) -> Agent:
    if not envs.spec.multi_agent and (against or role not in (None, envs.role_of(None))):
        raise InputError(f"{envs.spec.id} has no other side, so --against and --as have no effect")
    for agent in envs.agents:
        if role in (None, agent and agent.lower(), envs.role_of(agent)):
            return agent
    raise unknown("role", role, map(str, envs.agents))
