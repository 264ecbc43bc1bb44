"""The episode loop's form for envs that play one episode each, and the transcripts that people read."""

import collections
import contextlib
import copy
import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import EpisodeResults, as_results, play_episodes
from rllib_envs.core.lifecycle import ENV_FAILURE, MAX_EPISODE_STEPS, NoRoom, endless_episode
from rllib_envs.core.policy import Agent, Batch, Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.text.turns import FailedCall, Turn, complaint_in
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.imports import cause_of

FORMAT = 2
KEPT_NUMERIC_STEPS = 200
_FAILURES_IN_A_ROW = 32  # then the rest are not tried

Transcript: TypeAlias = dict[str, Any]
# From a numeric env and the action it is about to get, to the situation and that action in words.
Narrator: TypeAlias = Callable[[Any, Any], tuple[str, str]]


class Episode:
    """One env, from a reset to its outcome. Agents that move together are asked one after another."""

    def __init__(
        self,
        env: Any,
        number: int,
        seed: int | None,
        narrator: Narrator | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.env, self.number, self.seed, self._narrator = env, number, seed, narrator
        self._multi_agent = hasattr(env, "possible_agents")
        self.agents: list[Agent] = list(getattr(env, "possible_agents", [None]))
        try:
            self._observations, self._infos = map(self._per_agent, env.reset(seed=seed, options=options))
        except (InputError, NoRoom):
            raise
        except Exception as error:  # it is the user's code
            raise InputError(self.blame(error)) from error
        if not self._multi_agent:
            env.action_space.seed(derive_seed("actions", seed))
        elif hasattr(env, "spaces_of"):
            for agent in self.agents:
                env.spaces_of(agent)[1].seed(derive_seed("actions", seed, agent))
        self._takes_text = isinstance(env.action_space, gym.spaces.Text)
        self._waiting, self._actions = list(self._observations), dict[Any, Any]()
        self.failure: str | None = None  # why it was cut short, if that was not the game's doing
        self.steps: list[dict[str, Any]] = []
        self.invalid_steps: set[int] = set()  # places in `steps`, of replies that the env complained of
        self._refusals: dict[int, str] = {}
        self._unanswered: dict[Any, int] = {}
        self.returns, self._length = collections.defaultdict[Any, float](float), 0
        self.outcome: dict[str, Any] | None = None  # until it is over
        self.is_truncated = False
        self.cluster: object = number
        self._ended: set[Agent] = set()
        self._step_until_due()

    def blame(self, error: Exception) -> str:
        return f"the env raised {cause_of(error)}, in the episode with seed {self.seed}"

    @property
    def total(self) -> float:
        return sum(self.returns.values())

    @property
    def agent_due(self) -> Any:
        return self._waiting[0]

    def due(self) -> tuple[str | None, Any]:
        """The agent due to move, and what a policy is given of it: a `Turn` for text, or else the observation."""
        agent = self.agent_due
        if not (isinstance(seen := self._observations[agent], str) or self._takes_text):
            return agent, seen
        history = tuple((step["observation"], step["reply"]) for step in self.steps if step["agent"] == agent)
        return agent, Turn(f"episode-{self.number}", agent, seen, history, self.info_of(agent))

    def observation_of(self, agent: str | None) -> Any:
        return self._observations.get(agent, "")

    def info_of(self, agent: str | None) -> Any:
        return self._infos.get(agent, {})

    def play(self, action: Any) -> None:
        if isinstance(action, FailedCall):
            self.failure = action.reason
            return
        agent = self._waiting.pop(0)
        observation, self._actions[agent] = self._observations[agent], action
        seen, said = self._narrator(self.env, action) if self._narrator else (observation, action)
        if is_kept := isinstance(seen, str) or len(self.steps) < KEPT_NUMERIC_STEPS:
            seen = copy.deepcopy(seen)  # an env may reuse its buffer
        if isinstance(observation, str):
            self._unanswered[agent] = len(self.steps)
        reward = {} if self._waiting else self._step()
        self._step_until_due()
        if is_kept:
            self.steps.append({"agent": agent, "observation": seen, "reply": said, "reward": reward})
            if self._narrator and (refusal := self.env.unwrapped.game.refusal(0)):
                self._refusals[len(self.steps) - 1] = refusal

    def _step_until_due(self) -> None:
        """With several agents, there can be steps at which none is to move."""
        while not self._waiting and self.outcome is None:
            self._step()

    def _step(self) -> Any:
        actions, self._actions = self._actions, {}
        result = self.env.step(actions if self._multi_agent else actions[None])
        self._observations, rewards, terminated, truncated, self._infos = map(self._per_agent, result)
        require_finite(result[1], "the env", "a reward")
        for agent, reward in rewards.items():
            self.returns[agent] += float(reward)
        self._length += 1
        for agent in self._unanswered.keys() & self._infos.keys():
            place = self._unanswered.pop(agent)
            if complaint := complaint_in(self._infos[agent]):
                self.invalid_steps.add(place)
                self._refusals[place] = str(complaint)
        self._ended |= {agent for flags in (terminated, truncated) for agent, flag in flags.items() if flag}
        self._waiting = [agent for agent in self._observations if agent not in self._ended]
        if self._ended & {None, "__all__"}:
            info = next(
                (info for info in self._infos.values() if "outcome" in info), self._infos.get(None, {})
            )
            self.outcome, self.failure = dict(info.get("outcome", {})), info.get(ENV_FAILURE)
            self.is_truncated = not (terminated.get(None) or terminated.get("__all__"))
            cluster = getattr(self.env.unwrapped, "cluster", None)
            self.cluster = (
                cluster.hex() if isinstance(cluster, bytes) else self.number if cluster is None else cluster
            )
        elif self._length == MAX_EPISODE_STEPS:
            raise endless_episode()
        return result[1]

    def transcript(self) -> Transcript:
        final = None if self._narrator else self._observations.get(None, self._observations)
        outcome = {name: None if _is_nan(value) else value for name, value in (self.outcome or {}).items()}
        steps = [
            step | {"refused": self._refusals[place]} if place in self._refusals else step
            for place, step in enumerate(self.steps)
        ]
        # A reply that was cut off is played as empty, and is still worth reading.
        steps = [step | {"reply": getattr(step["reply"], "written", step["reply"])} for step in steps]
        record = {"version": FORMAT, "episode": self.number, "steps": steps, "final_observation": final}
        plain = json.dumps(record | {"return": self.total, "outcome": outcome}, default=_plain)
        return dict(json.loads(plain, parse_constant=str))

    def _per_agent(self, value: Any) -> Mapping[Any, Any]:
        return dict(value) if self._multi_agent else {None: value}


class EnvEpisodes(contextlib.ExitStack):
    """The numbered episodes, on at most `at_once` copies of an env, which are closed with this.

    `begin` starts an episode on an env. `on_end` is given each once it is over or has failed.
    """

    def __init__(
        self,
        make_env: Callable[[], Any],
        begin: Callable[[Any, int], Episode],
        numbers: Iterable[int],
        at_once: int = 1,
        on_end: Callable[[Episode], object] = lambda _: None,
    ) -> None:
        super().__init__()
        self._make_env, self._begin, self._at_once, self._on_end = make_env, begin, at_once, on_end
        self._numbers = list(numbers)
        self._waiting, self._failures_in_a_row = collections.deque(self._numbers), 0
        self._envs: list[Any] = []
        self._running: dict[int, Episode] = {}  # by the place of its env
        self._ended: dict[int, tuple[dict[str, Any], object, list[float]]] = {}
        self._failures = collections.Counter[str]()

    def start(self) -> Array:
        begun, free = [], (slot for slot in range(self._at_once) if slot not in self._running)
        while self._waiting and len(self._running) < self._at_once:
            if (slot := next(free)) == len(self._envs):
                self._envs.append(self.enter_context(contextlib.closing(self._make_env())))
            try:
                self._running[slot] = self._begin(self._envs[slot], self._waiting[0])
            except NoRoom:
                if not self._running:
                    raise
                self._at_once = len(self._running)
                break
            self._waiting.popleft()
            begun.append(slot)
        return np.array(begun, np.int64)

    def due(self) -> Batch | None:
        if not self._running or self._failures_in_a_row >= _FAILURES_IN_A_ROW:
            return None
        episodes = list(self._running.values())
        agents, seen = zip(*(episode.due() for episode in episodes), strict=True)
        return Batch(
            np.array(list(self._running)),
            np.array(agents, object),
            stacked(seen),
            np.array([episode.returns[agent] for episode, agent in zip(episodes, agents, strict=True)]),
            [episode.env for episode in episodes],
        )

    def step(self, batch: Batch, actions: Any) -> None:
        for slot, action in zip(batch.slots.tolist(), actions, strict=True):
            episode = self._running[slot]
            try:
                episode.play(action)
            except InputError:
                raise
            except Exception as error:  # it is the user's code, and the other episodes still count
                episode.failure = episode.blame(error)
            self._failures_in_a_row = 0 if episode.failure is None else self._failures_in_a_row + 1
            if episode.failure is not None:
                self._failures[str(episode.failure)] += 1
            elif episode.outcome is not None:
                returns = [episode.returns[agent] for agent in episode.agents]
                self._ended[episode.number] = episode.outcome, episode.cluster, returns
            if episode.failure is not None or episode.outcome is not None:
                self._on_end(self._running.pop(slot))

    def results(self) -> EpisodeResults:
        unpaid = [math.nan] * max((len(returns) for *_, returns in self._ended.values()), default=1)
        rows = [self._ended.get(number, (None, number, unpaid)) for number in self._numbers]
        results = as_results([row[0] for row in rows], [row[1] for row in rows])
        returns = np.array([row[2] for row in rows]).reshape(len(rows), len(unpaid))
        return dataclasses.replace(results, returns=returns, failures=dict(self._failures))


def transcribed(
    make_env: Callable[[], Any], policy: Policy, seeds: Mapping[int, int], narrator: Narrator | None
) -> list[Transcript]:
    """The episodes with these numbers and seeds, in order."""
    kept: list[Transcript] = []
    with EnvEpisodes(
        make_env,
        lambda env, number: Episode(env, number, seeds[number], narrator),
        seeds,
        on_end=lambda episode: kept.append(episode.transcript()),
    ) as episodes:
        for cause in play_episodes(episodes, policy).failures:
            raise InputError(cause)
    return kept


def stacked(observations: Sequence[Any]) -> Any:
    """One array if they are arrays of one shape, and otherwise a list."""
    are_alike = all(isinstance(a, np.ndarray) and a.shape == observations[0].shape for a in observations)
    return np.stack(observations) if are_alike else list(observations)


def _is_nan(value: object) -> bool:
    return isinstance(value, float | np.floating) and math.isnan(value)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=3, suppress_small=True, threshold=40, max_line_width=100)
    return value.item() if isinstance(value, np.generic) else repr(value)
