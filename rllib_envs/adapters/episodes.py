"""Playing one episode of any env, turn by turn, and the record of it that people read."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rllib_envs.core.lifecycle import ENV_FAILURE
from rllib_envs.core.streams import derive_seed
from rllib_envs.registry import Entry
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import checked_version, whole_lines
from rllib_envs.utils.finite import require_finite

FORMAT = 1
MAX_EPISODE_STEPS = 100_000
_KEPT_NUMERIC_STEPS = 200

Transcript: TypeAlias = dict[str, Any]
# From a numeric env and the action it is about to get, to the situation and that action in words.
Narrator: TypeAlias = Callable[[Any, Any], tuple[str, str]]
# From the agent due to move, None in a single-agent env, and its observation to an action.
Agent: TypeAlias = Callable[[str | None, Any], Any]


def narrator_of(entry: Entry | None) -> Narrator | None:
    return entry.load(entry.narrator) if entry and entry.narrator else None


class Episode:
    def __init__(
        self,
        env: Any,
        number: int,
        seed: int,
        narrator: Narrator | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.env, self.number, self._narrator = env, number, narrator
        self._multi_agent = hasattr(env, "possible_agents")
        self._observations, self._infos = map(self._per_agent, env.reset(seed=seed, options=options))
        if not self._multi_agent:
            env.action_space.seed(derive_seed("actions", seed))
        self.failure: str | None = None  # why it was cut short, if that was not the game's doing
        self.steps: list[dict[str, Any]] = []
        self.total, self._length = 0.0, 0
        self.outcome: dict[str, Any] | None = None  # until it is over

    def due(self) -> tuple[str | None, Any, dict[str, Any]]:
        """The agent due to move, its observation and its info."""
        ((agent, observation),) = self._observations.items()
        return agent, observation, self._infos[agent]

    def play(self, action: Any) -> None:
        agent, observation, _ = self.due()
        seen, done = self._narrator(self.env, action) if self._narrator else (observation, action)
        seen = seen.copy() if isinstance(seen, np.ndarray) else seen  # an env may reuse its buffer
        observations, reward, *ends, infos = self.env.step({agent: action} if self._multi_agent else action)
        self._observations, self._infos = self._per_agent(observations), self._per_agent(infos)
        require_finite(reward, "the env", "a reward")
        if isinstance(seen, str) or len(self.steps) < _KEPT_NUMERIC_STEPS:
            self.steps.append({"agent": agent, "observation": seen, "reply": done, "reward": reward})
        self.total += float(sum(self._per_agent(reward).values()))
        self._length += 1
        if any(end["__all__"] if self._multi_agent else end for end in ends):
            info = next(iter(self._infos.values()))
            self.outcome, self.failure = dict(info.get("outcome", {})), info.get(ENV_FAILURE)
        elif self._length == MAX_EPISODE_STEPS:
            raise InputError(f"an episode ran for {MAX_EPISODE_STEPS:,} steps; give the env a time limit")

    def finished_by(self, agent: Agent) -> "Episode":
        while self.outcome is None:
            self.play(agent(*self.due()[:2]))
        return self

    def outcome_with_return(self) -> dict[str, Any]:
        return {"episode_return": self.total} | (self.outcome or {})

    def transcript(self) -> Transcript:
        final = None if self._narrator else self._observations.get(None, self._observations)
        outcome = {name: None if _is_nan(value) else value for name, value in (self.outcome or {}).items()}
        record = {"version": FORMAT, "episode": self.number, "steps": self.steps, "final_observation": final}
        plain = json.dumps(record | {"return": self.total, "outcome": outcome}, default=_plain)
        return dict(json.loads(plain, parse_constant=str))

    def _per_agent(self, value: Any) -> Mapping[Any, Any]:
        return dict(value) if self._multi_agent else {None: value}


def _is_nan(value: object) -> bool:
    return isinstance(value, float | np.floating) and math.isnan(value)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=3, suppress_small=True, threshold=40, max_line_width=100)
    return value.item() if isinstance(value, np.generic) else repr(value)


def read_transcripts(path: Path) -> Iterator[Transcript]:
    for number, line in enumerate(whole_lines(path), 1):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {number} of {path} is not a transcript: {error}") from None
        yield checked_version(record, FORMAT, path)
