"""The Gymnasium adapter for a game played in text."""

import dataclasses
import json
import pickle
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from rllib_envs.core.lifecycle import no_episode
from rllib_envs.core.outcomes import OutcomeSchema
from rllib_envs.text.errors import MAX_REPLY_CHARACTERS
from rllib_envs.text.space import UnicodeText

MAX_OBSERVATION_CHARACTERS = 1 << 21
MAX_VALID_REPLIES = 100_000


def text_spaces() -> tuple[UnicodeText, UnicodeText]:
    return UnicodeText(MAX_OBSERVATION_CHARACTERS), UnicodeText(MAX_REPLY_CHARACTERS)


def prompt(paragraphs: Sequence[str], error: str | None, example: Mapping[str, object] | str | None) -> str:
    """An observation in the form that the built-in text envs use.

    Args:
        paragraphs: The situation.
        error: What was wrong with the last reply, if anything.
        example: The form of a reply, as a JSON object or a string. None means that the episode is over.
    """
    return joined([*paragraphs, complaint(error), reply_request(example)])


def joined(paragraphs: Sequence[str]) -> str:
    return "\n\n".join(filter(None, paragraphs))


def complaint(error: str | None) -> str:
    return f"Your last reply was invalid and used up a turn: {error}" if error else ""


def reply_request(example: Mapping[str, object] | str | None) -> str:
    if example is None:
        return "The episode is over."
    kind, form = ("action", example) if isinstance(example, str) else ("JSON object", json.dumps(example))
    return f"Reply with exactly one {kind}, after any reasoning. Its form:\n{form}"


class OptionalInt(int):
    """For a field that is sometimes None: Gymnasium's vector envs crash on None after a plain int."""


@dataclasses.dataclass
class View:
    """What one agent is shown."""

    text: str
    fields: dict[str, Any]

    def info(self, outcome: Mapping[str, object] | None = None) -> dict[str, Any]:
        fields = pickle.loads(pickle.dumps(self.fields))  # several times as fast as `deepcopy`
        return {"observation": fields} | ({"outcome": dict(outcome)} if outcome else {})


class TextEnv(gym.Env[str, Any], ABC):
    """A single-agent env that shows text and takes a reply. Write `start_episode` and `play_turn`.

    Draw random numbers from `self.np_random`, which `reset` seeds. Set `outcome_schema` to the outcome's
    names, each with `bool`, `float` or the strings that it can be.

    Args:
        arguments: The env's `Settings`, which are kept as `self.arguments`.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012 - Gymnasium's convention
    outcome_schema: OutcomeSchema
    cluster: object = None  # equal for episodes that are not independent of each other

    def __init__(self, arguments: Any = None) -> None:
        self.arguments = arguments
        self.observation_space, self.action_space = text_spaces()
        self._running = False
        self._shown = ""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._running = False  # stays so if the options are refused
        self._shown, info = self.start_episode(seed, options or {})
        self._running = True
        return self._shown, info

    def step(self, action: object) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise no_episode()
        result = self._shown, _, terminated, truncated, _ = self.play_turn(action)
        self._running = not (terminated or truncated)
        return result

    def render(self) -> Any:
        return self._shown

    def fingerprint(self) -> str | None:
        """Identifies the data that episodes are drawn from, if there is any beyond the arguments."""
        return None

    def evaluation_options(self, episode: int) -> dict[str, Any] | None:
        """`reset`'s options for this episode of an evaluation, if its seed alone should not decide it."""
        return None

    def valid_replies(self) -> Sequence[str] | None:
        """The grammar of this turn: whole replies, at most 100,000, that a small model can be held to.

        None allows any text. Return the same tuple for as long as it holds, since it is tokenised only once.
        """
        return None

    @abstractmethod
    def start_episode(self, seed: int | None, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The first observation and its info. `seed` and `options` are those given to `reset`."""

    @abstractmethod
    def play_turn(self, reply: Any) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """What `step` returns. The last info has the `outcome`. Score a bad reply, and do not raise."""
