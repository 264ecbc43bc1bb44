"""A person at the terminal, as a policy."""

from collections.abc import Mapping
from typing import Any

from rllib_envs.core.policy import Batch, Memoryless
from rllib_envs.text.turns import Turn
from rllib_envs.utils.terminal import printable


class Quit(Exception):
    """The person has left."""


class Person(Memoryless):
    """Shows a text env's observations and sends what is typed. An `EnvSpec` can name a friendlier subclass.

    Args:
        agent: The person's agent, or None in a single-agent env.
    """

    def __init__(self, agent: str | None) -> None:
        self.agent = agent

    @classmethod
    def table(cls, env_id: str, role: str | None, has_opponent: bool) -> tuple[str, dict[str, object]]:
        """The text env to sit at when `env_id` is asked for, and default arguments for it."""
        return env_id, {}

    def ask(self, env: Any, turn: Turn) -> object:
        """The person's reply."""
        self.say(turn.observation)
        return self.read_line()

    def conclude(self, env: Any, observation: str, outcome: Mapping[str, Any]) -> None:
        """Tells the person how the episode ended."""
        shown = {
            name: f"{value:.4g}" if isinstance(value, float) else value for name, value in outcome.items()
        }
        self.say(
            f"{observation}\n"
            + ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in shown.items())
        )

    def act(self, batch: Batch) -> list[object]:
        return [self.ask(env, turn) for env, turn in zip(batch.source, batch.observations, strict=True)]

    @staticmethod
    def say(text: str) -> None:
        print(printable(text))

    @staticmethod
    def read_line() -> str:
        try:
            line = input("> ").strip()
        except EOFError:
            raise Quit from None
        if line.lower() in ("quit", "exit"):
            raise Quit
        return line
